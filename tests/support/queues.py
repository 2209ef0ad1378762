"""What the Spark queues page is drawn from."""

import random
import re
from dataclasses import replace

from airflow_provider_sparkgang.common.resources import GIB, add, describe
from airflow_provider_sparkgang.job.state import TaskTry
from airflow_provider_sparkgang.job.work import Wanted
from airflow_provider_sparkgang.queries.capacity import Capacity, Claim, Driver, DriverIds, NamespaceUse
from airflow_provider_sparkgang.queries.shared_tasks import SharedTask
from airflow_provider_sparkgang.schedulers.lines import room
from airflow_provider_sparkgang.ui import queues_page
from airflow_provider_sparkgang.ui.access import Visible
from airflow_provider_sparkgang.ui.cluster_reads import Answer
from airflow_provider_sparkgang.ui.job_owners import Owners
from airflow_provider_sparkgang.ui.queue_rows import Order
from airflow_provider_sparkgang.ui.task_keys import TaskKey
from tests.support.pages import BEGAN, SOURCE, Page, deferred, wait_state

ALL, SALES = Visible({"sales", "payroll"}, other_pods=True), Visible({"sales"}, other_pods=False)
QUEUE, QUOTA = "Volcano queue etl", "ResourceQuota spark/team"


def task(dag_id, name, **changes):
    """It is of the installation `ours`. Its driver's UID is `name`, and so is its key."""
    state = wait_state(name, **{"owner": TaskTry(name, name, installation="ours")} | changes)
    return deferred(state, TaskKey(dag_id, f"run-of-{dag_id}", name))


def claim(name, cores, place=0, /, *, is_known=True, **changes):
    reason = f"waiting for the reason of {name}" * bool(place and is_known)
    size, owner = {"cpu": cores * 1000}, name * is_known
    return replace(
        Claim(name, f"pod {name}", size, BEGAN + place, 7, place, reason, owner, "spark"), **changes
    )


def driver(key, installation="ours"):
    iteration = key.iteration.number if key.iteration else None
    ids = DriverIds(installation, key.dag_id, key.run_id, key.task_id, key.map_index, iteration)
    return Driver(f"driver-of-{installation}", ids)


def capacity(holders, line=(), title=QUEUE):
    return Capacity(title, {"cpu": 20_000}, "", list(holders), list(line), is_estimate=title != QUOTA)


def answer(*capacities, server="server", drivers=None):
    return Answer(NamespaceUse(server, 0, list(capacities), drivers or {}, []))


def page_of(tasks, visible, *, named=(), sort="", **answers):
    """The other arguments are the answers, by namespace."""
    by_place = {(SOURCE, namespace): each for namespace, each in answers.items()}
    owners = Owners(tasks, named, [each.value for each in answers.values() if each.value])
    return Page(queues_page.render(tasks, by_place, owners, visible, Order.parse(sort), BEGAN + 600))


def rows(page):
    """Returns the text of each job in the tables."""
    return [Page(f"<tbody{part.partition('</tbody>')[0]}").text for part in page.html.split("<tbody")[1:]]


def job_links(page):
    """Returns the links in the tables that lead out of the page."""
    return [link for link in Page(page.html.partition("<table")[2]).links if not link.startswith("?")]


def busy_night():
    """Returns the page of 20 jobs under a queue and a quota, with a shared gang and a detached job."""
    dice = random.Random(4)
    names = [*["sales.load"] * 5, *(f"backfill.partition[{n}]" for n in range(6)), "churn.features"]
    names += ["payroll.monthly_statements.render_and_archive", "ads.clicks", "ads.bids", "search.index"]
    names += ["fraud.score", "churn.train", "sales.load"]
    tasks, drivers, holders, line, in_quota = [], {}, [], [], []
    for number, name in enumerate([*names, "marts.orders"]):
        dag_id, task_id, index = re.fullmatch(r"(\w+)\.([^[]+)\[?(\d*)\]?", name).groups()
        key = TaskKey(dag_id, f"scheduled__2027-01-15T0{number % 8}:00:00+00:00", task_id, int(index or -1))
        uid, home = f"uid-{number}", "analytics" if number % 3 else "spark"
        cores = 17 if name == "churn.train" else dice.choice([2, 2, 3, 5])
        size = {"cpu": 1000 * cores, "memory": int(cores * 2.8 * GIB)}
        own = Claim(uid, name, size, BEGAN - dice.randrange(9000), owner=uid, namespace=home)
        drivers[uid] = driver(key)
        tasks.append(replace(task(dag_id, uid, namespace=home, queue_deadline=BEGAN + 3000), key=key))
        if name == "search.index":
            tasks[-1] = replace(tasks[-1], state="success", deferral=None)
        if name == "marts.orders":
            work = SharedTask(name, "work", "running", Wanted("try", 1, task_id))
            waiter = SharedTask("marts.refunds", "more", "waiting_for_memory", Wanted("try", 1, "refunds"))
            drivers[uid] = replace(drivers[uid], shared_tasks=[work, waiter])
            tasks.append(replace(tasks[-1], key=replace(key, task_id="refunds")))
        if number in (16, 17, 18):
            line.append(replace(own, place=len(line) + 1, since=BEGAN + 20 * number))
        else:
            holders.append(own)
            in_quota += [own] if home == "spark" else []
    used = add(*(each.size for each in holders))
    limit = {"cpu": used["cpu"] + 1000, "memory": 192 * GIB}
    reason = f"waiting for queue etl: the gang needs {{}}; {room(limit, used)}"
    line = [replace(each, reason=reason.format(describe(each.size))) for each in line]
    queue = replace(capacity(holders, line), limit=limit)
    quota = replace(capacity(in_quota, title=QUOTA), limit={"cpu": 32_000, "memory": 128 * GIB})
    everyone = Visible({each.key.dag_id for each in tasks}, other_pods=True)
    live = [each for each in tasks if each.is_live]
    return page_of(live, everyone, named=tasks, spark=answer(queue, quota, drivers=drivers))
