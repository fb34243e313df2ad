"""Brings one alarm's events to one receiver, in order and until it has them. Each has a thread of its own."""

from __future__ import annotations

import math
import threading
import time
from collections.abc import Callable

from mqttstash._base import runtime
from mqttstash.alarms.event import AlarmEvent
from mqttstash.alarms.ledger import Ledger
from mqttstash.alarms.receivers import Receiver
from mqttstash.errors import Error

_FIRST_RETRY_SECONDS, _LONGEST_RETRY_SECONDS = 0.5, 60
_SLOW_SECONDS = 30


class Delivery:
    """`changed` guards the ledger. `repeat` is in seconds."""

    def __init__(
        self,
        name: str,
        receiver: Receiver,
        ledger: Ledger,
        changed: threading.Condition,
        repeat: float | None,
        save: Callable[[], None],
    ) -> None:
        self._name, self.receiver, self._ledger, self._changed = name, receiver, ledger, changed
        self._repeat, self._save = repeat, save
        self.sent = self.failed = 0
        self._failure: str | None = None
        self._sending_since = self._remind_at = math.inf
        self._stopped = threading.Event()
        self.thread = threading.Thread(target=self._run, name="mqttstash-alarm", daemon=True)

    @property
    def waiting(self) -> int:
        return self._ledger.waiting(self.receiver.name)

    @property
    def trouble(self) -> str | None:
        is_slow = time.monotonic() - self._sending_since > _SLOW_SECONDS
        cause = self._failure or (f"it has not answered for {_SLOW_SECONDS} s" if is_slow else None)
        return cause and f"{self.receiver.name}: {cause}"

    def stop(self) -> None:
        self._stopped.set()
        with self._changed:
            self._changed.notify_all()

    def _run(self) -> None:
        retry = _FIRST_RETRY_SECONDS
        while events := self._gather():
            if self._send(events):
                retry = _FIRST_RETRY_SECONDS
                self._stopped.wait(self.receiver.pace.pause)
            else:
                self._stopped.wait(retry)
                retry = min(2 * retry, _LONGEST_RETRY_SECONDS)

    def _gather(self) -> list[AlarmEvent]:
        """Empty once it is stopped."""
        pace, ledger = self.receiver.pace, self._ledger
        with self._changed:
            while not self._stopped.is_set():
                if not ledger.open or self._repeat is None:
                    self._remind_at = math.inf
                elif self._remind_at == math.inf:
                    self._remind_at = time.monotonic() + self._repeat
                if self.waiting:
                    break
                if time.monotonic() >= self._remind_at:
                    return [AlarmEvent._of(self._name, one, reminder=True) for one in ledger.open.values()]
                self._changed.wait(min(self._remind_at - time.monotonic(), 3600))
            deadline, seen = time.monotonic() + pace.longest, 0
            while seen < self.waiting and time.monotonic() < deadline and not self._stopped.is_set():
                seen = self.waiting
                self._changed.wait_for(self._stopped.is_set, pace.quiet)
            waiting = [] if self._stopped.is_set() else ledger.next_for(self.receiver.name, pace.most)
        return [AlarmEvent._of(self._name, one) for one in waiting]

    def _send(self, events: list[AlarmEvent]) -> bool:
        self._sending_since = time.monotonic()
        try:
            self.receiver.send(events)
        # Also a `sys.exit()`, which would end only this thread.
        except BaseException as error:
            cause = str(error) if isinstance(error, Error) else f"{type(error).__name__}: {error}"
            if cause != self._failure:
                runtime.log.warning(
                    "the alarm %r tries again to reach %s: %s", self._name, self.receiver.name, cause
                )
            self._failure, self.failed = cause, self.failed + 1
            return False
        finally:
            self._sending_since = math.inf
        self._failure, self.sent = None, self.sent + len(events)
        if events[0].reminder:
            self._remind_at = math.inf
        else:
            with self._changed:
                self._ledger.note_delivered(self.receiver.name, len(events))
            self._save()
        return True
