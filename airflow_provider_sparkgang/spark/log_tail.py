"""The exception in the tail of a Spark log, for a message. It never decides an outcome."""

from __future__ import annotations

import re
from collections.abc import Sequence

_THROWN = re.compile(
    r'^(?:Exception in thread "[^"]*" |Caused by: |: )?'
    r"((?:[\w$]+\.)*[\w$]*(?:Exception|Error|Exit|Interrupt)\b(?::.*)?)$"
)
_LOGGED = re.compile(r"\bERROR\b.*")
_REFUSAL = re.compile(
    r'(?:pods \\?"[^"]*" is forbidden: |exceeded quota: \S+, requested|admission webhook \\?"[^"]*" denied).*'
)
_LONGEST = 600


def last_exception(lines: Sequence[str]) -> str:
    """Stopping a SparkContext logs errors too, so Python's traceback or the main thread's comes first."""
    lines = [line[:2000] for line in lines]
    starts = [
        i
        for i, line in enumerate(lines)
        if line.startswith(("Traceback (most recent", 'Exception in thread "main"'))
    ]
    if starts and (thrown := _thrown(lines[starts[-1] :])):
        return "\n".join(each[:_LONGEST] for each in thrown)
    for line in reversed(lines):
        if match := _THROWN.match(line):
            return match[1][:_LONGEST]
    return next((match[0][:_LONGEST] for line in reversed(lines) if (match := _LOGGED.search(line))), "")


def _thrown(trace: Sequence[str]) -> list[str]:
    """The exception that a stack trace is about, and its root cause."""
    if trace[0].startswith("Traceback"):
        # Python's exceptions may have any name. Another thread may log in between.
        named = (line for line in trace[1:] if re.match(r"[A-Za-z_][\w.]*(: |:?$)", line))
    else:
        named = (match[1] for line in trace if (match := _THROWN.match(line)))
    if not (first := next(named, "")):
        return []
    # Py4J says only that a call failed, and gives Java's exception after a colon.
    behind = [line[2:] for line in trace if line.startswith(": ")] if "Py4J" in first else []
    return [first, *behind[:1], *[line for line in trace if line.startswith("Caused by: ")][-1:]]


def last_refusal(lines: Sequence[str]) -> str:
    """The API server's words, where the driver logged that a pod was refused."""
    for line in reversed(lines):
        if match := _REFUSAL.search(line[:4000]):
            return match[0].partition(". Received status")[0].partition(", metadata=ListMeta")[0][:_LONGEST]
    return ""
