"""An ordered log of messages."""

from __future__ import annotations

from collections.abc import Iterable, Mapping
from datetime import timedelta, tzinfo
from typing import TYPE_CHECKING, Any, Unpack

from mqttstash import _native
from mqttstash._base import archives, causes, display, values
from mqttstash._base.calls import Operation, async_variant, blocking, wait
from mqttstash._base.keywords import checks_keywords
from mqttstash._base.progress import Progress, ShowProgress
from mqttstash.errors import Closed, NotFound, Timeout
from mqttstash.explorer.subject import Subject
from mqttstash.read.field_rules import Field, saved_fields
from mqttstash.read.follow import Follow
from mqttstash.read.message import Message
from mqttstash.read.messages import Messages
from mqttstash.read.reader import Reader
from mqttstash.read.selection import MatchOptions, ReadOptions, Topic
from mqttstash.store import importing
from mqttstash.store.importing import ImportReport
from mqttstash.store.source import Source
from mqttstash.views.watch import Watch

if TYPE_CHECKING:
    from mqttstash.store.store import Store


class Stash(Source):
    """An ordered log in a Store. Get one from `store.stash(name)` or `store[name]`.

    The keyword arguments of a selection are those of `Reader`.
    """

    def __init__(self, store: Store, name: str) -> None:
        self.store = self._store = store
        self.name = name
        self._source, self._title = store._core.source(name), f"stash {name!r}"

    def _info(self) -> _native.StashInfo:
        info: _native.StashInfo = wait(self.store._core.stash(self.name))
        return info

    def _subject(self) -> Subject:
        return self.store._subject(self.name)

    @property
    def last_seq(self) -> int:
        """The `seq` of the last message that was ever stashed here, or 0."""
        return self._info().last_seq

    @property
    def description(self) -> str | None:
        return self._info().description

    @property
    def limits(self) -> dict[str, int | timedelta]:
        """Those of `max_age`, `max_messages` and `max_bytes` that are set."""
        info = self._info()
        limits: dict[str, int | timedelta | None] = {
            "max_age": info.max_age and timedelta(microseconds=info.max_age),
            "max_messages": info.max_messages,
            "max_bytes": info.max_bytes,
        }
        return {name: limit for name, limit in limits.items() if limit}

    @property
    def keep_latest(self) -> bool:
        return self._info().keep_latest

    @property
    def forwards(self) -> dict[str, int]:
        """The `seq` that each named forward has reached."""
        return {name: counts[0] for name, counts in self._info().forwards.items()}

    @property
    def decoders(self) -> dict[str, str]:
        """Each topic filter that has a decoder set, and that decoder's name."""
        return dict(self._info().decode)

    @property
    def field_rules(self) -> dict[str, dict[str, Field]]:
        """What `fields=` has set, in the form that it takes."""
        return saved_fields(self._info().fields)

    @property
    def cursors(self) -> dict[str, int]:
        """The last `seq` that each named cursor has passed."""
        return self._info().cursors

    @blocking
    def wait_for(
        self,
        topic: Topic = None,
        *,
        after: int | None = None,
        timeout: values.Duration | None = 10,
        **selection: Unpack[MatchOptions],
    ) -> Operation[Message]:
        """Returns the first matching message with `seq > after`, waiting for it if need be.

        By default `after` is the stash's end when this Store was opened, so it finds a reply that arrived
        just before the call, but none from an earlier run. For request and reply, pass the `last_seq`
        from before the request.
        """
        reader, seconds = Reader(self, topic, after=after, **selection), values.seconds("timeout", timeout)
        table, after = yield self.store._core.wait_for(self.name, reader._for_core(), seconds)
        if table:
            return reader._arrivals(table)[0]
        others = Messages((yield self.store._core.last_arrivals(self.name, after, 10)))
        arrived = f"The last that did arrive: {others[::-1]!r}" if others else "Nothing arrived at all."
        on = "" if topic is None else f" on {values.short_repr(topic)}"
        raise Timeout(
            f"no matching message{on} in {self._title} after seq {after} within {seconds:g} s. {arrived}"
        )

    wait_for_async = async_variant(wait_for)

    @checks_keywords
    def follow(
        self,
        topic: Topic = None,
        *,
        after: int | None = None,
        cursor: str | None = None,
        timeout: values.Duration | None = None,
        **selection: Unpack[MatchOptions],
    ) -> Follow:
        """Yields the stored messages and then live ones, without gap or repeat, to `for` or `async for`.

        Args:
            after: Starts after this `seq`, and moves a cursor there.
            cursor: A name under which the store keeps the position. It moves past a message when
                the next one is asked for, so a receiver that died gets its last message again.
            timeout: Ends the iteration once nothing has come for this long.
        """
        return Follow(self, Reader(self, topic, after=after, **selection), cursor, timeout)

    follow_async = follow

    @blocking
    def drop_cursor(self, name: str) -> Operation[None]:
        """Forgets a named cursor."""
        yield self.store._core.drop_cursor(self.name, values.text("name", name))

    drop_cursor_async = async_variant(drop_cursor)

    @checks_keywords
    def watch(
        self,
        topic: Topic = None,
        *,
        rows: int = 20,
        every: values.Duration = 0.5,
        **selection: Unpack[MatchOptions],
    ) -> Watch:
        """In a notebook, shows a live table of each topic's newest message, and leaves the kernel free."""
        return Watch(
            self,
            Reader(self, topic, **selection),
            values.integer("rows", rows, 1, 500),
            max(0.05, values.seconds("every", every)),
        )

    @blocking
    def append(self, messages: object, payload: str | bytes | None = None, **fields: Any) -> Operation[int]:
        """Adds messages and returns their number. A failed call adds no rows.

        Takes `append(topic, payload, qos=1, …)`, a Message or dict, a list of those or of
        `(topic, payload)` pairs, or any Arrow table or data frame with `topic` and `payload` columns.
        A missing time is now; one without a zone is local.
        """
        options = _native.ImportOptions(connection="append", tz="local")
        with causes.noting_append():
            rows = yield from importing.appendable(messages, payload, fields)
            return (yield from self._import(rows, options, Progress("appending", False))).messages

    append_async = async_variant(append)

    @blocking
    def import_file(
        self,
        path: values.PathLike,
        format: str | None = None,
        *,
        payload_encoding: str | None = None,
        tz: str | tzinfo | None = None,
        time_format: str | None = None,
        columns: Mapping[str, str | None] | None = None,
        topic: str | None = None,
        topics: str | Iterable[str] = (),
        payload_starts: str | None = None,
        line_format: str | None = None,
        on_truncated: str = "error",
        connection: str | None = None,
        skip_existing: bool = False,
        progress: ShowProgress = None,
    ) -> Operation[ImportReport]:
        """Adds a recording with its times. A failed import adds no rows.

        If the file is ambiguous, the error names the argument to pass.

        Args:
            format: `parquet`, `jsonl`, `json`, `csv`, `mqtt-recorder`, `mosquitto-json`, `mosquitto-hex`,
                `mosquitto-verbose`, `lines` or `line-protocol`. By default it is detected from the content.
            payload_encoding: `text`, `base64` or `hex`.
            tz: The zone of times that name none; `local` for the machine's.
            time_format: `s`, `ms`, `us`, `ns`, or a pattern such as `%d/%m/%Y %H:%M:%S`.
            columns: The file's names for our columns, as in `{"payload": "message"}`.
            topic: That of all messages, for a file that names none. A table with a time and a column for
                each value then gives a JSON message for each row.
            topics: For a line log: filters for all its topics, and by name each that has spaces.
            payload_starts: For a line log: the text with which every payload starts.
            line_format: A line log's layout, in the notation of `mosquitto_sub -F`, such as `%I %t %p`.
            on_truncated: `error`, `skip` or `keep`, for a message that its source cut short.
            connection: For rows that name none. By default the file's name.
            skip_existing: Leaves out a message if the stash has one of that time, topic and payload, so
                that an import is safe to repeat.
        """
        file = values.path("path", path)
        options = importing.file_options(file, locals())
        return (yield from self._import(_native.Input.file(file), options, Progress("importing", progress)))

    import_file_async = async_variant(import_file)

    def _import(
        self, rows: _native.Input, options: _native.ImportOptions, progress: Progress
    ) -> Operation[ImportReport]:
        report = yield from progress.track(
            lambda counter: self.store._core.import_into(self.name, rows, options, counter)
        )
        return ImportReport(*report)

    @blocking
    def delete(
        self, topic: Topic = None, *, all: bool = False, **selection: Unpack[ReadOptions]
    ) -> Operation[int]:
        """Deletes what `read` would return, and says how many. Needs a selection, or `all=True`."""
        selected = Reader(self, topic, **selection)._for_core()
        return int((yield self.store._core.delete(self.name, selected, values.flag("all", all))))

    delete_async = async_variant(delete)

    @blocking
    def index(self, *, progress: ShowProgress = None) -> Operation[None]:
        """Brings the index of values up to date now, as after a large import, and mends it if it is damaged.

        A process that records does so by itself, in the background. The index only saves time.
        """
        shown = Progress("indexing", progress)
        shown.total = (yield self.store._core.stash(self.name)).index_lag
        yield from shown.track(lambda counter: self.store._core.index(self.name, counter))

    index_async = async_variant(index)

    @blocking
    def archive(
        self,
        folder: values.PathLike,
        *,
        max_age: values.Duration | None = None,
        storage_options: archives.StorageOptions | None = None,
    ) -> Operation[int]:
        """Writes what is new as Parquet, partitioned by stash and date, and returns how many messages.

        It is safe to repeat and to kill. From then on, retention deletes only what the archive holds.

        Args:
            folder: A folder, or a bucket's URL such as `s3://bucket/plant`.
            max_age: Deletes this stash's older days from the archive.
            storage_options: The bucket's endpoint and login, in place of variables like `AWS_ACCESS_KEY_ID`.
        """
        age = None if max_age is None else values.microseconds("max_age", max_age)
        options = None if storage_options is None else archives.storage_options(storage_options)
        return int(
            (
                yield self.store._core.archive(
                    self.name, archives.location("folder", folder), options, age, None
                )
            )
        )

    archive_async = async_variant(archive)

    @blocking
    def forget_archive(self, folder: values.PathLike) -> Operation[None]:
        """Lets retention delete what `folder` does not hold. Archiving there again writes what it lacks."""
        local = values.local_path("folder", folder)
        is_bucket = archives.is_bucket(folder) and not local.exists()
        yield self.store._core.forget_archive(self.name, str(folder) if is_bucket else local)

    forget_archive_async = async_variant(forget_archive)

    @blocking
    def forget_forward(self, name: str) -> Operation[None]:
        """Forgets a stopped forward's position, and lets retention delete what it has not sent."""
        yield self.store._core.forget_forward(self.name, values.text("name", name))

    forget_forward_async = async_variant(forget_forward)

    def __eq__(self, other: object) -> bool:
        return isinstance(other, Stash) and (other.store, other.name) == (self.store, self.name)

    def __hash__(self) -> int:
        return hash((self.store, self.name))

    def __repr__(self) -> str:
        try:
            return f"<Stash {self.name!r}, {display.plural(len(self), 'message')}>"
        except (Closed, NotFound):
            return f"<Stash {self.name!r}, closed>"

    def _repr_html_(self) -> str | None:
        try:
            _, names, rows = self.read(newest_first=True, limit=5)[::-1]._preview()
            about = [
                display.plural(len(self), "message"),
                *(f"{name} {value}" for name, value in self.limits.items()),
            ]
            title = f"Stash {self.name}" + (f" ({self.description})" if self.description else "")
        except (Closed, NotFound):
            return None
        return display.html_table(f"{title}: {', '.join(about)}", names, rows)
