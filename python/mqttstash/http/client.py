"""Sends the core's calls to a server, each on a thread, so that they wait and cancel as local ones do."""

from __future__ import annotations

import contextlib
import http.client
import json
import socket
import ssl
import threading
import weakref
from collections.abc import Callable
from pathlib import Path
from typing import Any, Self
from urllib.parse import parse_qs, urlsplit

from mqttstash._base import runtime
from mqttstash.errors import Closed, ConnectError, Error, InvalidInput
from mqttstash.http import wire

# Longer than the server lets a query take.
_TIMEOUT_SECONDS = 90


def _close_all(connections: list[http.client.HTTPConnection]) -> None:
    while connections:
        connections.pop().close()


class HttpClient:
    def __init__(self, url: str, token: str | None, default_token: str | None, ca: Path | None) -> None:
        try:
            parts = urlsplit(url)
            self._host, self._port = parts.hostname or "", parts.port
        except ValueError:
            parts = urlsplit("")
        if parts.scheme not in ("http", "https") or not parts.hostname:
            raise InvalidInput("url must be like http://host:8318 or https://host:8318")
        self._prefix = parts.path.rstrip("/")
        self.url = f"{parts.scheme}://{parts.netloc.rpartition('@')[2]}{self._prefix}"
        token = (token or parse_qs(parts.query).get("token", [""])[0] or default_token or "").strip()
        if not (token.isascii() and token.isprintable() and token):
            raise InvalidInput("connect needs the server's token: pass token=, or set MQTTSTASH_TOKEN")
        self._headers = {"Authorization": f"Bearer {token}", "Content-Type": "application/json"}
        try:
            self._tls = ssl.create_default_context(cafile=ca) if parts.scheme == "https" else None
        except OSError as error:
            raise InvalidInput(f"ca must be a file of certificates, as PEM: {error}") from None
        self._idle: list[http.client.HTTPConnection] = []
        self.close = weakref.finalize(self, _close_all, self._idle)

    def call(self, stash: str | None, method: str, *args: object, **kwargs: object) -> Request:
        if not self.close.alive:
            raise Closed("the store is closed")
        call = {"version": runtime.VERSION, "stash": stash, "method": method, "args": args, "kwargs": kwargs}
        body = wire.write_call(call)
        return Request(lambda request: self._exchange(body, request))

    def _connection(self) -> http.client.HTTPConnection:
        with contextlib.suppress(IndexError):
            return self._idle.pop()
        if self._tls is None:
            return http.client.HTTPConnection(self._host, self._port, _TIMEOUT_SECONDS)
        return http.client.HTTPSConnection(
            self._host, self._port, timeout=_TIMEOUT_SECONDS, context=self._tls
        )

    def _exchange(self, body: bytes, request: Request) -> Any:
        connection = request.connection = self._connection()
        was_idle = connection.sock is not None
        try:
            connection.request("POST", self._prefix + wire.CALLS, body, self._headers)
            response = connection.getresponse()
            if response.status != 200:
                raise self._refusal(response)
            result = wire.read_result(response.read)
            response.read()
        except Error:
            connection.close()
            raise
        except (OSError, EOFError, ValueError, http.client.HTTPException) as error:
            connection.close()
            # The server may have closed it meanwhile, as at a restart. A read can be repeated.
            if was_idle and isinstance(error, ConnectionError | ssl.SSLEOFError) and not request.is_cancelled:
                return self._exchange(body, request)
            raise ConnectError(f"cannot read from {self.url}: {error}") from None
        request.connection = None
        self._idle.append(connection)
        if not self.close.alive:
            _close_all(self._idle)
        return result

    def _refusal(self, response: http.client.HTTPResponse) -> Exception:
        try:
            return wire.error_of(json.loads(response.read(1 << 16)))
        except (ValueError, LookupError, TypeError):
            return ConnectError(
                f"{self.url} answered with status {response.status}, and not as mqttstash does"
            )


class Request:
    """Stands in for the core's `Call`."""

    follows_own_publishes = False

    def __init__(self, exchange: Callable[[Request], Any]) -> None:
        self.connection: http.client.HTTPConnection | None = None
        self.is_cancelled = False
        self._convert: Callable[[Any], Any] = lambda result: result
        self._outcome: tuple[Any, Exception | None] = (None, None)
        self._done, self._token = threading.Event(), -1
        threading.Thread(target=self._run, args=(exchange,), name="mqttstash-connect", daemon=True).start()

    def _run(self, exchange: Callable[[Request], Any]) -> None:
        try:
            self._outcome = (exchange(self), None)
        except Exception as error:
            self._outcome = (None, error)
        self._done.set()
        if wake := runtime.wakers.get(self._token):
            wake()

    def then(self, convert: Callable[[Any], Any]) -> Self:
        self._convert = convert
        return self

    def wait(self, seconds: float, _: bool) -> bool:
        return self._done.wait(min(seconds, 1))

    def poll(self, token: int) -> bool:
        self._token = token
        return self._done.is_set()

    def cancel(self) -> None:
        """Hangs up, at which the server cancels the query."""
        self.is_cancelled = True
        if (connection := self.connection) and (link := connection.sock):
            with contextlib.suppress(OSError):
                socket.socket.shutdown(link, socket.SHUT_RDWR)

    def result(self) -> Any:
        result, error = self._outcome
        if error is not None:
            raise error
        return self._convert(result)
