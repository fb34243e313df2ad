"""A DuckDB file of stashes."""

from __future__ import annotations

import enum
from collections.abc import Callable, Iterable, Iterator
from datetime import tzinfo
from pathlib import Path
from typing import Final, Self

from mqttstash import _native
from mqttstash._base import archives, display, runtime, values
from mqttstash._base.calls import Operation, async_variant, blocking, run, run_async, wait
from mqttstash.alarms import ledger
from mqttstash.alarms.alarm import Alarm
from mqttstash.errors import Closed, InvalidInput
from mqttstash.explorer.subject import Subject
from mqttstash.publish.forward import Forward
from mqttstash.publish.trigger import Trigger
from mqttstash.read.decoders import Decode, decode_rules
from mqttstash.read.field_rules import FieldRules, field_rules
from mqttstash.read.messages import Messages
from mqttstash.record.connection import Connection
from mqttstash.store.gaps import Gap
from mqttstash.store.stash import Stash


class Unlimited(enum.Enum):
    UNLIMITED = "UNLIMITED"


UNLIMITED: Final = Unlimited.UNLIMITED
"""Removes a limit in `Store.stash`."""


def _limit(convert: Callable[[str, object], int], name: str, value: object) -> object:
    """As the core's `Limit`."""
    return (
        "Unchanged" if value is None else "Removed" if value is UNLIMITED else {"Set": convert(name, value)}
    )


_LEAST_MEMORY = 150_000_000


