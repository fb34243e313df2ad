"""The explorer in a notebook. Its requests come through the kernel, so it opens no port."""

from __future__ import annotations

import asyncio
import functools
import json
import threading
from concurrent.futures import Future
from pathlib import Path
from typing import Any

import anywidget
import traitlets

from mqttstash._base import values
from mqttstash.explorer.backend import Backend
from mqttstash.explorer.bundle import bundled
from mqttstash.explorer.scope import Scope
from mqttstash.explorer.subject import Subject
from mqttstash.explorer.view import Json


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
        self._subject = subject
        self._backend = Backend(subject, Path.cwd(), allow_publish, self._api)
        self._running: dict[str, Future[None]] = {}
        self.on_msg(self._receive)

    async def _api(self, scope: Scope, name: str, arguments: Json) -> Json:
        """Stands in for those paths of the HTTP API that the page uses."""
        is_of_store = values.choice("name", name, ["series", "episodes", "alarms"]) == "alarms"
        asked, options = (self._subject.origin, {}) if is_of_store else (scope.source, scope.options)
        table = (await getattr(asked, f"{name}_async")(**arguments, **options))._table
        return {"rows": json.loads(b"[" + table.json() + b"]"), "notes": table.notes}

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
        return f"<Explorer of {self._subject.title}; it shows in a running notebook>"
