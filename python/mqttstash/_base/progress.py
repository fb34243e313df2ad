"""A progress line for long work, in a terminal or a notebook."""

from __future__ import annotations

import sys
import time
from collections.abc import Callable
from typing import Any, TypeAlias

from mqttstash import _native
from mqttstash._base.calls import PROGRESS_INTERVAL, CallWithProgress, Operation
from mqttstash._base.display import in_notebook
from mqttstash.errors import InvalidInput

ShowProgress: TypeAlias = bool | Callable[[int, int | None], object] | None


class Progress:
    """Reports progress as `show` says: True, False, or a function of (done, total).

    With None, a terminal or notebook shows a line once the work has taken a second.
    """

    def __init__(self, verb: str, show: ShowProgress) -> None:
        if show is not None and not isinstance(show, bool) and not callable(show):
            raise InvalidInput("progress must be True, False, None or a function of (done, total)")
        self._out = sys.stdout if in_notebook() else sys.stderr
        interactive = in_notebook() or (self._out is not None and self._out.isatty())
        self._verb, self._show = verb, interactive if show is None else show
        self._due = time.monotonic() + (1 if show is None else 0)
        self._drawn = False
        self.total: int | None = None

    @property
    def wanted(self) -> bool:
        return self._show is not False

    @property
    def is_due(self) -> bool:
        return self.wanted and time.monotonic() >= self._due

    def update(self, done: int) -> None:
        if self.is_due:
            self._due = time.monotonic() + PROGRESS_INTERVAL / 2
            self._draw(done)

    def finish(self, done: int) -> None:
        if self._drawn or self.is_due or callable(self._show):
            self._draw(done)
        if self._drawn:
            print(file=self._out, flush=True)

    def _draw(self, done: int) -> None:
        if callable(self._show):
            self._show(done, self.total)
        elif self._show:
            line = f"{done:,} messages"
            if self.total:
                filled = min(24, 24 * done // self.total)
                line = f"[{'#' * filled:-<24}] {done:,} of {self.total:,} messages"
            print(f"\r{self._verb} {line}", end="", file=self._out, flush=True)
            self._drawn = True

    def track(self, start: Callable[[_native.Counter], _native.Call]) -> Operation[Any]:
        """Runs a call that counts its own progress."""
        counter = _native.Counter()
        try:
            return (yield CallWithProgress(start(counter), lambda: self.update(counter.value)))
        finally:
            self.finish(counter.value)
