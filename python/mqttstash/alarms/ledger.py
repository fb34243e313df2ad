"""What the store keeps of an alarm: its position, its episodes, and the events that a receiver still lacks.

Each is a note of its own, so that saving costs only what has changed.
"""

from __future__ import annotations

import hashlib
import json
import time
from collections.abc import Iterable, Mapping
from itertools import islice
from typing import Any, TypedDict

from mqttstash import _native
from mqttstash._base.calls import Operation
from mqttstash._base.protocols import StoreLike
from mqttstash.alarms.event import SavedEvent
from mqttstash.errors import NotFound
from mqttstash.read.messages import Messages, Overview

PREFIX = "alarm "
KEPT_EPISODES = 1000
"""Of those that have ended."""


class Head(TypedDict):
    stash: str
    began: int
    position: tuple[int, int]
    forgotten: int
    """The latest end of an episode that is no longer kept."""
    events: int
    """How many there have been. Each has its count as its number."""
    delivered: dict[str, int]
    """The last event that each receiver has had."""


def now() -> int:
    return time.time_ns() // 1000


def prefix_of(name: str) -> str:
    return f"{PREFIX}[{json.dumps(name)}, "


def _parsed(notes: Mapping[str, str]) -> Iterable[tuple[str, str, Any, Any]]:
    """Each note's alarm, kind, key within those, and content."""
    for key, value in notes.items():
        name, kind, within = json.loads(key.removeprefix(PREFIX))
        yield name, kind, within, json.loads(value)


class Ledger:
    """Its user holds a lock around each call."""

    def __init__(
        self, name: str, notes: Mapping[str, str], stash: str, last_seq: int, receivers: list[str]
    ) -> None:
        self._name = name
        kinds: dict[str, dict[Any, Any]] = {"head": {}, "episode": {}, "event": {}}
        for _, kind, key, content in _parsed(notes):
            kinds[kind][key] = content
        began = now()
        new = Head(stash=stash, began=began, position=(began, last_seq), forgotten=0, events=0, delivered={})
        self.head: Head = kinds["head"].get(0, new)
        checked, seq = self.head["position"]
        self.head["position"] = (checked, min(seq, last_seq) if self.head["stash"] == stash else last_seq)
        self.head["stash"], self.head["began"] = stash, min(self.head["began"], began)
        episodes: list[SavedEvent] = sorted(kinds["episode"].values(), key=lambda one: one["end"] or 0)
        self.open = {one["id"]: one for one in episodes if one["end"] is None}
        self._ended = {one["id"]: one for one in episodes if one["end"] is not None}
        self._events: dict[int, SavedEvent] = kinds["event"]
        self._trimmed = min(self._events, default=self.head["events"] + 1) - 1
        self.head["delivered"] = {key: self.head["delivered"].get(key, self._trimmed) for key in receivers}
        self._unsaved: dict[tuple[str, object], object] = {("head", 0): self.head}
        self._trim_events()

    def id_of(self, source: str, start: tuple[int, int]) -> str:
        return hashlib.sha256(json.dumps([self._name, source, start]).encode()).hexdigest()[:16]

    def add(self, event: SavedEvent) -> bool:
        """Returns whether it is news. A known open episode only has its values brought up to date."""
        key, end = event["id"], event["end"]
        if end is None and key in self.open:
            self.open[key] = event | {"late": self.open[key]["late"]}
            return False
        if end is None:
            self._ended.pop(key, None)
            self.open[key] = event
        elif started := self.open.pop(key, None):
            self._ended[key] = started | {"end": end, "ended_by": event["ended_by"]}
        else:
            return False
        self._unsaved["episode", key] = self.open.get(key) or self._ended[key]
        self.head["events"] += 1
        self._events[self.head["events"]] = self._unsaved["event", self.head["events"]] = event
        return True

    def has_told(self, key: str, end: int) -> bool:
        """Of both the start and the end."""
        return key not in self.open and (key in self._ended or end <= self.head["forgotten"])

    def move_to(self, position: tuple[int, int]) -> None:
        self.head["position"] = position
        for key in list(islice(self._ended, max(0, len(self._ended) - KEPT_EPISODES))):
            self.head["forgotten"] = max(self.head["forgotten"], min(self._ended.pop(key)["end"] or 0, now()))
            self._unsaved["episode", key] = None
        self._trim_events()

    def waiting(self, receiver: str) -> int:
        return self.head["events"] - self.head["delivered"][receiver]

    def next_for(self, receiver: str, most: int) -> list[SavedEvent]:
        first = self.head["delivered"][receiver] + 1
        return [self._events[number] for number in range(first, first + min(most, self.waiting(receiver)))]

    def note_delivered(self, receiver: str, count: int) -> None:
        self.head["delivered"][receiver] += count
        self.touch()
        self._trim_events()

    def _trim_events(self) -> None:
        needed_after = min(self.head["delivered"].values(), default=self.head["events"])
        for number in range(self._trimmed + 1, needed_after + 1):
            del self._events[number]
            self._unsaved["event", number] = None
        self._trimmed = needed_after

    def touch(self) -> None:
        """Has the position saved, though nothing else has changed."""
        self._unsaved["head", 0] = self.head

    def take_unsaved(self) -> dict[str, str]:
        """Notes to be saved together."""
        if self._unsaved:
            self.touch()
        unsaved, self._unsaved = self._unsaved, {}
        return {
            PREFIX + json.dumps([self._name, *key]): "" if content is None else json.dumps(content)
            for key, content in unsaved.items()
        }


def episodes(store: StoreLike, name: str | None, only_active: bool) -> Operation[Messages]:
    notes = yield store._core.notes(PREFIX if name is None else prefix_of(name))
    if name is not None and not notes:
        raise NotFound(f"no alarm named {name!r} has run on this store")
    rows = [
        {"name": alarm, "state": "ended" if one["end"] else "active", **one}
        | {"duration": (one["end"] or now()) - one["start"]}
        for alarm, kind, _, one in _parsed(notes)
        if kind == "episode" and not (only_active and one["end"])
    ]
    rows.sort(key=lambda row: (row["state"], -row["start"], row["name"], row["source"]))
    kinds = {"name": "text", "state": "text", "source": "text", "start": "time", "end": "time"}
    kinds |= {"duration": "duration", "ended_by": "text", "message": "text", "late": "flag", "id": "text"}
    return Overview(
        _native.Table.of_columns([(key, kind, [row[key] for row in rows]) for key, kind in kinds.items()])
    )


def forget(store: StoreLike, name: str) -> Operation[None]:
    if not (notes := (yield store._core.notes(prefix_of(name)))):
        raise NotFound(f"no alarm named {name!r} has run on this store")
    yield store._core.save_notes(dict.fromkeys(notes, ""))
