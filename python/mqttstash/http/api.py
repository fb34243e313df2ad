"""Answers the API's requests. It only reads."""

from __future__ import annotations

import asyncio
import contextlib
import copy
import functools
import json
from collections.abc import AsyncGenerator, AsyncIterator, Iterator
from typing import Any

from aiohttp import web

from mqttstash import _native
from mqttstash._base import runtime, values
from mqttstash._base.calls import wait_async
from mqttstash.alarms import ledger
from mqttstash.errors import Error, InvalidInput, NotFound
from mqttstash.http import limits, queries, wire
from mqttstash.http.parameters import arguments
from mqttstash.http.queries import FORMATS, Query
from mqttstash.read.reader import Reader
from mqttstash.store.archive import Archive
from mqttstash.store.source import Source
from mqttstash.store.store import Store

Chunks = AsyncGenerator[bytes, None]

# So many cells are written at once, and on the server's own thread.
_CELLS_AT_ONCE = 1 << 16
_CHUNK_BYTES = 1 << 20
_END_OF_ARROW = b"\xff\xff\xff\xff\0\0\0\0"


class Api:
    def __init__(self, origin: object, status: queries.Status) -> None:
        assert isinstance(origin, Store | Archive)
        self._origin, self._status = origin, status
        self._sources: dict[str, Source] = {}
        self._queries = limits.Turns("a query", limits.QUERIES, limits.QUERY_SECONDS)
        self._downloads = limits.Turns("a download", limits.DOWNLOADS, limits.DOWNLOAD_SECONDS)

    def add_routes(self, router: web.UrlDispatcher) -> None:
        for query in [*queries.OF_STASHES, *queries.OF_STORES]:
            router.add_get(query.path, functools.partial(self._answer, query), allow_head=False)
        router.add_get(queries.STATUS.path, self._answer_status, allow_head=False)
        router.add_get(wire.API + "openapi.json", self._describe)
        router.add_post(wire.CALLS, self._answer_call)

    async def _describe(self, _: web.Request) -> web.Response:
        return web.json_response(queries.openapi())

    async def _answer_status(self, request: web.Request) -> web.Response:
        arguments("status", {}, request.query.items())
        return web.json_response(await asyncio.to_thread(self._status))

    @property
    def _store(self) -> Store:
        if not isinstance(self._origin, Store):
            raise NotFound("this server has an archive, and only a store can answer that")
        return self._origin

    async def _source(self, name: str) -> Source:
        """A stash, within the API's limit on size."""
        if name not in self._sources:
            source: Source = copy.copy(await asyncio.to_thread(self._origin.__getitem__, name))
            source._source = source._source.limited(limits.MILLION_CELLS)
            self._sources[name] = source
        return self._sources[name]

    async def _answer(self, query: Query, request: web.Request) -> web.StreamResponse:
        given = arguments(query.name, query.parameters, request.query.items())
        format = values.choice("format", given.pop("format", None) or "json", FORMATS)
        if (points := given.pop("points", None)) is not None:
            given["every"] = queries.every_for(points, given)
        response = web.StreamResponse(
            headers={"Content-Type": FORMATS[format] + "; charset=utf-8" * (format == "csv")}
        )
        tables = self._tables(query.name, request.match_info.get("stash"), given)
        return await self._send(request, response, _written(tables, format, response))

    async def _tables(
        self, name: str, stash: str | None, given: dict[str, Any]
    ) -> AsyncGenerator[_native.Table, None]:
        if stash is None:
            yield await self._about_store(name, given)
        elif name == "messages":
            reader = Reader(await self._source(stash), **given)
            found = 0
            async for table in _streamed(reader.stash._source, reader._for_core()):
                found += len(table)
                reader._status(found, None)
                yield table
        else:
            yield (await getattr(await self._source(stash), f"{name}_async")(**given))._table

    async def _about_store(self, name: str, given: dict[str, Any]) -> _native.Table:
        if name == "alarms":
            return (await self._store.alarms_async(**given))._table
        if name == "stashes":
            return _native.Table.of_columns([("name", "text", await self._stash_names())])
        gaps = await self._store.gaps_async(**given)

        def column(key: str, kind: str) -> tuple[str, str, list[Any]]:
            found = [getattr(gap, key) for gap in gaps]
            return (
                key,
                kind,
                [one and values.micros(one) for one in found] if kind == "time" else found,
            )

        kinds = {"connection": "text", "start": "time", "end": "time", "cause": "text", "kept": "flag"}
        return _native.Table.of_columns([column(key, kind) for key, kind in kinds.items()])

    async def _stash_names(self) -> list[str]:
        if isinstance(self._origin, Archive):
            return await asyncio.to_thread(self._origin.stashes)
        return [stash.name for stash in await self._origin.stashes_async()]

    async def _send(
        self, request: web.Request, response: web.StreamResponse, chunks: Chunks
    ) -> web.StreamResponse:
        """A small result goes whole. The rest of a large one follows as a download, and delays no query."""
        async with contextlib.aclosing(chunks):
            first, size = [], 0
            async with self._queries.take():
                async for chunk in chunks:
                    first.append(chunk)
                    if (size := size + len(chunk)) >= _CHUNK_BYTES:
                        break
                else:
                    return web.Response(body=b"".join(first), headers=response.headers)
            try:
                async with self._downloads.take():
                    await response.prepare(request)
                    for chunk in first:
                        await response.write(chunk)
                    async for chunk in chunks:
                        await response.write(chunk)
            except Error:
                if not response.prepared or request.transport is None:
                    raise
                # The status has been sent, so only a cut can keep a part from passing for the whole.
                request.transport.abort()
            return response

    async def _answer_call(self, request: web.Request) -> web.StreamResponse:
        response = web.StreamResponse(headers={"Content-Type": "application/octet-stream"})
        return await self._send(request, response, self._called(await request.read()))

    async def _called(self, body: bytes) -> Chunks:
        """For `connect`."""
        try:
            with _malformed():
                call = wire.read_call(body)
                version, stash, method, given, named = (
                    call[key] for key in ("version", "stash", "method", "args", "kwargs")
                )
            if version != runtime.VERSION:
                raise InvalidInput(
                    f"the server has mqttstash {runtime.VERSION}; install that version to connect"
                )
            if stash is None:
                result = await self._call_store(method, given)
            elif method not in wire.OF_SOURCES:
                raise InvalidInput(f"there is no call {values.short_repr(method)}")
            elif method == "read":
                parts = 0
                async for table in _streamed((await self._source(stash))._source, *given):
                    parts += 1
                    for chunk in wire.frame(wire.TABLE, await asyncio.to_thread(table.to_bytes)):
                        yield chunk
                result = {"parts": parts}
            else:
                source = (await self._source(stash))._source
                with _malformed():
                    started = getattr(source, method)(*given, **named)
                result = await wait_async(started)
            chunks = await asyncio.to_thread(wire.write_result, result)
        except Error as error:
            chunks = wire.frame(wire.ERROR, json.dumps(wire.describe(error)).encode())
        for chunk in chunks:
            yield chunk

    async def _call_store(self, method: str, given: list[Any]) -> object:
        if method == "stash_names":
            return await self._stash_names()
        if method == "stash" and isinstance(self._origin, Archive):
            await self._source(*given)
            return None
        with _malformed():
            if method not in wire.OF_STORES or (method == "notes" and not given[0].startswith(ledger.PREFIX)):
                raise InvalidInput(f"there is no call {values.short_repr(method)}")
            started = getattr(self._store._core, method)(*given)
        return await wait_async(started)


