"""The stashes as the API reads them: within its limit on size, and up to date for many requests at once."""

from __future__ import annotations

import asyncio
import copy

from mqttstash._base.calls import wait_async
from mqttstash.http import limits
from mqttstash.store.archive import Archive
from mqttstash.store.source import Source
from mqttstash.store.store import Store


class Sources:
    def __init__(self, origin: Store | Archive) -> None:
        self._origin = origin
        self._known: dict[str, Source] = {}
        self._syncing = asyncio.Lock()
        self._begun = self._done = 0

    async def get(self, name: str) -> Source:
        """It has all that was received before the last `sync`."""
        if name not in self._known:
            source: Source = copy.copy(await asyncio.to_thread(self._origin.__getitem__, name))
            if isinstance(self._origin, Store):
                source._source = self._origin._core.source_without_sync(name)
            source._source = source._source.limited(limits.MILLION_CELLS)
            self._known[name] = source
        return self._known[name]

    def mark(self) -> int:
        """Taken when a request arrives."""
        return self._begun

    async def sync(self, mark: int) -> None:
        """A move of the journal costs more than a chart, so one serves all requests that came before it."""
        if self._done > mark or not isinstance(self._origin, Store):
            return
        async with self._syncing:
            if self._done <= mark:
                self._begun += 1
                await wait_async(self._origin._core.stash_names())
                self._done = self._begun
