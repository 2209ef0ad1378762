"""What the Spark pages are drawn from, and what a reader sees of them."""

import random
from dataclasses import replace
from datetime import UTC, datetime
from html.parser import HTMLParser

from airflow_provider_sparkgang.airflow_settings.connection import Target
from airflow_provider_sparkgang.job import report
from airflow_provider_sparkgang.job.state import TaskTry, WaitForJob, WaitState
from airflow_provider_sparkgang.schedulers.snapshot import AppRef
from airflow_provider_sparkgang.ui.task_keys import TaskKey
from airflow_provider_sparkgang.ui.tasks import Deferral, Run, Source, StoredTask, TaskDetails, Try

#: 2027-01-15 08:00:00 UTC
BEGAN, GIB = 1_800_000_000, 2**30
SOURCE, KEY = Source(Target()), TaskKey("sales", "manual__2027-01-15T08:00:00+00:00", "daily")


class Page(HTMLParser):
    def __init__(self, html):
        super().__init__()
        self.html, self.tags, self._texts, self._inside = html, [], [], None
        self.feed(html)
        self.text = " ".join("".join(self._texts).split())

    def handle_starttag(self, tag, attributes):
        self.tags.append((tag, dict(attributes)))
        self._inside = tag
        self._texts.append(" " * (tag in ("td", "span", "svg", "p")))

    def handle_endtag(self, tag):
        self._inside = None

    def handle_data(self, data):
        self._texts.append(data * (self._inside not in ("style", "script")))

    def all(self, tag, style=""):
        found = [attributes for name, attributes in self.tags if name == tag]
        return [each for each in found if set(style.split()) <= set(each.get("class", "").split())]

    @property
    def links(self):
        return [each["href"] for each in self.all("a")]


def stored_report(executors=3, lost=(), began=BEGAN, **changes):
    """Two minutes at the gate, five queued, one starting and half an hour running."""
    moments = {"submitted": 120, "scheduled": 420, "started": 440, "gang_complete": 480, "ended": 2280}
    dice = random.Random(executors)

    def executor(number):
        started = began + 450 + number * 1200 // max(executors, 40)
        return {
            "id": number,
            "started": started,
            "ended": started + dice.randrange(200, 600) if number in lost else began + 2280,
            "lost": "out_of_memory" if number in lost else None,
            "explanation": "it was OOMKilled" if number in lost else None,
        }

    return {
        "state": "succeeded",
        "application": {
            "application_id": "spark-1",
            "namespace": "spark",
            "driver_pod": "sales-daily-driver",
            "scheduler": "volcano",
            "queue": "etl",
        },
        "failure": None,
        "result": {"rows": 412},
        "result_status": "ok",
        "timeline": {"began": began, "reported": began + 2290}
        | {name: began + after for name, after in moments.items()},
        "executors": [executor(number) for number in range(1, executors + 1)],
        "executors_omitted": 0,
        "usage": {
            "driver": {"peak_memory": GIB, "memory_limit": 2 * GIB},
            "executor": {"peak_memory": int(2.1 * GIB), "memory_limit": int(5.6 * GIB)},
            "core_seconds": 50_400,
            "busy_share": 0.31,
            "executors_lost": {"out_of_memory": len(lost)},
            "advice": ['executor_memory="2g" would do, and frees 22 GiB'],
            "not_measured": [],
        },
    } | changes


def runs(values):
    """The last is that of `KEY`."""
    keys = [TaskKey("sales", f"run-{number}", "daily") for number in range(len(values) - 1)] + [KEY]
    return [
        Run(key, datetime.fromtimestamp(value["timeline"]["began"], UTC), report.read(report.Outline, value))
        for key, value in zip(keys, values, strict=True)
    ]


def details(value=None, state="success", *, task=None, is_ours=True, links=None, earlier=()):
    """The details of a task whose first try has begun, and has `value` as its XCom `report`."""
    task, stored = task or StoredTask(KEY, state, 1, is_ours, None, None), report.read(report.Report, value)
    last = Try(1, stored, task.application, task.wait, links or {}, bool(value and not stored))
    return TaskDetails(task, last, runs([*earlier, value]) if stored else [])


def deferred(state, key=KEY):
    wait = Deferral(SOURCE, state)
    return StoredTask(key, "deferred", 1, True, wait, None, not state.try_id, wait)


def waiting_in_worker(state, key=KEY):
    return replace(deferred(state, key), state="running", deferral=None)


def wait_state(name="daily", *, submitted=True, namespace="spark", **changes):
    """Its driver's UID is `name`, and so is its task's key."""
    size = {"cpu": 3000, "memory": 4 * GIB}
    app = AppRef(namespace, f"spark-{name}", f"{name}-driver", name, "volcano", "etl", 2, size, {})
    changes = {"wait": WaitForJob(app)} | changes if submitted else changes
    return WaitState(namespace, BEGAN, 600, **{"owner": TaskTry(name, name)} | changes)
