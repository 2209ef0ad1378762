"""Jobs that run through the lifecycle without Airflow, and seeded schedules of faults for them."""

import asyncio
import math
import random
import re
import uuid
from collections import Counter
from contextlib import asynccontextmanager
from dataclasses import replace

from airflow_provider_sparkgang.job.identity import TaskIdentity
from airflow_provider_sparkgang.job.spec import SubmitContext, make_spec
from airflow_provider_sparkgang.kube.api import connect
from airflow_provider_sparkgang.kube.config import ClusterConfig
from airflow_provider_sparkgang.lifecycle import run as lifecycle
from airflow_provider_sparkgang.lifecycle.task import Task
from tests.support.fault_proxy import Answer, Cut, Drop, Expire, FaultProxy, Late, Lose, Stall

#: Short enough to notice a stall in seconds, and long enough for an overloaded machine.
PATIENCE = 20
_OUTAGE_PATIENCE = 1


class Transcript:
    """A report that keeps what it is told."""

    def __init__(self):
        self.said, self.findings, self.driver = [], [], []

    def say(self, line):
        self.said.append(line)

    def note(self, finding):
        self.findings.append(finding)

    def fold(self, title, body):
        self.said.append(title)

    def driver_log(self, lines):
        self.driver += lines

    @property
    def numbers(self):
        """Of the stand-in's numbered lines."""
        return [int(line[5:]) for line in self.driver if re.fullmatch(r"line \d+", line)]

    @property
    def codes(self):
        return [finding.code for finding in self.findings if finding.severity == "warning"]

    @property
    def is_whole(self):
        return any(" running (" in line for line in self.said)


def spec_of(job, task_id="job"):
    owner = TaskIdentity("faults", "dag", task_id, uuid.uuid4().hex)
    return make_spec({"scheduler": "volcano", "name": task_id, **job}, SubmitContext(owner))


async def run_job(kubeconfig, job, transcript=None, *, patience=PATIENCE, **config):
    """The final signal."""
    async with connect(ClusterConfig(config_file=kubeconfig, patience=patience, **config)) as api:
        return await lifecycle.run(api, Task(spec_of(job), transcript or Transcript()))


def submit(space, dag_id, task_id, map_index=-1, run_id="run", **settings):
    """As far as a worker takes it before it defers."""

    async def run():
        identity = TaskIdentity("test", dag_id, task_id, run_id, map_index)
        job = space.job({"workSeconds": "forever"}, num_executors=1, **settings)
        async with connect(ClusterConfig(config_file=space.kubeconfig)) as api:
            return await lifecycle.run(
                api, Task(make_spec(job, SubmitContext(identity)), Transcript(), deferrable=True)
            )

    return asyncio.run(run())


async def until(look, seconds=240):
    async with asyncio.timeout(seconds):
        while not await asyncio.to_thread(look):  # noqa: ASYNC110 (it looks at the cluster)
            await asyncio.sleep(0.2)


def outcome(result):
    """The failure's code, or else the kind of event."""
    return result.finding.code if hasattr(result, "finding") else result.__struct_config__.tag


def drivers_created(proxy):
    """By the API server's own answers. A duplicate that it refused counts, since the quota is charged."""
    return [each.status for each in proxy.seen(verb="create", resource="pods") if each.status]


class Schedule:
    """Each verb and resource has dice of its own, so its faults hardly depend on how requests interleave."""

    def __init__(self, seed):
        self._seed, self._counts, self._streaks = seed, Counter(), Counter()
        self._stalled = random.Random(f"{seed} stall").choice(
            ["watch", "watch", "log", "create", "list", None]
        )
        self._rate = random.Random(seed).choice([0.15, 0.3, 0.45])

    def __call__(self, request):
        kind = (request.verb, request.resource)
        self._counts[kind] += 1
        dice = random.Random(f"{self._seed} {kind} {self._counts[kind]}")
        rate = 0.8 if request.verb in ("watch", "log") else self._rate
        # A server that never answers is for another test.
        same = (*kind, request.name, request.body, request.query.get("labelSelector"))
        if dice.random() > rate or self._streaks[same] >= 2:
            self._streaks[same] = 0
            return None
        self._streaks[same] += 1
        fault = dice.choice(self._faults(request, dice))
        # A stall takes long to notice, so a schedule has at most one.
        if request.verb == self._stalled:
            self._stalled = None
            return Stall(dice.randrange(1500) if request.verb in ("watch", "log") else 0)
        return fault

    def _faults(self, request, dice):
        refusals = [
            Answer(429, retry_after=1),
            Answer(401),
            Answer(dice.choice([500, 502, 503, 504])),
            Drop(),
        ]
        if request.verb in ("watch", "log"):
            size = dice.randrange(30_000 if request.verb == "watch" else 1500)
            broken = [Cut(size), Cut(size)]
            # Nobody can tell a log that was ended early from a short one, unless it is followed.
            if request.verb == "watch" or request.query.get("follow") == "true":
                broken += [Cut(size, cleanly=True)] * 2
            return refusals + broken + [Expire()] * 3 * (request.verb == "watch")
        if request.verb in ("get", "list", "dry-run"):
            return [*refusals, Cut(dice.randrange(80)), *[Expire()] * ("continue" in request.query)]
        return [*refusals, Lose(), Lose(), Lose(504), Late(dice.uniform(0, 0.3))]


