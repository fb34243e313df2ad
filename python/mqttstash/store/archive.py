"""Reading a folder or a bucket that `Stash.archive` has filled."""

from __future__ import annotations

import copy
from collections.abc import Iterable

from mqttstash import _native
from mqttstash._base import archives, display, values
from mqttstash._base.calls import Operation, async_variant, blocking, wait
from mqttstash.errors import NotFound
from mqttstash.explorer.subject import Subject
from mqttstash.read.messages import Messages
from mqttstash.store.source import Source


class Archive(Source):
    """Parquet files that recorders have written. It reads like a Stash, in time order.

    It holds all their stashes; `archive["name"]` narrows it to one.

    Args:
        folder: A folder, or a bucket's URL such as `s3://bucket/plant`.
        storage_options: The bucket's endpoint and login, in place of variables like `AWS_ACCESS_KEY_ID`.
    """

    _stash: str | None = None

    def __init__(
        self, folder: values.PathLike, *, storage_options: archives.StorageOptions | None = None
    ) -> None:
        self.folder, options = archives.location("folder", folder), archives.storage_options(storage_options)
        self._core: _native.Archive = wait(_native.Archive.open(self.folder, options))
        self._source, self._title = self._core.source(None), f"archive {str(self.folder)!r}"

    def stashes(self) -> list[str]:
        """The names of the stashes."""
        return list(wait(self._core.stashes()))

    def __getitem__(self, name: str) -> Archive:
        if name not in (known := self.stashes()):
            raise NotFound(
                f"no stash named {name!r}; this archive has {', '.join(map(repr, known)) or 'none'}"
            )
        return self._narrowed(name)

    def _narrowed(self, name: str) -> Archive:
        narrowed = copy.copy(self)
        narrowed._stash = name
        narrowed._source, narrowed._title = (
            self._core.source(name),
            f"stash {name!r} of archive {str(self.folder)!r}",
        )
        return narrowed

    @blocking
    def sql(self, query: str, params: Iterable[object] = ()) -> Operation[Messages]:
        """Runs one DuckDB query that reads the table `messages`. `?` takes a parameter."""
        return Messages(
            (yield self._core.sql(self._stash, values.text("query", query), values.parameters(params)))
        )

    sql_async = async_variant(sql)

    def _subject(self) -> Subject:
        folder = self.folder if isinstance(self.folder, str) else str(self.folder.absolute())
        return Subject(
            folder,
            lambda: {name: self._narrowed(name) for name in self.stashes()},
            lambda name: f"stash = ms.Archive({folder!r})[{name!r}]",
            self,
            self._stash,
        )

    def __repr__(self) -> str:
        return f"<Archive: {display.cell(self._title, 200)}>"
