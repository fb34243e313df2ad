"""The Rust core in this process: its binding to DuckDB, its log lines and wake-ups, forks, and the exit."""

from __future__ import annotations

import atexit
import importlib.util
import logging
import math
import os
import threading
import weakref
from collections.abc import Callable
from typing import Protocol

from mqttstash import _native
from mqttstash.errors import Error

VERSION = _native.VERSION

log = logging.getLogger("mqttstash")


class Closable(Protocol):
    def close(self) -> None: ...


running: list[Closable] = []
"""Clients, brokers and background work. This list keeps each alive until it is closed."""

stores: weakref.WeakSet[Closable] = weakref.WeakSet()

wakers: dict[int, Callable[[], None]] = {}
"""What wakes each pending asyncio call, by its token."""

_dispatcher: threading.Thread | None = None
_dispatcher_lock = threading.Lock()
_exiting = threading.Event()


def unregister(closable: Closable) -> None:
    """Removes a closed object from `running`."""
    with _dispatcher_lock:
        running[:] = [other for other in running if other is not closable]


def start_dispatcher() -> None:
    """Starts the one thread that brings log lines and wake-ups from Rust into Python."""
    global _dispatcher
    with _dispatcher_lock:
        if _dispatcher is None and not _exiting.is_set():
            _dispatcher = threading.Thread(target=_dispatch, name="mqttstash", daemon=True)
            _dispatcher.start()


def _dispatch() -> None:
    last = False
    while not last:
        last = _exiting.is_set()
        call = _native.next_notifications()
        if call.wait(0 if last else math.inf, False):
            lines, woken = call.result()
            for token in woken:
                wakers.get(token, _nothing)()
            for level, line in lines:
                log.log(level, "%s", line)


def _nothing() -> None:
    pass


def _close_all() -> None:
    for closable in [*reversed(running), *stores]:
        try:
            closable.close()
        except Error as error:
            log.error("%s", error)
    _exiting.set()
    if _dispatcher is not None:
        _native.wake_dispatcher()
        _dispatcher.join(5)


def _reset_after_fork() -> None:
    global _dispatcher, _dispatcher_lock
    _native.note_fork()
    _dispatcher, _dispatcher_lock = None, threading.Lock()
    running.clear()
    stores.clear()
    wakers.clear()


def _bind_duckdb() -> None:
    spec = importlib.util.find_spec("_duckdb")
    try:
        if spec is None or spec.origin is None:
            raise Error("its library was not found")
        _native.bind_duckdb(spec.origin)
    except Error as error:
        from importlib.metadata import distributions

        version = next((found.version for found in distributions(name="duckdb")), "(not installed)")
        raise ImportError(f"mqttstash cannot use duckdb {version}: {error}; reinstall mqttstash") from None


_bind_duckdb()
atexit.register(_close_all)
if hasattr(os, "register_at_fork"):
    os.register_at_fork(after_in_child=_reset_after_fork)