async def run_schedule(space, seed):
    """Runs one job through the faults of `seed`, and asserts all that is promised. Returns the faults met."""
    dice, transcript, lines = random.Random(seed), Transcript(), 60
    scheduler, ending = (
        ("volcano", "yunikorn")[seed % 2],
        ("succeeded", "DriverFailed", "DriverLost")[seed % 3],
    )
    outage = (1.5, 12, 0)[(seed // 2 + seed // 6) % 3]
    script = {
        "logLines": lines,
        "workSeconds": "forever" if outage or ending == "DriverLost" else 3,
        "exitCode": 3 * (ending == "DriverFailed"),
    }
    if dice.random() < 0.3:
        await asyncio.to_thread(space.quota, {"requests.cpu": "20"})
    job = space.job(script, scheduler=scheduler, keep_driver="never")
    with FaultProxy(space, Schedule(seed), page_size=dice.choice([None, 1, 2])) as proxy:
        running = asyncio.create_task(run_job(proxy.kubeconfig, job, transcript, patience=2 * PATIENCE))
        if outage or ending == "DriverLost":
            await until(lambda: running.done() or len(transcript.numbers) >= lines, 600)
        if outage and not running.done():
            async with _outage(proxy, dice):
                await asyncio.sleep(outage * _OUTAGE_PATIENCE)
                assert not any("deletionTimestamp" in each["metadata"] for each in space.drivers())
                if ending != "DriverLost":
                    space.sandbox.finish(space.namespace, driver_name(space), script["exitCode"])
        if ending == "DriverLost":
            space.api.delete(space.path("pods"), labelSelector="spark-role=driver")
        result = await running
    # A deletion between an expired watch and the next list is one that nobody saw.
    unseen = ending == "DriverLost" and proxy.seen(verb="watch", resource="pods", fault=Expire())
    assert outcome(result) in (ending, *["OutcomeUnknown"] * bool(unseen)), result
    assert transcript.numbers == list(range(1, lines + 1)), transcript.numbers
    assert len(transcript.driver) == len(set(transcript.driver)), transcript.driver
    assert set(transcript.codes) <= ({"ClusterNotVisible"} if outage else set()), transcript.findings
    assert drivers_created(proxy).count(201) == 1, drivers_created(proxy)
    await until(lambda: not remains(space))
    return Counter(type(each.fault).__name__ for each in proxy.requests if each.fault)


@asynccontextmanager
async def _outage(proxy, dice):
    """The job's client has little patience meanwhile, so that ten times that is soon over."""
    fault = dice.choice([Answer(403), Answer(404), Answer(503), Drop()])
    async with connect(ClusterConfig(config_file=proxy.kubeconfig, patience=2 * PATIENCE)) as api:
        usual, api.config = api.config, replace(api.config, patience=_OUTAGE_PATIENCE)
        proxy.inject(fault, times=math.inf)
        proxy.cut_streams()
        try:
            yield
        finally:
            api.config = usual
            proxy.heal()


def remains(space):
    kinds = ("pods", "podgroups", "services", "configmaps")
    names = [each["metadata"]["name"] for kind in kinds for each in space.list(kind)]
    return [name for name in names if name != "kube-root-ca.crt"]


@asynccontextmanager
async def whole_job(space, kubeconfig, script=None, *, config=None, **settings):
    """A job that runs until `end` is awaited, which returns its outcome."""
    transcript, job = Transcript(), space.job({"workSeconds": "forever", **(script or {})}, **settings)
    running = asyncio.create_task(run_job(kubeconfig, job, transcript, **(config or {})))

    async def end(exit_code=0):
        if not running.done():
            space.sandbox.finish(space.namespace, driver_name(space), exit_code)
        return outcome(await running)

    try:
        await until(lambda: running.done() or transcript.is_whole)
        assert not running.done(), running.result()
        yield transcript, end
    finally:
        running.cancel()
        await asyncio.gather(running, return_exceptions=True)


def driver_name(space):
    (driver,) = space.drivers()
    return driver["metadata"]["name"]
