"""The explorer in a notebook. Its requests come through the kernel, so it opens no port."""

from __future__ import annotations

import asyncio
import functools
import threading
from concurrent.futures import Future
from pathlib import Path
from typing import Any

import anywidget
import traitlets

from mqttstash.explorer.backend import Backend
from mqttstash.explorer.bundle import bundled
from mqttstash.explorer.subject import Subject


@functools.cache
def _loop() -> asyncio.AbstractEventLoop:
    """A loop of our own, so that a slow query holds up no cell."""
    loop = asyncio.new_event_loop()
    threading.Thread(target=loop.run_forever, name="mqttstash-explorer", daemon=True).start()
    return loop


class Explorer(anywidget.AnyWidget):
    """What `explore` returns. A notebook shows it."""

    _esm = bundled("widget.js")
    height = traitlets.Int().tag(sync=True)

    def __init__(self, subject: Subject, allow_publish: bool, height: int) -> None:
        super().__init__(height=height)
        self._title = subject.title
        self._backend = Backend(subject, Path.cwd(), allow_publish)
        self._running: dict[str, Future[None]] = {}
        self.on_msg(self._receive)

    def _receive(self, _widget: object, request: dict[str, Any], _buffers: object) -> None:
        key = request["id"]
        if "method" in request:
            self._running[key] = running = asyncio.run_coroutine_threadsafe(self._answer(request), _loop())
            running.add_done_callback(lambda _: self._running.pop(key, None))
        elif abandoned := self._running.get(key):
            abandoned.cancel()

    async def _answer(self, request: dict[str, Any]) -> None:
        self.send({"id": request["id"]} | await self._backend.answer(request))

    def __repr__(self) -> str:
        return f"<Explorer of {self._title}; it shows in a running notebook>"
