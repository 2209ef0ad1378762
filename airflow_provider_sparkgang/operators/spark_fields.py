"""Lets Spark's own ``{{APP_ID}}`` pass through Jinja.

It is escaped when the operator is made. A mapped task is rendered by Airflow's own class, so overriding the
rendering would not reach it.
"""

from __future__ import annotations

import copy
import re
from collections.abc import Callable
from typing import Any

from airflow_provider_sparkgang.schedulers.options import SchedulerOptions

_NAMES = "APP_ID|EXECUTOR_ID|SPARK_VERSION"
#: The other branches step over Jinja's own constructs, in which a user may have escaped it already.
_FIELD = re.compile(
    rf"\{{\{{\s*({_NAMES})\s*\}}\}}"
    r"|\{%-?\s*raw\s*-?%\}.*?\{%-?\s*endraw\s*-?%\}"
    r"""|\{[{%](?:"[^"]*"|'[^']*'|[^"'])*?[}%]\}""",
    re.DOTALL,
)
_ESCAPED = re.compile(rf"\{{\{{ '(\{{\{{(?:{_NAMES})\}}\}})' \}}\}}")


def protect(value: Any) -> Any:
    def escape(text: str) -> str:
        if not re.search(_NAMES, text):
            return text
        return _FIELD.sub(lambda match: f"{{{{ '{{{{{match[1]}}}}}' }}}}" if match[1] else match[0], text)

    return _each_text(value, escape)


def restore(value: Any) -> Any:
    """For values that Airflow did not render."""
    return _each_text(value, lambda text: _ESCAPED.sub(r"\1", text))


def _each_text(value: Any, change: Callable[[str], str]) -> Any:
    """The same object where nothing changes: Airflow knows by identity what came from an XCom."""
    if isinstance(value, SchedulerOptions):
        options = copy.copy(value)
        for name in options.template_fields:
            setattr(options, name, _each_text(getattr(options, name), change))
        return options
    if isinstance(value, str):
        changed = change(value)
        return value if changed == value else changed
    if type(value) not in (dict, list, tuple):
        return value
    old = list(value.values() if isinstance(value, dict) else value)
    new = [_each_text(item, change) for item in old]
    if all(before is after for before, after in zip(old, new, strict=True)):
        return value
    return dict(zip(value, new, strict=True)) if isinstance(value, dict) else type(value)(new)
