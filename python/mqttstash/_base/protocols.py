"""What the lower layers need from the classes in `mqttstash.store`, which they may not import."""

from __future__ import annotations

from pathlib import Path
from typing import Protocol

from mqttstash import _native


class StoreLike(Protocol):
    """A `Store`."""

    _core: _native.Store

    @property
    def path(self) -> Path | None: ...


class SourceLike(Protocol):
    """A `Stash` or an `Archive`."""

    _source: _native.Source
    _title: str

    @property
    def _store(self) -> StoreLike | None: ...


class StashLike(SourceLike, Protocol):
    """A `Stash`."""

    name: str

    @property
    def store(self) -> StoreLike: ...

    @property
    def last_seq(self) -> int: ...
