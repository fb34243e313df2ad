"""Answers the page's requests, however they arrive."""

from __future__ import annotations

import asyncio
import inspect
import itertools
import time
from collections.abc import Awaitable, Callable, Mapping
from pathlib import Path
from typing import Any

from mqttstash._base import values
from mqttstash._base.calls import wait_async
from mqttstash._base.runtime import log
from mqttstash.errors import Error, InvalidInput, NotFound
from mqttstash.explorer import charts, details, messages, tree
from mqttstash.explorer.python_code import python_code
from mqttstash.explorer.scope import Scope
from mqttstash.explorer.sending import Sending
from mqttstash.explorer.subject import Explorable, Subject
from mqttstash.explorer.view import Json, View

Method = Callable[..., Awaitable[Any]]


class Backend:
    """`exports` is the folder that exported files are written into. `more` are further methods."""

    def __init__(self, subject: Subject, exports: Path, allow_publish: bool, *more: Method) -> None:
        self._subject, self._exports = subject, exports
        self._sending = sending = Sending(subject) if allow_publish else None
        self._stashes: Mapping[str, Explorable] = {}
        methods: list[Method] = [
            *more,
            *(self.info, self.export, self.python),
            *(tree.topics, tree.state, tree.metrics, tree.activity, tree.search, tree.changes),
            *(messages.newest, messages.count, messages.step, charts.timeline, charts.line),
            *(details.details, details.payload, details.outline, details.saving_decoders),
        ]
        if sending:
            methods += [sending.prepare_publish, sending.prepare_replay, sending.confirm, sending.stop]
        self._methods = {method.__name__.lstrip("_"): method for method in methods}

    async def answer(self, request: object) -> Json:
        """For `method` and its `arguments`, a `result` or an `error`."""
        try:
            return {"result": await self._call(request)}
        except Error as error:
            return {"error": str(error)}
        except Exception as error:
            log.exception("the explorer could not answer")
            return {"error": f"mqttstash failed: {error!r}. Its log has the details."}

    async def _call(self, request: object) -> Any:
        match request:
            case {"method": str(name), "arguments": dict(arguments)} if name in self._methods:
                method = self._methods[name]
            case _:
                raise InvalidInput("There is no such request. Publishing and replaying need --allow-publish.")
        signature = inspect.signature(method)
        options = arguments.pop("options", {})
        stash = arguments.get("stash") if "stash" in signature.parameters else arguments.pop("stash", None)
        source = await self._source(stash) if "scope" in signature.parameters else None
        try:
            arguments |= {} if source is None else {"scope": Scope(source, **options)}
            signature.bind(**arguments)
        except TypeError as error:
            raise InvalidInput(f"The page is of another version; reload it. ({error})") from None
        return await method(**arguments)

    async def _source(self, name: object) -> Explorable:
        if (stash := values.text("stash", name)) not in self._stashes:
            self._stashes = await asyncio.to_thread(self._subject.stashes)
        if stash not in self._stashes:
            raise NotFound(f"There is no stash named {stash!r}. Choose another.")
        return self._stashes[stash]

    async def info(self, stash: str | None) -> Json:
        """The page polls this, and asks for the rest again when `revision` changes."""
        subject = self._subject
        self._stashes = await asyncio.to_thread(subject.stashes)
        chosen = next(
            (name for name in (stash, subject.first_stash, *self._stashes) if name in self._stashes), None
        )
        revision, is_recording, has_archive = 0, False, False
        store = None if chosen is None else self._stashes[chosen]._store
        if store:
            status = await wait_async(store._core.status(True))
            revision, has_archive = (
                status["stashes"][chosen].last_seq,
                bool(status["stashes"][chosen].archives),
            )
            is_recording = bool(status["pid"] and status["recording"])
        recorder = subject.recorder
        return {
            "title": subject.title,
            "stashes": list(self._stashes),
            "stash": chosen,
            "revision": revision,
            "now": time.time_ns() // 1000,
            "is_recording": is_recording,
            "broker": recorder and recorder.url,
            "trouble": None
            if recorder is None or recorder.connected
            else recorder._core.trouble or recorder._state(),
            "is_store": store is not None,
            "has_archive": has_archive,
            "can_publish": self._sending is not None,
            "sending": self._sending and self._sending.status(),
        }

    async def export(self, scope: Scope, view: Json, format: str) -> Json:
        suffix = values.choice("format", format, ["parquet", "jsonl", "csv"])
        reader = scope.reader(**View.of(view).selection)
        for number in itertools.count(1):
            if not (path := self._exports / f"messages-{number}.{suffix}").exists():
                break
        count = await reader.export_async(path, progress=False)
        return {"file": path.name, "count": count}

    async def python(self, stash: str, scope: Scope, view: Json, moments: Json, charts: list[Json]) -> str:
        return python_code(self._subject.opening(stash), scope, view, moments, charts)
