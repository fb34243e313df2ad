"""A DuckDB file of stashes."""

from __future__ import annotations

import enum
import json
from collections.abc import Iterable, Iterator
from datetime import tzinfo
from pathlib import Path
from typing import Any, Final, Self

from mqttstash import _display, _engine, _native, _values
from mqttstash._calls import Op, blocking, run, run_async, steps, twin, wait
from mqttstash.connection import Connection, settle
from mqttstash.errors import Closed, InvalidInput
from mqttstash.gaps import Gap, find_gaps
from mqttstash.messages import Messages
from mqttstash.stash import Stash

_OVERVIEW = """
    SELECT known[1] AS stash, coalesce(messages, 0) AS messages, first_time, last_time,
        known[2] AS description
    FROM (SELECT unnest(from_json(?, '[["VARCHAR"]]')) AS known) LEFT JOIN (
        SELECT stash, count(*) AS messages, min(time) AS first_time, max(time) AS last_time
        FROM messages GROUP BY stash
    ) ON stash = known[1] ORDER BY 1"""


class Unlimited(enum.Enum):
    UNLIMITED = "UNLIMITED"


UNLIMITED: Final = Unlimited.UNLIMITED
"""Removes a limit in `Store.stash`."""


class Store:
    """Opens the store at `path`, or creates it. Without a path it lives in memory.

    It becomes the file's owner at its first write. Any number of other processes can read meanwhile.

    Args:
        read_only: Forbids writes, but for moving cursors.
        admit_group: While this is the owner, other users in the file's group may read too.
    """

    def __init__(
        self, path: _values.PathLike | None = None, *, read_only: bool = False, admit_group: bool = False
    ) -> None:
        run(self._open(path, read_only, admit_group))

    @classmethod
    async def open_async(
        cls, path: _values.PathLike | None = None, *, read_only: bool = False, admit_group: bool = False
    ) -> Self:
        """The constructor, without blocking the event loop."""
        store = cls.__new__(cls)
        await run_async(store._open(path, read_only, admit_group))
        return store

    def _open(self, path: _values.PathLike | None, read_only: bool, admit_group: bool) -> Op[None]:
        file = None if path is None or path == ":memory:" else _values.path("path", path)
        self.read_only = _values.flag("read_only", read_only)
        _engine.start_courier()
        self._core: _native.Store = yield _native.Store.open(
            file, self.read_only, _values.flag("admit_group", admit_group)
        )
        _engine.stores.add(self)

    @property
    def path(self) -> Path | None:
        return self._core.path

    def _catalog(self) -> Op[dict[str, Any]]:
        return dict(json.loads((yield self._core.catalog())))

    @blocking
    def stash(
        self,
        name: str,
        description: str | None = None,
        max_age: _values.Duration | Unlimited | None = None,
        max_messages: int | Unlimited | None = None,
        max_bytes: int | str | Unlimited | None = None,
    ) -> Op[Stash]:
        """Creates or returns a stash. What is left out stays as it was; `UNLIMITED` removes a limit.

        Args:
            max_age: Deletes messages older than this, such as `"30d"`.
            max_messages: Deletes the oldest beyond this count.
            max_bytes: Deletes the oldest beyond this many bytes of topics and payloads, such as `"10GB"`.
        """
        limits = {"max_age": max_age, "max_messages": max_messages, "max_bytes": max_bytes}
        given = {
            field: value for field, value in limits.items() if value is not None and value is not UNLIMITED
        }
        convert: dict[str, Any] = {
            "max_age": _values.duration,
            "max_messages": _values.integer,
            "max_bytes": _values.size,
        }
        settings = {
            "description": _values.optional_text("description", description),
            "unlimit": [field for field, value in limits.items() if value is UNLIMITED],
            **{field: convert[field](field, value) for field, value in given.items()},
        }
        yield self._core.define_stash(_values.text("a stash's name", name), _values.to_json(settings))
        return Stash(self, name)

    stash_async = twin(stash)

    def __getitem__(self, name: str) -> Stash:
        wait(self._core.stash(_values.text("a stash's name", name)))
        return Stash(self, name)

    def __contains__(self, name: object) -> bool:
        return any(stash.name == name for stash in self.stashes())

    def __iter__(self) -> Iterator[Stash]:
        return iter(self.stashes())

    @blocking
    def stashes(self) -> Op[list[Stash]]:
        """All stashes, by name."""
        return [Stash(self, name) for name in (yield from self._catalog())["stashes"]]

    stashes_async = twin(stashes)

    @blocking
    def drop_stash(self, name: str) -> Op[None]:
        """Deletes a stash with all its messages and cursors."""
        yield self._core.drop_stash(_values.text("a stash's name", name))

    drop_stash_async = twin(drop_stash)

    @blocking
    def sql(self, query: str, params: Iterable[object] = ()) -> Op[Messages]:
        """Runs one DuckDB query that reads the tables `messages` and `events`. `?` takes a parameter."""
        yield from settle()
        return Messages(
            (yield self._core.sql(_values.text("query", query), _values.parameters(params))), store=self
        )

    sql_async = twin(sql)

    @blocking
    def gaps(
        self,
        at: _values.Moment | None = None,
        *,
        since: _values.Moment | None = None,
        until: _values.Moment | None = None,
        connection: str | None = None,
        tz: str | tzinfo | None = None,
    ) -> Op[list[Gap]]:
        """When a Client or Broker was not recording. `gaps(at=moment)` is empty if all of them were.

        A kill is dated by the last sign of life, at most five seconds early.
        """
        if at is not None and (since is not None or until is not None):
            raise InvalidInput("pass either at, or since and until")
        first, last = _values.instant("since", since or at, tz), _values.instant("until", until or at, tz)
        catalog = yield from self._catalog()
        events = yield from steps(self.sql)("FROM events WHERE coalesce(connection = ?, true)", [connection])
        alive = {} if catalog["owner"] else catalog["alive"]
        dead_since = {name: _values.EPOCH + time * _values.MICROSECOND for name, time in alive.items()}
        gaps = [
            gap
            for gap in find_gaps(events, dead_since, before_first=first is not None)
            if not (first and gap.end and gap.end <= first) and not (last and gap.start and gap.start > last)
        ]
        return sorted(gaps, key=lambda gap: gap.start or _values.EPOCH)

    gaps_async = twin(gaps)

    @blocking
    def close(self) -> Op[None]:
        """Closes its Clients and Brokers, and the file unless another Store in this process has it."""
        try:
            for other in reversed(list(_engine.running)):
                if isinstance(other, Connection) and other.store is self:
                    yield from other._close()
        finally:
            yield self._core.close()

    close_async = twin(close)

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *exception: object) -> None:
        self.close()

    async def __aenter__(self) -> Self:
        return self

    async def __aexit__(self, *exception: object) -> None:
        await self.close_async()

    def _overview(self) -> Messages:
        described = [[name, info["description"]] for name, info in run(self._catalog())["stashes"].items()]
        return self.sql(
            _OVERVIEW,
            [json.dumps(described)],
        )

    def __repr__(self) -> str:
        try:
            content = "stashes: " + _display.cell(
                ", ".join(stash.name for stash in self.stashes()) or "none", 200
            )
        except Closed:
            content = "closed"
        return f"<Store {_display.cell(self.path or 'in memory', 200)}, {content}>"

    def _repr_html_(self) -> str | None:
        try:
            overview = self._overview()
        except Closed:
            return None
        rows = [list(row.values()) for row in overview[:50]]
        title = (
            f"Store {self.path.name if self.path else 'in memory'}: {_display.plural(len(overview), 'stash')}"
        )
        return _display.html_table(title, overview.column_names, rows)
