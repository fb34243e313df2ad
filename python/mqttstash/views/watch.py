"""A live table in a notebook."""

from __future__ import annotations

import threading
from typing import Any

from mqttstash._base import display, runtime
from mqttstash._base.calls import wait
from mqttstash._base.protocols import StashLike
from mqttstash.errors import Error, InvalidInput
from mqttstash.read.message import Message
from mqttstash.read.messages import Messages, optional_module
from mqttstash.read.reader import Reader


class Watch:
    """The newest message of the most recently active topics, refreshed by a thread until `close`."""

    def __init__(self, stash: StashLike, reader: Reader, rows: int, every: float) -> None:
        if not display.in_notebook():
            raise InvalidInput("watch() draws in a notebook; in a terminal, use `mqttstash tail`")
        self._stash, self._reader, self._rows, self._every = stash, reader, rows, every
        self._key = (stash.store.path, stash.name, reader._selection)
        self._latest: list[Message] = []
        self._seen, self._stop = 0, threading.Event()
        # A cell that is run again replaces its table.
        for other in list(runtime.running):
            if isinstance(other, Watch) and other._key == self._key:
                other.close()
        self._refresh()
        self._handle = optional_module("IPython.display").display(
            self._render("live"), raw=True, display_id=True
        )
        self._thread = threading.Thread(
            target=self._refresh_until_stopped, name="mqttstash-watch", daemon=True
        )
        runtime.running.append(self)
        self._thread.start()

    def _refresh(self) -> bool:
        end = self._stash.last_seq
        if end == self._seen:
            return False
        changes: dict[str, Any] = {
            "through": end,
            "latest": True,
            "newest_first": True,
            "limit": self._rows,
            "expects_new_fields": True,
        }
        newest = Messages(wait(self._stash._source.read(self._reader._for_core(**changes))))
        self._latest = sorted(newest, key=lambda row: row.topic)
        self._seen = end
        return True

    def _render(self, state: str) -> dict[str, str]:
        title, names = f"{self._stash.name}: {state}, at seq {self._seen:,}", ["topic", "time", "payload"]
        rows = [[row._shown(name) for name in names] for row in self._latest]
        return {
            "text/html": display.html_table(title, names, rows),
            "text/plain": display.text_table(names, rows),
        }

    def _refresh_until_stopped(self) -> None:
        state = "stopped"
        try:
            while not self._stop.wait(self._every):
                if self._refresh():
                    self._handle.update(self._render("live"), raw=True)
        except Error as error:
            state = f"stopped ({error})"
        runtime.unregister(self)
        self._handle.update(self._render(state), raw=True)

    def close(self) -> None:
        """Stops refreshing. Closing the store does so too."""
        self._stop.set()
        self._thread.join()

    def _ipython_display_(self) -> None:
        """Shows nothing, because the constructor has displayed the table."""
