"""Whose each job in a queue or a quota is. Pure.

A driver names its task in full. Another Airflow can have a task with the same ids, so that counts only if the
driver is of this installation, or if the task names the driver too.
"""

from collections import defaultdict
from collections.abc import Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass
from urllib.parse import quote

from airflow_provider_sparkgang import schedulers
from airflow_provider_sparkgang.common.resources import Resources
from airflow_provider_sparkgang.common.wait_log import main_resources
from airflow_provider_sparkgang.job.identity import TaskIdentity, label_value
from airflow_provider_sparkgang.queries import shared_tasks
from airflow_provider_sparkgang.queries.capacity import Claim, Driver, DriverIds, NamespaceUse
from airflow_provider_sparkgang.ui.cluster_reads import Answer
from airflow_provider_sparkgang.ui.task_keys import TaskKey
from airflow_provider_sparkgang.ui.tasks import Source, StoredTask

#: By the way to the cluster and the namespace.
Answers = Mapping[tuple[Source, str], Answer[NamespaceUse]]
#: The DAG, the run, the task, the map index, and the iteration of a loop.
Ids = tuple[str, str, str, int, int | None]


@dataclass(frozen=True)
class Member:
    """A task of a shared gang."""

    name: str
    task: TaskKey | None
    state: str

    @property
    def path(self) -> str:
        return self.task.path if self.task else ""


@dataclass(frozen=True)
class Whose:
    name: str
    #: None for a job or a pod that is not known to be of this Airflow.
    dag_id: str | None = None
    run_id: str = ""
    task: StoredTask | None = None
    #: They are all of one DAG, so whoever may see one may see them all.
    members: Sequence[Member] = ()
    note: str = ""
    #: Of its task's tab in Airflow's UI, or of a shared gang's run.
    path: str = ""

    @property
    def tasks(self) -> list[TaskKey]:
        return [self.task.key] if self.task else [each.task for each in self.members if each.task]


class Owners:
    """``named`` are the tasks that ``not_live`` has asked for."""

    def __init__(
        self, live: Sequence[StoredTask], named: Iterable[StoredTask], uses: Iterable[NamespaceUse]
    ) -> None:
        self._drivers = {uid: driver for use in uses for uid, driver in use.drivers.items()}
        self._by_ids = {_ids_of(task.key): task for task in (*named, *live)}
        self._installations = _installations(live)
        self._labels = set(map(label_value, self._installations))
        apps = [task.wait.state.app for task in self._by_ids.values() if task.wait]
        self._apps = {app.driver_uid: app for app in apps if app}
        #: By the ``owner`` of a claim, the live tasks that wait for it. Sensors come last.
        self._waiters: defaultdict[str, list[StoredTask]] = defaultdict(list)
        for task in sorted(live, key=lambda each: (each.is_sensor, each.key.task_id, each.key.map_index)):
            for owner in self._awaited_by(task):
                self._waiters[owner].append(task)

    @property
    def dag_ids(self) -> set[str]:
        """The DAGs that a job can be of."""
        named = [driver.ids for driver in self._drivers.values() if driver.ids]
        ours = {ids.dag_id for ids in named if ids.installation in self._installations}
        return ours | {task.key.dag_id for task in self._by_ids.values()}

    def of(self, claim: Claim) -> Whose:
        driver, waiters = self._drivers.get(claim.owner), self._waiters.get(claim.owner, [])
        if driver and driver.ids and self._is_ours(driver, driver.ids, waiters):
            return self._named_by(driver, driver.ids)
        if waiters:
            return _awaited(waiters)
        if claim.installation in self._labels or not (claim.installation or claim.is_at_gate):
            return Whose(claim.name)
        # An entry at the quota gate does not name its installation.
        is_surely_another = claim.installation and self._installations
        return Whose(f"{claim.name} of {'another' if is_surely_another else 'an unknown'} Airflow")

    def unreserved_size(self, claim: Claim) -> Resources:
        """Returns the size that a task has stored of a job whose scheduler knows of no gang."""
        app = self._apps.get(claim.owner)
        if app is None or schedulers.find(app.scheduler).reserves_room:
            return {}
        return main_resources(app.total)

    def _awaited_by(self, task: StoredTask) -> Iterator[str]:
        if task.wait:
            state = task.wait.state
            yield from filter(None, [state.task_key, state.app.driver_uid if state.app else None])
        elif not task.is_sensor:  # it may have joined the line at the quota gate, and not said so yet
            dag_id, run_id, task_id, index, iteration = _ids_of(task.key)
            for name in self._installations:
                yield TaskIdentity(name, dag_id, task_id, run_id, index, iteration=iteration).task_key

    def _is_ours(self, driver: Driver, ids: DriverIds, waiters: Sequence[StoredTask]) -> bool:
        if ids.installation in self._installations:
            return True
        tasks = [self._by_ids[each] for each in _tasks_of(driver) if each in self._by_ids]
        applications = [task.application for task in tasks if task.application]
        is_named = any(each.driver_pod == driver.name for each in applications)
        return is_named or any(task in waiters for task in tasks)

    def _named_by(self, driver: Driver, ids: DriverIds) -> Whose:
        tasks = [self._by_ids.get(each) for each in _tasks_of(driver)]
        if driver.shared_tasks is not None:
            members = [
                Member(each.name, task.key if task else None, shared_tasks.IN_WORDS[each.state])
                for each, task in zip(driver.shared_tasks, tasks, strict=True)
            ]
            return _gang(ids.dag_id, ids.run_id, members)
        [task] = tasks
        if task is None:
            name = TaskKey(ids.dag_id, ids.run_id, ids.task_id, ids.map_index).name
            return Whose(name, ids.dag_id, ids.run_id, note="Airflow no longer has its task")
        return _of_task(task)


