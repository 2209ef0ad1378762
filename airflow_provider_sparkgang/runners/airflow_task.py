"""The lifecycle's ``Task`` for an Airflow task. Every call to Airflow goes through the caller's thread."""

import math
import signal
import threading
import uuid
from collections.abc import Callable, Iterator, Mapping
from contextlib import ExitStack, contextmanager
from typing import Any

from airflow_provider_sparkgang.airflow_settings import installation
from airflow_provider_sparkgang.airflow_settings.submit_context import option
from airflow_provider_sparkgang.common.findings import warning
from airflow_provider_sparkgang.job.identity import TaskIdentity
from airflow_provider_sparkgang.job.spec import JobSpec
from airflow_provider_sparkgang.job.state import (
    Event,
    Outcome,
    Succeeded,
    TaskRecord,
    WaitState,
)
from airflow_provider_sparkgang.kube.api import Api
from airflow_provider_sparkgang.lifecycle import leftovers
from airflow_provider_sparkgang.lifecycle.record import Recorder
from airflow_provider_sparkgang.lifecycle.run import run
from airflow_provider_sparkgang.lifecycle.task import Interrupted, Sharers, Task
from airflow_provider_sparkgang.runners import outcome, sweeping, task_state, variables
from airflow_provider_sparkgang.runners.loop_thread import Cancelled
from airflow_provider_sparkgang.runners.sync_client import ConnectionArguments, SyncClient, value_of
from airflow_provider_sparkgang.runners.task_store import TaskStore
from airflow_provider_sparkgang.version_compat import AirflowException


def identity_of(context: Mapping[str, Any] | None, record: TaskRecord, ordinal: int = 0) -> TaskIdentity:
    """Until it is cleared, a task keeps the installation's name under which it may have a job."""
    if context is None:
        return TaskIdentity(option("installation") or "none", "hook", "hook", uuid.uuid4().hex)
    ti = context["ti"]
    is_recorded = record.installation and not record.was_cleared
    name = record.installation if is_recorded else installation.name(context)
    return TaskIdentity(
        name, **task_state.ids_of(ti), try_number=ti.try_number, instance=str(ti.id), ordinal=ordinal
    )


