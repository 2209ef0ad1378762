"""Keeps the credentials that a script gives Hadoop from serving another task of its shared gang.

Hadoop keeps one open file system for each bucket, in the driver and in each executor, with the settings of
whoever opened it first. So the settings that bypass this cache go wherever a script's own ``fs.*`` settings
go. Other tasks keep the cache, since each new file system starts a client and its threads.
"""

from __future__ import annotations

import re
from collections.abc import Callable, Iterable
from typing import Any

#: The file systems that take their credentials from ``fs.*`` settings.
_OBJECT_STORES = ("s3a", "s3", "abfs", "abfss", "wasb", "wasbs", "adl", "gs", "oss")
_UNCACHED = {f"fs.{scheme}.impl.disable.cache": "true" for scheme in _OBJECT_STORES}
#: It names them, since a table in SQL may well have the alias ``fs``.
_SETTING = re.compile(r"\bfs\.(?:s3a?|azure|adl|gs|oss)\.\w")


def uncached(texts: Iterable[Any]) -> dict[str, str]:
    """Returns the settings that must go with these keys or SQL statements."""
    return dict(_UNCACHED) if any(_SETTING.search(str(text)) for text in texts) else {}


# Each of these replaces a method of PySpark, and is given the original and then that one's arguments.
# A name with an underscore is kept from clashing with a script's keyword argument.


def set_one(original: Callable[..., Any], target: Any, key: str, value: Any) -> Any:
    """For a session's ``conf.set``, and a reader's or a writer's ``option``."""
    for name, given in uncached([key]).items():
        original(target, name, given)
    return original(target, key, value)


def set_many(_original: Callable[..., Any], *arguments: Any, **options: Any) -> Any:
    """For a method that takes options as keyword arguments."""
    return _original(*arguments, **{**options, **uncached(options)})


def hadoop_conf(original: Callable[..., Any], context: Any, conf: dict[str, str] | None) -> Any:
    """For the ``conf`` with which an RDD is read or saved."""
    conf = conf or {}
    return original(context, {**conf, **uncached(conf)})


def sql(_original: Callable[..., Any], _session: Any, sqlQuery: str, *arguments: Any, **named: Any) -> Any:
    """For ``SET``, and a table's or a view's ``OPTIONS``."""
    for name, value in uncached([sqlQuery]).items():
        _session._jsparkSession.conf().set(name, value)
    return _original(_session, sqlQuery, *arguments, **named)