@contextlib.contextmanager
def _malformed() -> Iterator[None]:
    try:
        yield
    except Error:
        raise
    except (ValueError, TypeError, LookupError, AttributeError, OverflowError, RecursionError) as error:
        raise InvalidInput(f"the request is malformed: {error!r}") from None


async def _streamed(source: _native.Source, selection: _native.Selection) -> AsyncIterator[_native.Table]:
    """At least one, so that an empty result has its columns."""
    stream, is_empty = (await wait_async(source.pin(selection))).stream(), True
    while (table := await wait_async(stream.next())) is not None:
        is_empty = False
        yield table
    if is_empty:
        yield await wait_async(source.read(selection))


def _text(table: _native.Table, format: str, is_first: bool) -> bytes:
    if format == "arrow":
        return table.ipc(is_first)
    if format == "csv":
        # The mark tells a spreadsheet that it is UTF-8.
        return "\ufeff".encode() * is_first + table.text("csv", is_first)
    rows = table.json()
    return b"[" + rows if is_first else b"," * bool(rows) + rows


async def _written(
    tables: AsyncGenerator[_native.Table, None], format: str, response: web.StreamResponse
) -> Chunks:
    is_first = True
    async with contextlib.aclosing(tables):
        async for table in tables:
            if is_first:
                response.headers["Mqttstash-Skipped"] = str(table.skipped[0])
                response.headers.update(
                    {"Mqttstash-Notes": json.dumps([note[:300] for note in table.notes[:3]])}
                    if table.notes
                    else {}
                )
            step = max(1, _CELLS_AT_ONCE // len(table.names))
            for start in range(0, max(len(table), 1), step):
                write = functools.partial(_text, table.slice(start, start + step), format, is_first)
                yield write() if len(table) < step else await asyncio.to_thread(write)
                is_first = False
    yield {"json": b"]\n", "csv": b"", "arrow": _END_OF_ARROW}[format]
