"""A connection to a broker."""

from __future__ import annotations

from collections.abc import Callable, Iterable, Mapping
from datetime import timedelta
from typing import Any, Self, Unpack

from mqttstash import _native
from mqttstash._base import runtime, values
from mqttstash._base.calls import Operation, async_variant, bind_arguments, blocking, run, run_async
from mqttstash._base.own_publishes import unflushed
from mqttstash._base.protocols import StoreLike
from mqttstash.errors import InvalidInput
from mqttstash.read.message import Message
from mqttstash.read.messages import Messages
from mqttstash.record.broker import Broker
from mqttstash.record.client_settings import Granted, Tls, Will
from mqttstash.record.connection import Connection
from mqttstash.record.payloads import Payload, Properties, outgoing
from mqttstash.record.rule import Rule, core_rules


class Client(Connection):
    """Connects and subscribes, or raises with the cause. After that it reconnects for as long as it takes.

    Args:
        url: `mqtt://`, `mqtts://`, `ws://`, `wss://`, or `host[:port]`.
        store: Where the rules stash.
        rules: The client subscribes to the topic filter of each rule that stashes.
        name: The `connection` column. By default `host:port`.
        client_id: By default stable for a persistent session, and random otherwise.
        tls: `Tls(...)`, or True for the system's authorities. Either turns TLS on.
        protocol: `"5"` or `"3.1.1"`. By default 5, and 3.1.1 if the broker does not speak 5.
        qos: The highest QoS to receive at.
        persistent: Whether the broker keeps messages while this client is offline. By default it does
            if the rules stash into a file.
        session_expiry: How long the broker keeps a persistent session, on MQTT 5.
        share: A shared subscription's group, to split a feed between recorders.
        keep_alive: In seconds. A broker that is silent for 1.5 times as long counts as gone.
        timeout: For connecting, subscribing and each publish.
        will: `Will(topic, payload, qos, retain)`, for the broker to publish if the connection breaks.
        wait: False returns at once, and connects when it can.
    """

    _core: _native.Client
    _watches_drops = False

    def __init__(
        self,
        url: str,
        *,
        store: StoreLike | None = None,
        rules: Rule | Iterable[Rule] = (),
        name: str | None = None,
        client_id: str | None = None,
        username: str | None = None,
        password: str | None = None,
        tls: Tls | bool | None = None,
        protocol: str | None = None,
        qos: int = 2,
        persistent: bool | None = None,
        session_expiry: values.Duration = "1d",
        share: str | None = None,
        keep_alive: int = 30,
        timeout: values.Duration = 10,
        will: Will | None = None,
        wait: bool = True,
    ) -> None:
        run(self._connect(locals()))

    @classmethod
    async def connect_async(cls, url: str, **options: Any) -> Self:
        """The constructor, without blocking the event loop."""
        return await run_async(cls._create(url, **options))

    @classmethod
    def _create(cls, url: str, **options: Any) -> Operation[Self]:
        client = cls.__new__(cls)
        yield from client._connect(bind_arguments(Client, url, **options))
        return client

    @classmethod
    def _check(cls, url: str, **options: Any) -> Operation[str]:
        """Checks the constructor's arguments without connecting, and returns the connection's name."""
        client = cls.__new__(cls)
        yield from client._prepare(bind_arguments(Client, url, **options))
        return client.name

    def _prepare(self, arguments: Mapping[str, Any]) -> Operation[None]:
        store = self._set_store_and_rules(arguments["store"], arguments["rules"])
        self._timeout, self._share = values.seconds("timeout", arguments["timeout"]), arguments["share"]
        self._requested_id, self._may_persist = arguments["client_id"], arguments["persistent"] is not False
        self._core = yield _native.Client.prepare(
            store=store,
            rules=core_rules(self.rules),
            will=_will(arguments["will"]),
            watches_drops=self._watches_drops,
            **_options(arguments),
        )

    def _connect(self, arguments: Mapping[str, Any]) -> Operation[None]:
        wait = values.flag("wait", arguments["wait"])
        yield from self._prepare(arguments)
        yield from self._close_others(self._replaces)
        try:
            yield self._core.connect(wait)
        except BaseException:
            # Dropping the core disconnects it.
            del self._core
            raise
        self._is_local = any(
            isinstance(other, Broker) and other.store and other._serves(self.url) for other in runtime.running
        )
        runtime.running.append(self)

    def _close_others(self, is_replaced: Callable[[Client], bool]) -> Operation[None]:
        """Closes the Clients on this store that this one replaces, as when a notebook's cell is run twice."""
        for other in list(runtime.running):
            if (
                isinstance(other, Client)
                and other is not self
                and self._shares_store(other)
                and is_replaced(other)
            ):
                runtime.log.warning(
                    "%s: a new Client replaces the one that was recording into this store", self.name
                )
                yield from other._close()

    def _shares_store(self, other: Client) -> bool:
        return (
            self.store is not None
            and other.store is not None
            and (self.store.path or self.store) == (other.store.path or other.store)
        )

    def _replaces(self, other: Client) -> bool:
        """Whether the two would share a session or store each message twice."""
        if self._core.session_key or other._core.session_key:
            return self._core.session_key == other._core.session_key
        stashing = {(rule.topic, rule.stash) for rule in self.rules if rule.stash}
        doubled = any((rule.topic, rule.stash) in stashing for rule in other.rules)
        return doubled and self.name == other.name and not self._share

    def _holds_session_we_need(self, other: Client) -> bool:
        is_same = (self.name, self._requested_id) == (other.name, other._requested_id)
        return is_same and bool(other._core.session_key) and self._may_persist

    def _before_rules_change(self, rules: tuple[Rule, ...]) -> Operation[None]:
        if any(rule.stash and rule.enabled for rule in rules):
            yield from self._close_others(self._holds_session_we_need)

    @property
    def client_id(self) -> str:
        return self._core.client_id

    @property
    def protocol(self) -> str:
        """`"5"` or `"3.1.1"`."""
        return self._core.protocol

    @property
    def connected(self) -> bool:
        return self._core.connected

    @property
    def granted(self) -> Granted | None:
        """What the broker agreed to on the last connection. None before the first."""
        if (granted := self._core.granted) is None:
            return None
        qos, expiry = granted
        return Granted(self.protocol, qos, None if expiry is None else timedelta(seconds=expiry))

    def _running_state(self) -> str:
        return "connected" if self.connected else "connecting" if self.granted is None else "reconnecting"

    def _summary(self) -> str:
        state = self._state()
        return f"{state} with {self.granted}" if state == "connected" else state

    def _start_publish(self, message: _native.Message, wait_for_reconnect: bool) -> _native.Call:
        # Without MQTT 5's No Local option, a message that we publish is stored when the broker sends it back.
        may_echo = self.store is not None and (self._share is not None or self.protocol != "5")
        if message.qos == 0 and (self._is_local or may_echo):
            unflushed[self] = self._core
        return self._core.publish(message, wait_for_reconnect, self._timeout)

    @blocking
    def publish(
        self,
        topic: str,
        payload: Payload = b"",
        qos: int = 0,
        retain: bool = False,
        **properties: Unpack[Properties],
    ) -> Operation[None]:
        """Publishes text or bytes as they are, and a mapping, list or number as JSON.

        Above QoS 0 it returns when the broker has answered. It waits through a reconnect, up to the client's
        timeout. A message that raised is never sent later; `error.maybe_delivered` says if it was sent.
        """
        yield self._start_publish(outgoing(topic, payload, qos, retain, properties), wait_for_reconnect=True)

    publish_async = async_variant(publish)

    @blocking
    def request(
        self,
        topic: str,
        payload: Payload = b"",
        *,
        timeout: values.Duration | None = 10,
        reply_to: str | None = None,
        qos: int = 1,
        **properties: Unpack[Properties],
    ) -> Operation[Message]:
        """Publishes, and returns the reply or raises Timeout.

        On MQTT 5 the request carries a response topic and correlation data. `reply_to` names the topic on
        which the reply comes, which 3.1.1 needs. A message that was already retained there is no reply.
        """
        response_topic = values.optional_text("response_topic", properties.pop("response_topic", None))
        reply_topic = response_topic if reply_to is None else values.text("reply_to", reply_to)
        message, seconds = (
            outgoing(topic, payload, qos, False, properties),
            values.seconds("timeout", timeout),
        )
        reply = yield self._core.request(message, reply_topic, seconds)
        return Messages(reply)[0]

    request_async = async_variant(request)

    def _disconnect(self, end_session: bool) -> Operation[None]:
        ending = values.flag("end_session", end_session)
        return self._close(lambda: self._core.close(ending))

    def close(self, end_session: bool = False) -> None:
        """Flushes and disconnects. With `end_session`, the broker stops keeping messages for us."""
        run(self._disconnect(end_session))

    async def close_async(self, end_session: bool = False) -> None:
        """Flushes and disconnects. With `end_session`, the broker stops keeping messages for us."""
        await run_async(self._disconnect(end_session))


