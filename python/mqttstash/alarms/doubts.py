"""Holds back the start of a silence until it is clear that the silence is not ours.

A link that has stalled looks like a connection until its keep-alive runs out. The gap that is then noted
explains the silences, and the core takes them back.
"""

from __future__ import annotations

import threading
from collections.abc import Callable

from mqttstash._base import runtime
from mqttstash._base.calls import wait
from mqttstash._base.protocols import StoreLike
from mqttstash.alarms.event import SavedEvent
from mqttstash.errors import Closed
from mqttstash.record.client import Client

# For the core to learn of a gap, and to read anew.
_SETTLE_SECONDS = 2


class Doubts:
    """`changed` guards it. `announce` is called with that held."""

    def __init__(
        self, store: StoreLike, changed: threading.Condition, announce: Callable[[list[SavedEvent]], None]
    ) -> None:
        self._store, self._changed, self._announce = store, changed, announce
        self.events: dict[str, SavedEvent] = {}
        self._is_checking = False

    def add(self, event: SavedEvent) -> None:
        self.events[event["id"]] = event
        if not self._is_checking:
            self._is_checking = True
            threading.Thread(target=self._check, name="mqttstash-alarm", daemon=True).start()

    def _check(self) -> None:
        while True:
            with self._changed:
                if not (doubted := list(self.events)):
                    self._is_checking = False
                    return
            is_sure = self._are_brokers_answering()
            with self._changed:
                if is_sure:
                    self._announce([self.events.pop(key) for key in doubted if key in self.events])
                else:
                    self._changed.wait_for(lambda: not self.events, _SETTLE_SECONDS)

    def _are_brokers_answering(self) -> bool:
        clients = [
            one for one in list(runtime.running) if isinstance(one, Client) and one.store is self._store
        ]
        try:
            return all(wait(client._core.is_answering()) for client in clients if client.connected)
        except Closed:
            return False
