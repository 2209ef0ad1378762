"""Makes PySpark, in a work's process, join the gang's SparkContext where it would start or stop its own."""

from __future__ import annotations

import filecmp
import functools
import hashlib
import os
import shutil
from collections.abc import Callable
from pathlib import Path
from typing import Any
from urllib.parse import unquote, urlsplit

from py4j.java_gateway import JavaObject  # type: ignore[import-untyped]
from pyspark import SparkConf, SparkContext, SparkFiles
from pyspark.errors.exceptions.captured import install_exception_handler
from pyspark.sql import Catalog, DataFrameReader, DataFrameWriter, DataFrameWriterV2, SparkSession, SQLContext
from pyspark.sql.conf import RuntimeConfig
from pyspark.sql.streaming.readwriter import DataStreamReader, DataStreamWriter

from airflow_provider_sparkgang.in_driver import file_systems, ownership
from airflow_provider_sparkgang.in_driver.script_settings import Settings, SharedGangError, refusal


class Guest:
    """Each method that replaces one of PySpark's is given the original, and then that one's arguments."""

    def __init__(self, name: str, conf: dict[str, str], submitted: dict[str, str], folder: Path) -> None:
        self._name, self._conf, self._submitted, self._folder = name, conf, submitted, folder
        SparkContext._ensure_initialized()
        # A wrong value in the conf then gives one line, and not a stack of the JVM.
        install_exception_handler()
        gateway: Any = SparkContext._gateway
        self._jvm, client = gateway.jvm, gateway._gateway_client
        self._context = JavaObject(ownership.CONTEXT, client)
        self._root = JavaObject(ownership.ROOT_SESSION, client)
        self._sessions = JavaObject(ownership.SESSIONS, client)
        self._threads = JavaObject(ownership.THREADS, client)
        self._accumulators = JavaObject(ownership.ACCUMULATORS, client)
        self._settings = Settings(self._jvm, self._context, self._root)
        #: What the script has given its SparkContext, which each of its sessions starts with.
        self._context_conf: dict[str, str] = {}
        self._properties: dict[str, str] = {}
        self._session = self._prepare(self._sessions.peek())
        self._note_thread()
        _replace(client, "_create_new_connection", self._connect)
        _replace(SparkContext, "_do_init", self._start_context)
        _replace(SparkContext, "_initialize_context", self._java_context)
        _replace(SparkContext, "stop", self._stop_context)
        _replace(SparkContext, "cancelAllJobs", self._cancel_all)
        _replace(SparkContext, "cancelJobGroup", self._cancel_group)
        _replace(SparkContext, "cancelJobsWithTag", self._cancel_tag)
        _replace(SparkContext, "setSystemProperty", self._set_property)
        _replace(SparkContext, "addFile", self._add_file)
        _replace(SparkContext, "addArchive", self._add_file)
        # The level is the whole JVM's, whose lines are in no task's output.
        _replace(SparkContext, "setLogLevel", lambda *_, **__: None)
        _replace(SparkSession.Builder, "getOrCreate", self._get_or_create)
        _replace(SparkSession.Builder, "create", self._create)
        _replace(SparkSession, "__init__", self._start_session)
        _replace(SparkSession, "newSession", self._new_session)
        _replace(SparkSession, "stop", self._stop_session)
        _keep_credentials_apart()

    def download(self, uri: str, folder: Path) -> str:
        """Fetches a file as ``spark-submit`` would, and returns its local URI."""
        utilities, context = self._jvm.org.apache.spark.util.DependencyUtils, self._context
        target = self._jvm.java.io.File(str(folder))
        return str(utilities.downloadFile(uri, target, context.conf(), context.hadoopConfiguration()))

    def _connect(self, connect: Any) -> Any:
        connection = connect()
        self._note_thread()
        return connection

    def _note_thread(self) -> None:
        """Each Python thread has a twin in the JVM, whose call goes on if this process dies."""
        self._threads.add(self._jvm.java.lang.Thread.currentThread())

    def _prepare(self, session: Any) -> Any:
        self._apply(session, {**self._conf, **self._context_conf, ownership.OWNER: self._name})
        return session

    def _another_session(self) -> Any:
        session = self._root.newSession()
        self._sessions.add(session)
        return self._prepare(session)

    @staticmethod
    def _apply(session: Any, settings: dict[str, str]) -> None:
        conf = session.sessionState().conf()
        for key, value in settings.items():
            conf.setConfString(key, value)

    # The SparkContext

    def _start_context(self, start: Any, context: Any, *arguments: Any, **named: Any) -> None:
        start(context, *arguments, **named)
        self._accumulators.add(context._javaAccumulator)
        # PySpark has just taken the JVM's own settings, where a change would reach every task.
        context._conf = SparkConf(_jconf=self._context.getConf())
        context._conf.setAll([*self._conf.items(), *self._context_conf.items()])
        Path(context._temp_dir).rmdir()
        context._temp_dir = str(self._folder)

    def _java_context(self, _: Any, context: Any, conf: Any) -> Any:
        asked = {key: value for key, value in context._conf.getAll() if self._submitted.get(key) != value}
        self._context_conf = self._settings.for_the_session({**self._properties, **asked})
        if self._session is None:
            self._session = self._another_session()
        self._apply(self._session, self._context_conf)
        java_context = self._jvm.JavaSparkContext(self._context)
        java_context.stop = java_context.close = self._end_own_work
        java_context.cancelAllJobs = self._cancel_all
        java_context.hadoopConfiguration = self._hadoop_configuration
        return java_context

    def _set_property(self, set_property: Any, key: str, value: str) -> None:
        """A property of the JVM would be in every later task's SparkConf."""
        if key.startswith("spark."):
            self._properties[key] = value
        else:
            set_property(key, value)

    def _hadoop_configuration(self) -> Any:
        """All tasks read this one, so a change would give them this task's credentials."""
        shared = self._context.hadoopConfiguration()

        def set_if_equal(key: str, value: Any, *_: Any) -> None:
            if str(shared.get(key)).lower() != str(value).lower():
                raise refusal(f"spark.hadoop.{key}")

        shared.set = shared.setBoolean = shared.setInt = shared.setLong = set_if_equal
        return shared

    def _stop_context(self, stop: Any, context: Any) -> None:
        # To wait for this server's thread would take up to a second.
        context._accumulatorServer = None
        stop(context)

    def _end_own_work(self) -> None:
        ownership.stop_streams(self._root, self._name, self._sessions)
        self._cancel_all()
        self._session, self._context_conf = None, {}

    def _cancel_all(self, *_: Any) -> None:
        ownership.cancel_jobs(self._context, self._name)

    def _cancel_group(self, _: Any, context: Any, groupId: str) -> None:
        """Tasks that run the same script choose the same names."""

        def is_in_group(properties: Any) -> bool:
            return bool(properties.getProperty("spark.jobGroup.id") == groupId)

        ownership.cancel_jobs(self._context, self._name, is_in_group)

    def _cancel_tag(self, _: Any, context: Any, tag: str) -> None:
        def has_tag(properties: Any) -> bool:
            return tag in properties.getProperty("spark.job.tags", "").split(",")

        ownership.cancel_jobs(self._context, self._name, has_tag)

    def _add_file(self, add: Any, context: Any, path: str, *arguments: Any, **named: Any) -> None:
        """Every later executor fetches an added file, and fails if it is gone. So a copy is added."""
        uri = urlsplit(path)
        file = Path(unquote(uri.path))
        if uri.scheme in ("", "file") and file.is_file():
            added = Path(SparkFiles.get(file.name))
            if added.is_file():
                if filecmp.cmp(added, file, shallow=False):
                    return
                raise SharedGangError(
                    f"The script adds {file.name}, but its shared gang has another file of that name. "
                    "Rename the file, or set share_gang=False for this task."
                )
            path = uri._replace(scheme="", path=str(self._lasting_copy(file))).geturl()
        add(context, path, *arguments, **named)

    def _lasting_copy(self, file: Path) -> Path:
        """Tasks that add the same file at once get the same path, as Spark demands."""
        digest = hashlib.sha256()
        with file.open("rb") as stream:
            for block in iter(lambda: stream.read(1024 * 1024), b""):
                digest.update(block)
        copy = self._folder.parent / digest.hexdigest() / file.name
        copy.parent.mkdir(exist_ok=True)
        Path(shutil.copy(file, copy.with_name(f".{os.getpid()}"))).replace(copy)
        return copy

    # The SparkSession

    def _get_or_create(self, get_or_create: Any, builder: Any) -> Any:
        taken = self._settings.for_the_session(builder._options)
        builder._options.update(file_systems.uncached(taken))
        return get_or_create(builder)

    def _create(self, create: Any, builder: Any) -> Any:
        """Spark 4 would build a session with a catalog of its own, whose streams nobody could find."""
        if "spark.remote" in builder._options:
            return create(builder)
        return SparkSession(SparkContext.getOrCreate(), self._another_session(), builder._options)

    def _start_session(
        self, start: Any, session: Any, sparkContext: Any, jsparkSession: Any = None, options: Any = None
    ) -> None:
        """PySpark would take the JVM's default session, or make this one the default of every task."""
        taken = self._settings.for_the_session(options or {})
        java_session = jsparkSession or self._session
        current: Any = SparkSession._instantiatedSession
        if current is None or current._sc._jsc is None:
            SparkSession._instantiatedSession = SparkSession._activeSession = session
            self._jvm.org.apache.spark.sql.SparkSession.setActiveSession(java_session)
        start(session, sparkContext, java_session, taken)

    def _new_session(self, _: Any, session: Any) -> Any:
        return type(session)(session._sc, self._another_session())

    def _stop_session(self, _: Any, session: Any) -> None:
        """PySpark would also clear the JVM's default session."""
        session._sc.stop()
        SparkSession._instantiatedSession = SparkSession._activeSession = None
        SQLContext._instantiatedContext = None


def _keep_credentials_apart() -> None:
    _replace(RuntimeConfig, "set", file_systems.set_one)
    _replace(SparkSession, "sql", file_systems.sql)
    _replace(Catalog, "createTable", file_systems.set_many)
    _replace(SparkContext, "_dictToJavaMap", file_systems.hadoop_conf)
    for each in (DataFrameReader, DataFrameWriter, DataFrameWriterV2, DataStreamReader, DataStreamWriter):
        _replace(each, "option", file_systems.set_one)
        _replace(each, "options", file_systems.set_many)


def _replace(owner: Any, name: str, replacement: Callable[..., Any]) -> None:
    original = getattr(owner, name)

    @functools.wraps(original)
    def replaced(*arguments: Any, **named: Any) -> Any:
        return replacement(original, *arguments, **named)

    is_of_the_class = isinstance(vars(owner).get(name), classmethod)
    setattr(owner, name, staticmethod(replaced) if is_of_the_class else replaced)