class AirflowTask(Task):
    def __init__(
        self,
        client: SyncClient,
        store: TaskStore,
        record: TaskRecord,
        make_spec: Callable[[TaskRecord], JobSpec],
        publish: Callable[[WaitState], object] = id,
    ) -> None:
        super().__init__(None, client.log)
        self._thread, self._store = client.loop_thread, store
        self._make_spec, self._publish = make_spec, publish
        self._context = client.context
        self._ids = task_state.ids_of(client.context["ti"]) if client.context else None
        self._why_stopped = "The process got SIGTERM, so its Spark job is stopped."
        self.record = Recorder(record, lambda latest: self._thread.call_soon(lambda: self._write(latest)))
        self.record.connected(client.cluster.target.conn_id)
        self._is_saved, self._got_sigterm = True, False
        self.will_retry = store.will_retry
        #: A driver whose fate a trigger may have noted. The note goes once the record no longer names it.
        self._noted = ""

    def run(self, event: Event | None = None) -> WaitState | Outcome:
        leftovers.ask_airflow.set(sweeping.ask_in_worker(self._thread) if self._context else None)
        is_first_try = event and event.state.task_try and event.state.task_try.number == 1
        if not (is_first_try and isinstance(event, Succeeded)):
            self._noted = self.record.current.driver
        try:
            return self._thread.call(lambda api: run(api, self, event))
        except Cancelled:
            raise AirflowException(self._why_stopped) from None
        except Interrupted as interrupted:
            raise AirflowException(str(interrupted)) from None

    def note_sigterm(self) -> None:
        """For a signal handler, which must not talk to Airflow: the SDK's lock is not reentrant."""
        self._got_sigterm = True
        self._thread.call_soon(self._answer_sigterm)

    def _answer_sigterm(self) -> None:
        """Airflow sends it for a mark or a clear, but also for a drain, a deploy and lost heartbeats."""
        if self._ids:
            state = task_state.read_briefly(self._ids)
            if state not in task_state.UNWANTED:
                self._thread.in_loop(self.must_leave.set)
                return
            self._why_stopped = task_state.why_stopped(state)
            self.log.say(self._why_stopped)
            if state not in task_state.CLEARED:
                self.will_retry = False
        self._thread.cancel()

    async def spec(self) -> JobSpec:
        self._spec = self._spec or await self._thread.in_caller(lambda: self._make_spec(self.record.current))
        return self._spec

    async def is_record_stored(self) -> bool:
        return await self._thread.in_caller(lambda: self._is_saved)

    async def why_unwanted(self) -> str | None:
        ids = self._ids
        assert ids
        read = task_state.read_briefly if self._got_sigterm else task_state.read
        try:
            state = await self._thread.in_caller(lambda: read(ids))
        except Exception:  # no answer is no reason to stop a job
            return None
        return task_state.why_stopped(state) if state in task_state.UNWANTED else None

    async def sharers(self) -> Sharers | None:
        context = self._context
        if context is None:
            return None
        try:
            return await self._thread.in_caller(lambda: task_state.sharers(context))
        except Exception:  # the gang then ends by itself
            return None

    async def was_removed_by_trigger(self, driver: str) -> bool:
        ids = self._ids
        assert ids
        return await self._thread.in_caller(lambda: variables.read_fate(driver, ids)) == "removed"

    async def publish(self, state: WaitState) -> None:
        await self._thread.in_caller(
            lambda: self._try("the XCom 'application'", lambda: self._publish(state))
        )

    async def sweep_in_passing(self, api: Api, namespace: str) -> None:
        if self._context:
            await sweeping.in_passing(api, namespace, self._context, self._thread, self.log)

    def _write(self, record: TaskRecord) -> None:
        self._is_saved = self._try("the job's state for a retry", lambda: self._store.save(record))
        if self._is_saved and self._noted and not record.driver:
            variables.delete_fate(self._noted)
            self._noted = ""

    def _try(self, what: str, write: Callable[[], object]) -> bool:
        try:
            write()
        except Exception as problem:  # no reason to end a job
            self.log.note(
                warning("StateNotSaved", f"Airflow did not store {what}: {type(problem).__name__}.")
            )
            return False
        return True


def submit(
    hook: ConnectionArguments, context: Mapping[str, Any] | None, job: Mapping[str, Any], ordinal: int
) -> dict[str, Any]:
    """For the hook."""
    store = TaskStore(context, ordinal)
    record = store.load()
    client = SyncClient(hook, context, existed=record.conn_id, wait=math.inf if record.may_have_job else 0)
    with ExitStack() as files:

        def make_spec(latest: TaskRecord) -> JobSpec:
            return files.enter_context(client.spec(job, identity_of(context, latest, ordinal)))

        task = AirflowTask(client, store, record, make_spec)
        with _noting_sigterm(task):
            result = task.run()
        assert not isinstance(result, WaitState)  # the hook does not defer
        outcome.skip_if_listed(result, job)
        return value_of(result)


@contextmanager
def _noting_sigterm(task: AirflowTask) -> Iterator[None]:
    """Airflow answers that signal with its operator's ``on_kill``, which knows of no hook."""
    previous = signal.getsignal(signal.SIGTERM)
    if threading.current_thread() is not threading.main_thread() or previous is None:
        yield
        return
    received: list[int] = []

    def handle(number: int, _frame: object) -> None:
        received.append(number)
        task.note_sigterm()

    signal.signal(signal.SIGTERM, handle)
    try:
        yield
    finally:
        signal.signal(signal.SIGTERM, previous)
        if received:
            signal.raise_signal(signal.SIGTERM)