def not_live(live: Iterable[StoredTask], uses: Iterable[NamespaceUse]) -> set[Ids]:
    """Returns the tasks that the drivers of holders and waiters name, other than the live ones."""
    named: set[Ids] = set()
    for use in uses:
        for uid in {claim.owner for claim in use.claims} & use.drivers.keys():
            named.update(_tasks_of(use.drivers[uid]))
    return named - {_ids_of(task.key) for task in live}


def other_places(live: Iterable[StoredTask], answers: Answers) -> set[tuple[Source, str]]:
    """Returns the namespaces that have not been read, and from which a job of this Airflow uses a queue."""
    ours = set(map(label_value, _installations(live)))
    places = set()
    for (source, _), answer in answers.items():
        claims = answer.value.claims if answer.value else ()
        places |= {(source, each.namespace) for each in claims if each.installation in ours}
    return {where for where in places - answers.keys() if where[1]}


def _installations(live: Iterable[StoredTask]) -> set[str]:
    """The tasks know these best, since the API server's settings may differ from those of the workers."""
    tries = [task.wait.state.task_try for task in live if task.wait]
    return {each.installation for each in tries if each and each.installation}


def _ids_of(key: TaskKey) -> Ids:
    return key.dag_id, key.run_id, key.task_id, key.map_index, key.iteration.number if key.iteration else None


def _tasks_of(driver: Driver) -> list[Ids]:
    ids = driver.ids
    if ids is None:
        return []
    if driver.shared_tasks is None:
        return [(ids.dag_id, ids.run_id, ids.task_id, ids.map_index, ids.iteration)]
    wanted = [each.by for each in driver.shared_tasks]
    return [(ids.dag_id, ids.run_id, by.task_id, by.map_index, by.iteration) for by in wanted]


def _of_task(task: StoredTask) -> Whose:
    note = ""
    if task.is_sensor:
        note = "this sensor waits for the job"
    elif not task.is_live:
        note = f"its task no longer waits for it ({(task.state or 'cleared').replace('_', ' ')})"
    return Whose(task.key.name, task.key.dag_id, task.key.run_id, task, note=note, path=task.key.path)


def _awaited(waiters: Sequence[StoredTask]) -> Whose:
    first = waiters[0]
    if not (first.wait and first.wait.state.is_shared):
        return _of_task(first)
    # Until a shared gang has a driver, only Airflow knows who waits for it.
    state = shared_tasks.IN_WORDS["waiting_for_gang"]
    keys = [task.key for task in waiters if task.key.dag_id == first.key.dag_id]
    return _gang(first.key.dag_id, first.key.run_id, [Member(key.name, key, state) for key in keys])


def _gang(dag_id: str, run_id: str, members: Sequence[Member]) -> Whose:
    path = f"dags/{quote(dag_id, safe='')}/runs/{quote(run_id, safe='')}"
    return Whose(f"{dag_id} (shared gang)", dag_id, run_id, members=members, path=path)