def _will(will: object) -> _native.Message | None:
    if will is None:
        return None
    try:
        return outgoing(
            *(Will(**will) if isinstance(will, Mapping) else Will(*will) if isinstance(will, tuple) else ())
        )
    except TypeError:
        raise InvalidInput(
            f"will must be Will(topic, payload, qos, retain), not {values.short_repr(will)}"
        ) from None


def _options(arguments: Mapping[str, Any]) -> dict[str, Any]:
    tls, protocol, persistent = arguments["tls"], arguments["protocol"], arguments["persistent"]
    if not isinstance(tls, Tls | bool | None):
        raise InvalidInput(f"tls must be Tls(...), True or None, not {values.short_repr(tls)}")
    return {
        "url": values.secret("url", arguments["url"]),
        "password": None
        if arguments["password"] is None
        else values.secret("password", arguments["password"]),
        "tls": tls._for_core() if isinstance(tls, Tls) else Tls()._for_core() if tls else None,
        "protocol": None if protocol is None else values.choice("protocol", str(protocol), ["5", "3.1.1"]),
        "qos": values.qos(arguments["qos"]),
        "persistent": None if persistent is None else values.flag("persistent", persistent),
        "session_expiry": values.seconds("session_expiry", arguments["session_expiry"]),
        "keep_alive": values.integer("keep_alive", arguments["keep_alive"], 1, 65_535),
        "timeout": values.seconds("timeout", arguments["timeout"]),
        **{
            name: values.optional_text(name, arguments[name])
            for name in ("name", "client_id", "username", "share")
        },
    }
