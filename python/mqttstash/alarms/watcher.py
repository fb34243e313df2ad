"""The threads that all alarms on one stash share: to take their news, to save, and to check their fields."""

from __future__ import annotations

import itertools
import threading
from typing import Any, Protocol

from mqttstash import _native
from mqttstash._base import runtime
from mqttstash._base.calls import wait
from mqttstash._base.protocols import StashLike
from mqttstash.alarms.field_checks import FieldChecks
from mqttstash.alarms.ledger import Ledger
from mqttstash.errors import Closed, Error

_RETRY_SECONDS = 1
_SAVE_STEP_SECONDS = 0.02


class Watching(Protocol):
    """A running `Alarm`."""

    name: str

    def _take(self, changes: list[Any], position: tuple[int, int], trouble: str | None) -> None: ...
    def _take_unsaved(self) -> dict[str, str]: ...


class Watcher:
    def __init__(self, stash: StashLike) -> None:
        self._store, self._core = stash.store._core, _native.Alarms(stash.store._core, stash.name)
        self._alarms: dict[int, Watching] = {}
        self._numbers = itertools.count()
        self._unsaved: dict[str, str] = {}
        self._saving, self._is_wanted, self._stopped = threading.Lock(), threading.Event(), threading.Event()
        self._troubles: dict[str, str] = {}
        self._field_checks = FieldChecks(stash)
        for work in (self._watch, self._keep_saving, lambda: self._field_checks.run_until(self._stopped)):
            threading.Thread(target=work, name="mqttstash-alarms", daemon=True).start()

    @property
    def trouble(self) -> str | None:
        return next(iter(self._troubles.copy().values()), None)

    def add(self, alarm: Watching, rule: _native.AlarmRule, ledger: Ledger) -> int:
        self._alarms[number := next(self._numbers)] = alarm
        still_open = [(one["source"], (one["start"], one["rank"])) for one in ledger.open.values()]
        self._core.add(number, rule, ledger.head["began"], ledger.head["position"], still_open)
        if rule.fields():
            self._field_checks.add(number, alarm.name, rule)
        return number

    def remove(self, number: int) -> bool:
        """Returns whether it was the last, which ends the threads."""
        self._core.remove(number)
        del self._alarms[number]
        if not self._alarms:
            self._stopped.set()
            self._is_wanted.set()
            self._core.stop()
        self._field_checks.remove(number)
        return not self._alarms

    def _watch(self) -> None:
        while not self._stopped.is_set():
            try:
                reports = wait(self._core.next()) or []
            except Error as error:
                self._note("watch", error)
                continue
            self._troubles.pop("watch", None)
            for number, *report in reports:
                if alarm := self._alarms.get(number):
                    alarm._take(*report)
            self.save_soon()

    def _note(self, work: str, error: Error) -> None:
        if isinstance(error, Closed):
            self._stopped.set()
        elif work not in self._troubles:
            runtime.log.error("alarms cannot %s: %s", work, error)
        self._troubles[work] = f"it cannot {work}: {error}"
        self._stopped.wait(_RETRY_SECONDS)

    def save_soon(self) -> None:
        self._is_wanted.set()

    def save(self) -> None:
        with self._saving:
            for alarm in self._alarms.copy().values():
                self._unsaved |= alarm._take_unsaved()
            if self._unsaved:
                wait(self._store.save_notes(self._unsaved))
                self._unsaved = {}

    def _keep_saving(self) -> None:
        while self._is_wanted.wait() and not self._stopped.is_set():
            self._is_wanted.clear()
            try:
                self.save()
                self._troubles.pop("save", None)
            except Error as error:
                self._note("save", error)
                self.save_soon()
            self._stopped.wait(_SAVE_STEP_SECONDS)


_watchers: dict[StashLike, Watcher] = {}
_lock = threading.Lock()


def join(stash: StashLike, alarm: Watching, rule: _native.AlarmRule, ledger: Ledger) -> tuple[Watcher, int]:
    with _lock:
        watcher = _watchers.get(stash) or _watchers.setdefault(stash, Watcher(stash))
        return watcher, watcher.add(alarm, rule, ledger)


def leave(stash: StashLike, number: int) -> None:
    with _lock:
        if _watchers[stash].remove(number):
            del _watchers[stash]
