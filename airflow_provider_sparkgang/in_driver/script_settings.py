"""What becomes of the settings that a script asks for, when its JVM and executors already run."""

from __future__ import annotations

import sys
from typing import Any

from airflow_provider_sparkgang.in_driver import file_systems

#: Without these a script would read other data, or miss a file. Others only tune Spark.
_ESSENTIAL = ("spark.hadoop.", "spark.hive.", "hive.metastore.")
_DEPENDENCIES = ("spark.jars", "spark.files", "spark.archives", "spark.submit.pyFiles")
#: These have their effect in the script's own process, or none that anybody would miss.
_HARMLESS = (
    "spark.app.name",
    "spark.executorEnv.",
    "spark.serializer.objectStreamReset",
    "spark.rdd.compress",
)


class SharedGangError(RuntimeError):
    """The script asks for something that a driver which other tasks share cannot give."""


def refusal(key: str) -> SharedGangError:
    """It quotes no value, which may be a secret."""
    asked = "calls enableHiveSupport() or sets" if key == "spark.sql.catalogImplementation" else "sets"
    return SharedGangError(
        f"The script {asked} {key}, but it runs in a shared gang, whose driver has started without that "
        "value. Put the setting into the task's conf, or set share_gang=False for this task."
    )


class Settings:
    def __init__(self, jvm: Any, context: Any, root_session: Any) -> None:
        self._internal = jvm.org.apache.spark.internal
        self._sql_conf = jvm.org.apache.spark.sql.internal.SQLConf
        self._context, self._root_session = context, root_session
        self._warned: set[str] = set()

    def for_the_session(self, asked: dict[str, Any]) -> dict[str, str]:
        """Returns those that a session can take. Raises for one that cannot be done without."""
        taken = {}
        for key, given in asked.items():
            value = str(given).lower() if isinstance(given, bool) else str(given)
            if given is None:
                continue
            if self._sql_conf.isStaticConfigKey(key):
                if value not in (self._running(key), self._root_session.conf().get(key)):
                    raise refusal(key)
            elif key.startswith(_ESSENTIAL) or key in _DEPENDENCIES:
                if value != self._running(key):
                    raise refusal(key)
            elif key.startswith(("spark.sql.", *_HARMLESS)) or not self._is_of_spark(key):
                taken.update({key: value, **file_systems.uncached([key])})
            elif value != self._running(key) and key not in self._warned:
                self._warned.add(key)
                message = f"sparkgang: the script's {key} has no effect, since its shared gang already runs."
                print(message, file=sys.stderr)
        return taken

    def _running(self, key: str) -> Any:
        return self._context.conf().get(key, None)

    def _is_of_spark(self, key: str) -> bool:
        """A library's settings, or the script's own, are not."""
        is_declared = self._internal.config.ConfigEntry.findEntry(key) is not None
        if is_declared:
            return not self._root_session.conf().isModifiable(key)
        return key == "spark.master" or key.startswith("spark.kubernetes.")
