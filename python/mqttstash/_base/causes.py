"""Remembers which triggers caused a message, so that none fires for a consequence of its own."""

from __future__ import annotations

import contextlib
import math
import threading
import time
from collections import OrderedDict, deque
from collections.abc import Iterator
from contextvars import ContextVar
from dataclasses import dataclass

Chain = frozenset[object]

_ROUND_TRIP_SECONDS = 30
_MOST_REMEMBERED = 100_000


@dataclass
class _Append:
    chain: Chain
    start: float
    end: float = math.inf


_running: ContextVar[Chain] = ContextVar("running triggers", default=frozenset())
_published = OrderedDict[int, tuple[Chain, float]]()
_appends = deque[_Append](maxlen=1000)
_lock = threading.Lock()


@contextlib.contextmanager
def caused_by(chain: Chain) -> Iterator[None]:
    token = _running.set(chain)
    try:
        yield
    finally:
        _running.reset(token)


def note_publish(topic: str, payload: bytes) -> None:
    if chain := _running.get():
        with _lock:
            key, now = hash((topic, payload)), time.time()
            earlier, until = _published.pop(key, (chain, now))
            _published[key] = (chain | earlier if until > now else chain, now + _ROUND_TRIP_SECONDS)
            if len(_published) > _MOST_REMEMBERED:
                _published.popitem(last=False)


@contextlib.contextmanager
def noting_append() -> Iterator[None]:
    # Stored times are whole microseconds.
    append = _Append(_running.get(), time.time() - 1e-6)
    if append.chain:
        with _lock:
            _appends.append(append)
    try:
        yield
    finally:
        append.end = time.time()


def chain_of(topic: str, payload: bytes, stored_at: float, is_appended: bool) -> Chain:
    """The triggers that led to this message."""
    with _lock:
        if is_appended:
            return frozenset().union(
                *(each.chain for each in _appends if each.start <= stored_at <= each.end)
            )
        chain, until = _published.get(hash((topic, payload)), (frozenset(), 0.0))
        return chain if stored_at <= until else frozenset()
