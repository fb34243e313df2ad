"""A broker in this process."""

from __future__ import annotations

from collections.abc import Iterable, Mapping
from typing import Any, Self

from mqttstash import _native
from mqttstash._base import display, runtime, values
from mqttstash._base.calls import Operation, async_variant, bind_arguments, blocking, run, run_async
from mqttstash._base.protocols import StoreLike
from mqttstash.errors import InvalidInput, Timeout
from mqttstash.record.connection import Connection
from mqttstash.record.rule import Rule, core_rules


class Broker(Connection):
    """An MQTT 5 and 3.1.1 broker. Its rules see each publisher's address, and `deny` stops delivery.

    A QoS 1 or 2 publisher gets its acknowledgement only once its stashed row is durable.

    Args:
        port: By default a free one; see `port` and `url`.
        host: Listening beyond loopback needs `users`, or `allow_anonymous=True`.
        name: The `connection` column. By default `host:port`.
        users: Usernames and their passwords.
        allow_anonymous: Admits clients without a username. By default, if there are no `users`.
        retain: False refuses retained messages.
        max_packet_size: In bytes. A larger packet ends its connection.
        max_publish_rate: Messages a second, per client. The excess is refused and counted.
    """

    _core: _native.Broker

    def __init__(
        self,
        port: int = 0,
        *,
        host: str = "127.0.0.1",
        store: StoreLike | None = None,
        rules: Rule | Iterable[Rule] = (),
        name: str | None = None,
        users: Mapping[str, str] | None = None,
        allow_anonymous: bool | None = None,
        max_qos: int = 2,
        retain: bool = True,
        max_packet_size: int | str = "65MiB",
        max_publish_rate: float | None = None,
    ) -> None:
        run(self._start(locals()))

    @classmethod
    async def start_async(cls, port: int = 0, **options: Any) -> Self:
        """The constructor, without blocking the event loop."""
        broker = cls.__new__(cls)
        await run_async(broker._start(bind_arguments(Broker, port, **options)))
        return broker

    @staticmethod
    def _check(port: int = 0, **options: Any) -> None:
        """Checks the constructor's arguments without listening."""
        _options(bind_arguments(Broker, port, **options))

    def _start(self, arguments: Mapping[str, Any]) -> Operation[None]:
        store, options = (
            self._set_store_and_rules(arguments["store"], arguments["rules"]),
            _options(arguments),
        )
        # In a notebook, a second Broker on one port is a cell that was run again.
        for other in list(runtime.running) if display.in_notebook() else []:
            if isinstance(other, Broker) and other.port == arguments["port"]:
                yield from other._close()
        self._core = yield _native.Broker.start(store=store, rules=core_rules(self.rules), **options)
        runtime.running.append(self)

    @property
    def port(self) -> int:
        return self._core.port

    @property
    def host(self) -> str:
        """The address at which a client on this machine reaches it."""
        return self.url.removeprefix("mqtt://").rpartition(":")[0].strip("[]")

    def _running_state(self) -> str:
        return "listening"

    def _serves(self, url: str) -> bool:
        return url in (self.url, f"mqtt://localhost:{self.port}")

    @blocking
    def wait_for_subscription(
        self, topic: str | Iterable[str] | None = None, timeout: values.Duration | None = 10
    ) -> Operation[None]:
        """Returns once some client would receive a message on `topic`, on one of several, or on any."""
        topics, seconds = (
            None if topic is None else values.texts("topic", topic),
            values.seconds("timeout", timeout),
        )
        if not (yield self._core.subscribed(topics, seconds)):
            what = "anything" if topic is None else values.short_repr(topic)
            raise Timeout(f"nobody subscribed to {what} within {seconds:g} s")

    wait_for_subscription_async = async_variant(wait_for_subscription)


def _options(arguments: Mapping[str, Any]) -> dict[str, Any]:
    users, anonymous, rate = arguments["users"], arguments["allow_anonymous"], arguments["max_publish_rate"]
    if users is not None and not isinstance(users, Mapping):
        raise InvalidInput("users must be a dict of usernames and passwords")
    return {
        "host": values.text("host", arguments["host"]),
        "port": values.integer("port", arguments["port"], 0, 65_535),
        "name": values.optional_text("name", arguments["name"]),
        "users": None
        if users is None
        else {
            values.text("a username", name): values.secret("a password", password)
            for name, password in users.items()
        },
        "allow_anonymous": None if anonymous is None else values.flag("allow_anonymous", anonymous),
        "max_qos": values.qos(arguments["max_qos"], "max_qos"),
        "retain": values.flag("retain", arguments["retain"]),
        "max_packet_size": values.integer(
            "max_packet_size", values.size("max_packet_size", arguments["max_packet_size"]), 64, 2**28
        ),
        "max_publish_rate": None if rate is None else values.positive("max_publish_rate", rate),
    }
