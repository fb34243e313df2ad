"""Keeps many dashboards, and one foolish request, from hurting the recorder."""

from __future__ import annotations

import asyncio
import contextlib
from collections.abc import AsyncIterator

from aiohttp import web

from mqttstash.errors import Timeout

MILLION_CELLS = 5
QUERIES, QUERY_SECONDS = 4, 30
DOWNLOADS, DOWNLOAD_SECONDS = 4, 600
WAITING = 500


class Turns:
    """So many at once, each for so long from when it asked."""

    def __init__(self, what: str, count: int, seconds: float) -> None:
        self._what, self._free, self._seconds, self._asking = what, asyncio.Semaphore(count), seconds, 0

    @contextlib.asynccontextmanager
    async def take(self) -> AsyncIterator[None]:
        if self._asking >= WAITING:
            raise web.HTTPTooManyRequests(
                text=f"{WAITING} requests are waiting already", headers={"Retry-After": "1"}
            )
        self._asking += 1
        try:
            async with asyncio.timeout(self._seconds) as limit, self._free:
                yield
        except TimeoutError:
            if not limit.expired():
                raise
            raise Timeout(f"over HTTP {self._what} may take {self._seconds:g} s; select less") from None
        finally:
            self._asking -= 1
