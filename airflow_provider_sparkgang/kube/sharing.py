"""One resource for all who ask for it under the same key, closed when the last of them leaves."""

from __future__ import annotations

import asyncio
from collections.abc import AsyncIterator, Callable, Hashable
from contextlib import AbstractAsyncContextManager, AsyncExitStack, asynccontextmanager
from dataclasses import dataclass, field
from typing import Generic, TypeVar

Resource = TypeVar("Resource")


@dataclass
class _Entry(Generic[Resource]):
    users: int = 0
    resource: Resource | None = None
    opening: asyncio.Lock = field(default_factory=asyncio.Lock)
    stack: AsyncExitStack = field(default_factory=AsyncExitStack)


class Shared(Generic[Resource]):
    def __init__(self) -> None:
        self._entries: dict[Hashable, _Entry[Resource]] = {}

    @asynccontextmanager
    async def use(
        self, key: Hashable, opener: Callable[[], AbstractAsyncContextManager[Resource]]
    ) -> AsyncIterator[Resource]:
        key = (asyncio.get_running_loop(), key)
        entry = self._entries.setdefault(key, _Entry())
        entry.users += 1
        try:
            async with entry.opening:
                if entry.resource is None:
                    entry.resource = await entry.stack.enter_async_context(opener())
            yield entry.resource
        finally:
            entry.users -= 1
            if not entry.users:
                del self._entries[key]
                await entry.stack.aclose()
