"""What one work has in the shared JVM: a gateway, and all that it creates through that."""

from __future__ import annotations

import json
import time
from contextlib import suppress
from typing import Any

from py4j.protocol import Py4JJavaError  # type: ignore[import-untyped]

from airflow_provider_sparkgang.in_driver import last_reading, output, ownership
from airflow_provider_sparkgang.in_driver.ownership import each
from airflow_provider_sparkgang.in_driver.retrying import Pauses
from airflow_provider_sparkgang.in_driver.shared_spark import SharedSpark

#: A call into the JVM outlives its process. It gets this long to clean up after its cancelled job.
_SECONDS_TO_INTERRUPT = 5
#: Spark keeps no more for its UI, by default.
_RETAINED_JOBS = 1000


class Share:
    """Use it from one new thread, whose twin in the JVM it changes.

    With a gateway of its own, the work has its own callbacks, as for ``foreachBatch``, and closing that
    frees every object that the work held. The gateway's threads inherit the twin's job group, tag and pool.
    """

    def __init__(self, spark: SharedSpark, name: str, description: str) -> None:
        self._spark, self._name, self._description = spark, name, description
        queue = spark.jvm.java.util.concurrent.ConcurrentLinkedQueue
        self._sessions, self._threads, self._accumulators = queue(), queue(), queue()
        self._first_job = spark.context.dagScheduler().numTotalJobs()
        self.task_seconds = 0.0
        #: The summary of its stages, as JSON.
        self.stages: str | None = None
        self._server: Any = None

    def open(self) -> dict[str, str]:
        """Returns the variables that lead PySpark to the gateway."""
        context, root = self._spark.context, self._spark.root
        context.setJobGroup(self._name, self._description, True)
        context.addJobTag(self._name)
        context.setLocalProperty("spark.scheduler.pool", self._name)
        context.setLocalProperty(ownership.OWNER, self._name)
        session = root.newSession()
        self._sessions.add(session)
        self._spark.jvm.org.apache.spark.sql.SparkSession.setActiveSession(session)
        # Its thread starts here already, and inherits all of the above.
        self._server = self._spark.jvm.org.apache.spark.api.python.Py4JServer(context.conf())
        self._server.start()
        gateway = self._server.server().getJavaServer().getGateway()
        gateway.putObject(ownership.CONTEXT, context)
        gateway.putObject(ownership.ROOT_SESSION, root)
        gateway.putObject(ownership.SESSIONS, self._sessions)
        gateway.putObject(ownership.THREADS, self._threads)
        gateway.putObject(ownership.ACCUMULATORS, self._accumulators)
        return {
            "PYSPARK_GATEWAY_PORT": str(self._server.getListeningPort()),
            "PYSPARK_GATEWAY_SECRET": self._server.secret(),
        }

    def close(self) -> None:
        """Waits until nothing of the work runs, and then frees what it has left."""
        self._end_all()
        for step in (
            self._close_gateway,
            self._uncache,
            self._close_accumulators,
            self._remove_pool,
            self._read_stages,
        ):
            try:
                step()
            except Exception as problem:  # none of these is a reason to hold back the outcome
                if self._spark.is_alive():
                    output.say(f"the driver could not finish cleaning up after {self._name}: {problem}")

    def _end_all(self) -> None:
        began, pauses = time.monotonic(), Pauses(f"end the Spark jobs of {self._name}")
        while self._spark.is_alive():
            waited = time.monotonic() - began
            try:
                if not self._end_some(interrupt=waited > _SECONDS_TO_INTERRUPT):
                    return
                time.sleep(min(0.005 + waited / 5, 2))
            except Exception as problem:
                pauses.after(problem)

    def _end_some(self, *, interrupt: bool) -> bool:
        """Returns whether anything was left. Each kind can start the next, so they are read in this order."""
        context = self._spark.context
        if interrupt:  # a daemon that the script has forked may keep its connection, and so a thread
            self._close_gateway()
        has_calls = False
        for thread in each(self._threads):
            if thread.isAlive():
                has_calls = True
                if interrupt:
                    thread.interrupt()
            else:
                self._threads.remove(thread)
        # A stream stops only when its batch returns, which may be waiting for a job.
        has_jobs = ownership.cancel_jobs(context, self._name)
        has_streams = ownership.stop_streams(self._spark.root, self._name, self._sessions)
        has_tasks = ownership.has_tasks(context.taskScheduler().rootPool(), self._name)
        return has_calls or has_jobs or has_streams or has_tasks

    def _close_gateway(self) -> None:
        if self._server is not None:
            self._server.shutdown()
            self._server = None

    def _uncache(self) -> None:
        """A later task would get these rows for the same query, even if their files had changed."""
        manager = self._spark.root.sharedState().cacheManager()
        for cached in each(_private(manager, "cachedData")):
            session = cached.cachedRepresentation().cacheBuilder().cachedPlan().session()
            if ownership.owns(session, self._name, self._sessions):
                manager.uncacheQuery(self._spark.root, cached.plan(), False, False)

    def _close_accumulators(self) -> None:
        """Spark never closes the connection over which it sends a process its accumulators' updates."""
        for accumulator in each(self._accumulators):
            connection = _private(accumulator, "socket")
            if connection is not None:
                connection.close()

    def _remove_pool(self) -> None:
        root = self._spark.context.taskScheduler().rootPool()
        pool = root.getSchedulableByName(self._name)
        if pool is not None:
            root.removeSchedulable(pool)

    def _read_stages(self) -> None:
        context = self._spark.context
        next_job = context.dagScheduler().numTotalJobs()
        store, stages = context.statusStore(), set()
        with suppress(Py4JJavaError):  # other work may keep the bus busy
            context.listenerBus().waitUntilEmpty(200)
        for number in range(max(self._first_job, next_job - _RETAINED_JOBS), next_job):
            with suppress(Py4JJavaError):  # Spark has dropped it
                job = store.job(number)
                if job.jobTags().contains(self._name):
                    stages.update(job.stageIds().mkString(" ").split())
        attempts = []
        for stage in stages:
            with suppress(Py4JJavaError):
                attempts.append(store.lastStageAttempt(int(stage)))
        self.task_seconds = sum(each.executorRunTime() for each in attempts) / 1000
        self.stages = json.dumps(last_reading.of_stages(self._spark.jvm, store, attempts))


def _private(instance: Any, name: str) -> Any:
    field = instance.getClass().getDeclaredField(name)
    field.setAccessible(True)
    return field.get(instance)
