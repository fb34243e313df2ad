"""The `mqtt_broker` that runs in the test's process."""

from __future__ import annotations

import socket
from collections.abc import Callable

from mqttstash import _native
from mqttstash._base import values
from mqttstash._base.calls import Operation, async_variant, bind_arguments, blocking
from mqttstash.errors import InvalidInput, NotFound
from mqttstash.record.broker import Broker
from mqttstash.record.rule import Rule
from mqttstash.store.stash import Stash


class LocalBroker(Broker):
    """A Broker that stashes everything, and can fail on request."""

    def __init__(self, stash: Stash) -> None:
        self._reserved_port: socket.socket | None = None
        super().__init__(store=stash.store, rules=[Rule("#", stash=stash)])

    @blocking
    def client_ids(self) -> Operation[list[str]]:
        """The ids of the connected clients."""
        return sorted((yield self._core.drop_client(None)))

    client_ids_async = async_variant(client_ids)

    @blocking
    def drop_client(self, client_id: str) -> Operation[None]:
        """Cuts one client's connection, as a failing network would. Its will fires, and it may reconnect."""
        connected = yield self._core.drop_client(values.text("client_id", client_id))
        if client_id not in connected:
            raise NotFound(
                f"{client_id!r} is not connected; these are: {values.short_repr(sorted(connected))}"
            )

    drop_client_async = async_variant(drop_client)

    @blocking
    def go_away(self) -> Operation[None]:
        """Stops as if it had crashed: connections end, no will fires, and new ones are refused."""
        yield from self._close()
        # Bound but not listening, so that no other program gets the port meanwhile.
        self._reserved_port = socket.socket()
        self._reserved_port.setsockopt(socket.SOL_SOCKET, socket.SO_REUSEADDR, 1)
        self._reserved_port.bind((self.host, self.port))

    go_away_async = async_variant(go_away)

    @blocking
    def come_back(self) -> Operation[None]:
        """Listens on the same port again, without the sessions and retained messages that it had."""
        if self._reserved_port is None:
            raise InvalidInput("the broker has not gone away")
        self._release_port()
        yield from self._start(bind_arguments(Broker, self.port, store=self.store, rules=self.rules))

    come_back_async = async_variant(come_back)

    def _release_port(self) -> None:
        if self._reserved_port is not None:
            self._reserved_port.close()
        self._reserved_port = None

    def _close(self, closing: Callable[[], _native.Call] | None = None) -> Operation[None]:
        self._release_port()
        yield from super()._close(closing)
