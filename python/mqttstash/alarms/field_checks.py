"""Warns of a field that an alarm's topics have not sent. It may only be rare, so the alarm runs on."""

from __future__ import annotations

import threading
from time import monotonic
from typing import NamedTuple

from mqttstash import _native
from mqttstash._base import runtime
from mqttstash._base.calls import wait
from mqttstash._base.protocols import StashLike
from mqttstash.errors import Error, NotFound

_FIRST_PAUSE_SECONDS = 10


class _Check(NamedTuple):
    due: float
    pause: float
    name: str
    rule: _native.AlarmRule


class FieldChecks:
    """For the alarms on one stash. They take turns on a thread of their own, so as to delay no alarm."""

    def __init__(self, stash: StashLike) -> None:
        self._store, self._stash = stash.store._core, stash.name
        self._checks: dict[int, _Check] = {}
        self._changed = threading.Condition()

    def add(self, number: int, name: str, rule: _native.AlarmRule) -> None:
        with self._changed:
            self._checks[number] = _Check(monotonic(), _FIRST_PAUSE_SECONDS, name, rule)
            self._changed.notify()

    def remove(self, number: int) -> None:
        with self._changed:
            self._checks.pop(number, None)
            self._changed.notify()

    def run_until(self, stopped: threading.Event) -> None:
        while True:
            with self._changed:
                if stopped.is_set():
                    return
                number = min(self._checks, key=lambda one: self._checks[one].due, default=None)
                if number is None or (check := self._checks[number]).due > monotonic():
                    self._changed.wait(None if number is None else check.due - monotonic())
                    continue
            is_settled = self._settle(check)
            with self._changed:
                if self._checks.pop(number, None) and not is_settled:
                    self._checks[number] = check._replace(
                        due=monotonic() + check.pause, pause=2 * check.pause
                    )

    def _settle(self, check: _Check) -> bool:
        """False while the topics have no message, or the stash cannot be read."""
        try:
            return bool(wait(check.rule.check_fields(self._store, self._stash)))
        except NotFound as error:
            runtime.log.warning("the alarm %r waits for a field: %s", check.name, error)
            return True
        except Error:
            return False