class Store:
    """Opens the store at `path`, or creates it. Without a path it lives in memory.

    It becomes the file's owner at its first write, unless another process is: then it reads and writes
    through that one. Only the owner can record.

    Args:
        read_only: Forbids all writes except the positions of cursors and forwards.
        admit_group: While this is the owner, other users in the file's group may read too.
        storage_options: The endpoint and the login for its archives in buckets. They are not saved.
        memory: A size such as `200MB`. This whole process then budgets as if the machine had no more.
    """

    _pathless = "in memory"

    def __init__(
        self,
        path: values.PathLike | None = None,
        *,
        read_only: bool = False,
        admit_group: bool = False,
        storage_options: archives.StorageOptions | None = None,
        memory: int | str | None = None,
    ) -> None:
        run(self._open(path, read_only, admit_group, storage_options, memory))

    @classmethod
    async def open_async(
        cls,
        path: values.PathLike | None = None,
        *,
        read_only: bool = False,
        admit_group: bool = False,
        storage_options: archives.StorageOptions | None = None,
        memory: int | str | None = None,
    ) -> Self:
        """The constructor, without blocking the event loop."""
        store = cls.__new__(cls)
        await run_async(store._open(path, read_only, admit_group, storage_options, memory))
        return store

    def _open(
        self,
        path: values.PathLike | None,
        read_only: bool,
        admit_group: bool,
        storage_options: object,
        memory: object,
    ) -> Operation[None]:
        if memory is not None:
            if (size := values.size("memory", memory)) < _LEAST_MEMORY:
                raise InvalidInput(f"memory must be at least 150MB, not {values.short_repr(memory)}")
            _native.limit_memory(size)
        file = None if path is None or path == ":memory:" else values.path("path", path)
        self.read_only = values.flag("read_only", read_only)
        runtime.start_dispatcher()
        self._core: _native.Store = yield _native.Store.open(
            file,
            self.read_only,
            values.flag("admit_group", admit_group),
            archives.storage_options(storage_options),
        )
        runtime.stores.add(self)

    @property
    def path(self) -> Path | None:
        return self._core.path

    @blocking
    def stash(
        self,
        name: str,
        description: str | None = None,
        max_age: values.Duration | Unlimited | None = None,
        max_messages: int | Unlimited | None = None,
        max_bytes: int | str | Unlimited | None = None,
        *,
        keep_latest: bool | None = None,
        decode: Decode | None = None,
        fields: FieldRules | None = None,
    ) -> Operation[Stash]:
        """Creates or returns a stash. What is left out stays as it was; `UNLIMITED` removes a limit.

        Args:
            max_age: Deletes messages older than this, such as `"30d"`.
            max_messages: Deletes the oldest beyond this count.
            max_bytes: Deletes the oldest beyond this many bytes of topics and payloads, such as `"10GB"`.
            keep_latest: Retention spares each topic's newest accepted message, beyond these limits.
            decode: Maps topic filters to a Protobuf, Struct, Delimited or Nested, or to a name such as
                `cbor` or `xml`. The first match wins. It replaces the earlier decoders, and applies to
                stored messages too.
            fields: Maps topic filters to the names of fields and their Fields, in the same way.
        """
        name = values.text("a stash's name", name)
        settings = {
            "description": values.optional_text("description", description),
            "keep_latest": None if keep_latest is None else values.flag("keep_latest", keep_latest),
            "decode": None if decode is None else decode_rules(decode),
            "fields": None if fields is None else field_rules(fields),
            "max_age": _limit(values.microseconds, "max_age", max_age),
            "max_messages": _limit(values.integer, "max_messages", max_messages),
            "max_bytes": _limit(values.size, "max_bytes", max_bytes),
        }
        yield self._core.define_stash(name, settings)
        return Stash(self, name)

    stash_async = async_variant(stash)

    def __getitem__(self, name: str) -> Stash:
        wait(self._core.stash(values.text("a stash's name", name)))
        return Stash(self, name)

    def __contains__(self, name: object) -> bool:
        return any(stash.name == name for stash in self.stashes())

    def __iter__(self) -> Iterator[Stash]:
        return iter(self.stashes())

    @blocking
    def stashes(self) -> Operation[list[Stash]]:
        """All stashes, by name."""
        return [Stash(self, name) for name in (yield self._core.stash_names())]

    stashes_async = async_variant(stashes)

    @blocking
    def drop_stash(self, name: str) -> Operation[None]:
        """Deletes a stash with all its messages and cursors."""
        yield self._core.drop_stash(values.text("a stash's name", name))

    drop_stash_async = async_variant(drop_stash)

    @blocking
    def sql(self, query: str, params: Iterable[object] = ()) -> Operation[Messages]:
        """Runs one DuckDB query that reads the tables `messages` and `events`. `?` takes a parameter."""
        return Messages(
            (yield self._core.sql(values.text("query", query), values.parameters(params))), store=self
        )

    sql_async = async_variant(sql)

    @blocking
    def gaps(
        self,
        at: values.Moment | None = None,
        *,
        since: values.Moment | None = None,
        until: values.Moment | None = None,
        connection: str | None = None,
        tz: str | tzinfo | None = None,
    ) -> Operation[list[Gap]]:
        """When a Client or Broker was not recording. `gaps(at=moment)` is empty if all of them were.

        After a kill, the gap starts when the recorder was last known to run, at most a minute early.
        """
        if at is not None and (since is not None or until is not None):
            raise InvalidInput("pass either at, or since and until")
        first, last = values.instant("since", since or at, tz), values.instant("until", until or at, tz)
        found = yield self._core.gaps(first, last, values.optional_text("connection", connection))
        return [Gap._from_core(*fields) for fields in found]

    gaps_async = async_variant(gaps)

    @blocking
    def alarms(self, name: str | None = None, *, active: bool = False) -> Operation[Messages]:
        """What alarms have announced: the active episodes first, and then each alarm's last 1,000.

        It has `name`, `state`, `source`, `start`, `end`, `duration`, `ended_by`, `message`, `late` and `id`.

        Args:
            name: Only those of this alarm.
            active: Only those that have not ended.
        """
        return (
            yield from ledger.episodes(
                self, values.optional_text("name", name), values.flag("active", active)
            )
        )

    alarms_async = async_variant(alarms)

    @blocking
    def forget_alarm(self, name: str) -> Operation[None]:
        """Deletes what is kept of an alarm that no longer runs. Under that name, one would start anew."""
        if any(isinstance(one, Alarm) and one.name == name and one.store is self for one in runtime.running):
            raise InvalidInput(f"the alarm {name!r} is running; stop it first")
        yield from ledger.forget(self, values.text("name", name))

    forget_alarm_async = async_variant(forget_alarm)

    @blocking
    def backup(self, path: values.PathLike) -> Operation[int]:
        """Copies the store into one consistent file while recording goes on, and returns its size.

        The copy is a store with the same `seq`s, cursors and settings. `path` is replaced once it is whole.
        The first write to the copy counts as a restore, after which `seq` jumps ahead.
        """
        return int((yield self._core.backup(values.path("path", path))))

    backup_async = async_variant(backup)

    @blocking
    def compact(self) -> Operation[int]:
        """Gives the space of deleted messages back to the disk, and returns how many bytes.

        It needs room for a copy of what is left, and is safe to kill. Recording and reading go on.
        """
        return int((yield self._core.compact()))

    compact_async = async_variant(compact)

    @blocking
    def close(self) -> Operation[None]:
        """Stops all that runs on it, and closes the file unless another Store in this process has it."""
        try:
            for other in reversed(list(runtime.running)):
                if isinstance(other, Connection | Forward | Trigger | Alarm) and other.store is self:
                    yield from other._close()
        finally:
            yield self._core.close()

    close_async = async_variant(close)

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *exception: object) -> None:
        self.close()

    async def __aenter__(self) -> Self:
        return self

    async def __aexit__(self, *exception: object) -> None:
        await self.close_async()

    def _subject(self, stash: str | None) -> Subject:
        path = self.path and str(self.path.absolute())

        def opening(name: str) -> str:
            if path is None:
                return f"stash = store[{name!r}]  # of the store in memory that you explore"
            return f"stash = ms.Store({path!r}, read_only=True)[{name!r}]"

        return Subject(
            path or "a store in memory", lambda: {one.name: one for one in self}, opening, self, stash
        )

    def _overview(self) -> Messages:
        return Messages(wait(self._core.overview()))

    def __repr__(self) -> str:
        try:
            content = "stashes: " + display.cell(
                ", ".join(stash.name for stash in self.stashes()) or "none", 200
            )
        except Closed:
            content = "closed"
        return f"<Store {display.cell(self.path or self._pathless, 200)}, {content}>"

    def _repr_html_(self) -> str | None:
        try:
            overview = self._overview()
        except Closed:
            return None
        rows = [list(row.values()) for row in overview[:50]]
        name = self.path.name if self.path else self._pathless
        title = f"Store {name}: {display.plural(len(overview), 'stash')}"
        return display.html_table(title, overview.column_names, rows)
