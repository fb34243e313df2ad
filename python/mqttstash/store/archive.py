"""Reading a folder that `Stash.archive` has filled."""

from __future__ import annotations

import copy
from collections.abc import Iterable

from mqttstash import _native
from mqttstash._base import display, values
from mqttstash._base.calls import Operation, async_variant, blocking, wait
from mqttstash.errors import NotFound
from mqttstash.explorer.subject import Subject
from mqttstash.read.messages import Messages
from mqttstash.store.source import Source


class Archive(Source):
    """A folder of Parquet that recorders have filled. It reads like a Stash, in time order.

    It holds all stashes of the folder; `archive["name"]` narrows it to one.
    """

    _stash: str | None = None

    def __init__(self, folder: values.PathLike) -> None:
        self.folder = values.path("folder", folder)
        self._core: _native.Archive = wait(_native.Archive.open(self.folder))
        self._source, self._title = self._core.source(None), f"archive {str(self.folder)!r}"

    def stashes(self) -> list[str]:
        """The names of the stashes."""
        return self._core.stashes()

    def __getitem__(self, name: str) -> Archive:
        if name not in self.stashes():
            raise NotFound(
                f"no stash named {name!r}; this archive has {', '.join(map(repr, self.stashes())) or 'none'}"
            )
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
        folder = str(self.folder.absolute())
        return Subject(
            folder,
            lambda: {name: self[name] for name in self.stashes()},
            lambda name: f"stash = ms.Archive({folder!r})[{name!r}]",
            self,
            self._stash,
        )

    def __repr__(self) -> str:
        return f"<Archive: {display.cell(self._title, 200)}>"
