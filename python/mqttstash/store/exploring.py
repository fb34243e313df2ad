"""Stores and archives as subjects of the explorer."""

from __future__ import annotations

from typing import TYPE_CHECKING

from mqttstash.explorer.subject import Subject

if TYPE_CHECKING:
    from mqttstash.store.archive import Archive
    from mqttstash.store.store import Store


def store_subject(store: Store, stash: str | None) -> Subject:
    path = store.path and str(store.path.absolute())

    def opening(name: str) -> str:
        if path is None:
            return f"stash = store[{name!r}]  # of the store in memory that you explore"
        return f"stash = ms.Store({path!r}, read_only=True)[{name!r}]"

    return Subject(path or "a store in memory", lambda: {one.name: one for one in store}, opening, stash)


def archive_subject(archive: Archive, stash: str | None) -> Subject:
    folder = str(archive.folder.absolute())
    return Subject(
        folder,
        lambda: {name: archive[name] for name in archive.stashes()},
        lambda name: f"stash = ms.Archive({folder!r})[{name!r}]",
        stash,
    )
