"""A Store on another machine. The usual classes check the arguments, and only the core's calls travel."""

from __future__ import annotations

import functools
import os
from collections.abc import Callable
from types import SimpleNamespace
from typing import TYPE_CHECKING, NoReturn, cast

from mqttstash import _native
from mqttstash._base import runtime, values
from mqttstash._base.calls import wait
from mqttstash.errors import StoreError
from mqttstash.http import wire
from mqttstash.store.store import Store

if TYPE_CHECKING:
    from mqttstash.http.client import HttpClient, Request


def _refuse(*_: object, **__: object) -> NoReturn:
    raise StoreError("a store from connect() only reads what is there: it cannot write, follow or run SQL")


class _RemoteSource:
    """Stands in for the core's `Source`."""

    def __init__(self, client: HttpClient, stash: str) -> None:
        self._call = functools.partial(client.call, stash)

    def __getattr__(self, method: str) -> Callable[..., Request]:
        return functools.partial(self._call, method) if method in wire.OF_SOURCES else _refuse

    def arrival_counts(self, *arguments: object) -> Request:
        """JSON has made text of the buckets' numbers."""
        return self._call("arrival_counts", *arguments).then(
            lambda found: ({int(bucket): count for bucket, count in found[0].items()}, found[1])
        )

    def pin(self, selection: _native.Selection) -> Request:
        return self._call("read", selection).then(_native.MessageSet)


class _RemoteCore:
    """Stands in for the core's `Store`."""

    path = None

    def __init__(self, client: HttpClient) -> None:
        self._client = client

    def __getattr__(self, method: str) -> Callable[..., Request]:
        return functools.partial(self._client.call, None, method) if method in wire.OF_STORES else _refuse

    def source(self, name: str) -> _RemoteSource:
        return _RemoteSource(self._client, name)

    def stash(self, name: str) -> Request:
        return self._client.call(None, "stash", name).then(lambda info: SimpleNamespace(**info or {}))

    def define_stash(self, name: str, settings: dict[str, object]) -> Request:
        return self.stash(name) if all(one in (None, "Unchanged") for one in settings.values()) else _refuse()

    def close(self) -> _native.Call:
        self._client.close()
        return _native.sleep(0)


class RemoteStore(Store):
    def __init__(self, client: HttpClient) -> None:
        runtime.start_dispatcher()
        self.read_only, self._pathless = True, f"at {client.url}"
        self._core = cast("_native.Store", _RemoteCore(client))
        runtime.stores.add(self)


def connect(url: str, token: str | None = None, *, ca: values.PathLike | None = None) -> Store:
    """A read-only Store with what a recorder or `mqttstash explore` serves at `url`.

    It has the same reading calls and errors as a local one, but no `sql`, `follow` or `wait_for`.

    Args:
        token: By default that in the URL's `?token=`, or in the variable `MQTTSTASH_TOKEN`.
        ca: For `https://`, trusts this authority instead of the system's.
    """
    from mqttstash.http.client import HttpClient

    given = None if token is None else values.secret("token", token)
    authority = None if ca is None else values.path("ca", ca)
    store = RemoteStore(
        HttpClient(values.secret("url", url), given, os.environ.get("MQTTSTASH_TOKEN"), authority)
    )
    wait(store._core.stash_names())
    return store
