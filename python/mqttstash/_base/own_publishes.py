"""Lets a read see what this process has published at QoS 0, for which no acknowledgement comes."""

from __future__ import annotations

import contextlib
import weakref
from collections.abc import Generator

from mqttstash import _native
from mqttstash._base import runtime
from mqttstash.errors import Error

unflushed: weakref.WeakKeyDictionary[runtime.Closable, _native.Client] = weakref.WeakKeyDictionary()
"""The Clients whose QoS 0 messages may still be on their way into a store of this process."""


def flush_own_publishes() -> Generator[_native.Call, object, None]:
    """Waits until those messages are stored. `calls` does so before each call that the core marks for it."""
    for client in list(runtime.running):
        if core := unflushed.pop(client, None):
            with contextlib.suppress(Error):
                yield core.flush()
