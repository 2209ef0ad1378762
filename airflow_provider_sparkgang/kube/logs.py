"""A container's log, in whole lines, resumable at any line."""

from __future__ import annotations

from collections.abc import AsyncGenerator, AsyncIterator
from dataclasses import dataclass

from airflow_provider_sparkgang.kube.api import Api
from airflow_provider_sparkgang.kube.kinds import POD

MAX_LINE = 2**16
_SECOND = len("2026-01-01T00:00:00")


@dataclass(frozen=True)
class Cursor:
    """The server resumes at a whole second only, so the lines already read of that second are counted."""

    second: str = ""
    lines: int = 0


async def read(
    api: Api, namespace: str, pod: str, container: str, cursor: Cursor, *, follow: bool
) -> AsyncGenerator[tuple[list[str], Cursor]]:
    """One attempt. Yields new lines, each batch with the cursor that follows it."""
    params = {"container": container, "timestamps": "true", "follow": str(follow).lower()}
    if cursor.second:
        params["sinceTime"] = f"{cursor.second}Z"
    second, seen, overlap = cursor.second, cursor.lines, cursor.lines
    async for stamped in _lines(api, namespace, pod, params, complete=not follow):
        lines = []
        for line in stamped:
            stamp, _, content = line.partition(" ")
            if stamp[:_SECOND] < cursor.second:
                continue
            if overlap and stamp[:_SECOND] == cursor.second:
                overlap -= 1
                continue
            if stamp[:_SECOND] > second and stamp[:4].isdecimal():
                second, seen = stamp[:_SECOND], 0
            seen += stamp[:_SECOND] == second
            lines.append(content)
        if lines:
            yield lines, Cursor(second, seen)


async def tail(
    api: Api, namespace: str, pod: str, container: str, *, lines: int, seconds: int = 0
) -> list[str]:
    params = {"container": container, "tailLines": str(lines), "limitBytes": str(2**20)}
    if seconds:
        params["sinceSeconds"] = str(seconds)
    return [line async for batch in _lines(api, namespace, pod, params, complete=True) for line in batch]


async def _lines(
    api: Api, namespace: str, pod: str, params: dict[str, str], *, complete: bool
) -> AsyncIterator[list[str]]:
    """A followed stream can be ended in the middle of a line; that part is read again with its rest."""
    silence = api.access.patience / (3 if complete else 1)
    async with api.open("GET", f"{POD.path(namespace, pod)}/log", params=params, silence=silence) as response:
        rest = b""
        async for chunk in response.content.iter_chunked(2**15):
            *lines, rest = (rest + chunk).split(b"\n")
            rest = rest[: MAX_LINE + 1]
            yield [_text(line) for line in lines]
        if rest and complete:
            yield [_text(rest)]


def _text(line: bytes) -> str:
    cut = " [line cut]" if len(line) > MAX_LINE else ""
    return line[:MAX_LINE].decode(errors="replace").rstrip("\r") + cut
