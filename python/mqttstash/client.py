"""A connection to a broker."""

from __future__ import annotations

from collections.abc import Iterable, Mapping
from dataclasses import dataclass
from typing import TYPE_CHECKING, Any, Self, TypeAlias, TypedDict, Unpack

from mqttstash import _engine, _native, _values
from mqttstash._calls import Op, arguments, blocking, run, run_async, twin
from mqttstash.broker import Broker
from mqttstash.connection import Connection
from mqttstash.errors import InvalidInput
from mqttstash.rule import Rule, rules_json

if TYPE_CHECKING:
    from mqttstash.store import Store

Bytes: TypeAlias = bytes | bytearray | memoryview
Pairs: TypeAlias = Mapping[str, str] | Iterable[tuple[str, str]]


@dataclass(frozen=True, kw_only=True)
class Tls:
    """TLS settings, as paths of PEM files.

    Args:
        ca: Trust this authority instead of the system's.
        cert: A client certificate.
        key: Its private key, unless the certificate's file holds it.
        verify: False believes any server, which lets anyone on the way listen in.
    """

    ca: _values.PathLike | None = None
    cert: _values.PathLike | None = None
    key: _values.PathLike | None = None
    verify: bool = True

    def _described(self) -> dict[str, object]:
        paths = {
            name: getattr(self, name) for name in ("ca", "cert", "key") if getattr(self, name) is not None
        }
        return {"verify": _values.flag("verify", self.verify)} | {
            name: str(_values.path(name, path)) for name, path in paths.items()
        }


class Properties(TypedDict, total=False):
    """The MQTT 5 properties of a message."""

    content_type: str | None
    response_topic: str | None
    correlation_data: Bytes | str | None
    message_expiry: int | None
    payload_is_utf8: bool | None
    user_properties: Pairs | None


def as_bytes(name: str, value: object) -> bytes:
    if isinstance(value, bytes | bytearray | memoryview):
        return bytes(value)
    if not isinstance(value, str):
        raise InvalidInput(f"{name} must be text or bytes, not {_values.shown(value)}")
    return _values.text(name, value).encode()


def checked_property(name: str, value: Any) -> Any:
    """An MQTT 5 property as the core takes it."""
    if name == "correlation_data":
        if len(data := as_bytes(name, value)) > 65_535:
            raise InvalidInput("correlation_data is longer than 65,535 bytes")
        return data
    if name == "message_expiry":
        return _values.integer(name, value, 0, 2**32 - 1)
    if name == "payload_is_utf8":
        return _values.flag(name, value)
    if name == "user_properties":
        pairs = list(
            value.items() if isinstance(value, Mapping) else value if isinstance(value, Iterable) else [value]
        )
        if not all(isinstance(pair, tuple | list) and len(pair) == 2 for pair in pairs):
            raise InvalidInput(
                f"user_properties must be a dict or a list of pairs, not {_values.shown(value)}"
            )
        value = [[_values.text("a user property", text) for text in pair] for pair in pairs]
    elif name in Properties.__annotations__:
        value = _values.text(name, value)
    else:
        raise InvalidInput(f"{name} is no MQTT 5 property; there are {', '.join(Properties.__annotations__)}")
    _native.check("properties", _values.to_json({name: value}))
    return value


class Client(Connection):
    """Connects and subscribes, or raises with the cause. After that it reconnects for as long as it takes.

    Args:
        url: `mqtt://`, `mqtts://`, `ws://`, `wss://`, or `host[:port]`.
        store: Where the rules stash.
        rules: It subscribes to what their stashing rules cover.
        name: The `connection` column. By default `host:port`.
        client_id: By default stable for a persistent session, and random otherwise.
        tls: `Tls(...)`, or True for the system's authorities. Either turns TLS on.
        protocol: `"5"` or `"3.1.1"`. By default 5, then 3.1.1 if the broker refuses it.
        qos: The highest QoS to receive at.
        persistent: Whether the broker keeps messages while we are away. By default it does
            if the rules stash into a file.
        session_expiry: For how long it does, on MQTT 5.
        share: A shared subscription's group, to split a feed between recorders.
        keep_alive: In seconds. A broker that is silent for 1.5 times as long counts as gone.
        timeout: For connecting, subscribing and each publish.
    """

    _core: _native.Client

    def __init__(
        self,
        url: str,
        *,
        store: Store | None = None,
        rules: Rule | Iterable[Rule] = (),
        name: str | None = None,
        client_id: str | None = None,
        username: str | None = None,
        password: str | None = None,
        tls: Tls | bool | None = None,
        protocol: str | None = None,
        qos: int = 2,
        persistent: bool | None = None,
        session_expiry: _values.Duration = "1d",
        share: str | None = None,
        keep_alive: int = 30,
        timeout: _values.Duration = 10,
    ) -> None:
        run(self._connect(locals()))

    @classmethod
    async def connect_async(cls, url: str, **options: Any) -> Self:
        """The constructor, without blocking the event loop."""
        return await run_async(cls._connected(url, **options))

    @classmethod
    def _connected(cls, url: str, **options: Any) -> Op[Self]:
        client = cls.__new__(cls)
        yield from client._connect(arguments(Client, url, **options))
        return client

    def _connect(self, given: Mapping[str, Any]) -> Op[None]:
        store = self._take_store(given["store"], given["rules"])
        self._timeout, self._share = _values.seconds("timeout", given["timeout"]), given["share"]
        self._core = yield _native.Client.prepare(_options(given), rules_json(self.rules), store)
        for other in list(_engine.running):
            if isinstance(other, Client) and self._replaces(other):
                _engine.log.warning(
                    "%s: a new Client replaces the one that was recording into this store", self.name
                )
                yield from other._close()
        try:
            yield self._core.connect()
        except BaseException:
            # Dropping the core disconnects it.
            del self._core
            raise
        self._is_local = any(
            isinstance(other, Broker) and other.store and other._serves(self.url) for other in _engine.running
        )
        _engine.running.append(self)

    def _replaces(self, other: Client) -> bool:
        """Whether the two would share a session or double the rows, as when a cell is run twice."""
        if (
            self.store is None
            or other.store is None
            or (self.store.path or self.store) != (other.store.path or other.store)
        ):
            return False
        ours, theirs = self._described(), other._described()
        if ours["session"] or theirs["session"]:
            return bool(ours["session"] == theirs["session"])
        stashing = {(rule.topic, rule.stash) for rule in self.rules if rule.stash}
        doubled = any((rule.topic, rule.stash) in stashing for rule in other.rules)
        return doubled and ours["name"] == theirs["name"] and not self._share

    @property
    def client_id(self) -> str:
        return str(self._described()["client_id"])

    @property
    def protocol(self) -> str:
        """`"5"` or `"3.1.1"`."""
        return str(self._described()["protocol"])

    @property
    def connected(self) -> bool:
        return bool(self._described()["connected"])

    def _publishing(
        self, message: tuple[str, bytes, int, bool], properties: dict[str, Any], patient: bool
    ) -> _native.Call:
        correlation_data = properties.pop("correlation_data", None)
        described = (
            (_values.to_json(properties), correlation_data)
            if properties or correlation_data is not None
            else None
        )
        self._unsettled |= self._is_local and message[2] == 0
        return self._core.publish(message, described, patient, self._timeout)

    @blocking
    def publish(
        self,
        topic: str,
        payload: str | Bytes = b"",
        qos: int = 0,
        retain: bool = False,
        **properties: Unpack[Properties],
    ) -> Op[None]:
        """Publishes one message. Above QoS 0 it returns when the broker has answered.

        It waits through a reconnect, up to the client's timeout. A message that raised is never sent
        later; `error.maybe_delivered` says whether it had already left.
        """
        message = (
            _values.text("topic", topic),
            as_bytes("payload", payload),
            _values.qos(qos),
            _values.flag("retain", retain),
        )
        checked = {
            name: checked_property(name, value) for name, value in properties.items() if value is not None
        }
        yield self._publishing(message, checked, patient=True)

    publish_async = twin(publish)

    def _leave(self, end_session: bool) -> Op[None]:
        ending = _values.flag("end_session", end_session)
        return self._close(lambda: self._core.close(ending))

    def close(self, end_session: bool = False) -> None:
        """Flushes and disconnects. With `end_session`, the broker stops keeping messages for us."""
        run(self._leave(end_session))

    async def close_async(self, end_session: bool = False) -> None:
        """Flushes and disconnects. With `end_session`, the broker stops keeping messages for us."""
        await run_async(self._leave(end_session))


def _options(given: Mapping[str, Any]) -> str:
    tls, protocol, persistent = given["tls"], given["protocol"], given["persistent"]
    if not isinstance(tls, Tls | bool | None):
        raise InvalidInput(f"tls must be Tls(...), True or None, not {_values.shown(tls)}")
    return _values.to_json(
        {
            "url": _values.secret("url", given["url"]),
            "password": None if given["password"] is None else _values.secret("password", given["password"]),
            "tls": tls._described() if isinstance(tls, Tls) else {} if tls else None,
            "protocol": None if protocol is None else _values.word("protocol", str(protocol), ["5", "3.1.1"]),
            "qos": _values.qos(given["qos"]),
            "persistent": None if persistent is None else _values.flag("persistent", persistent),
            "session_expiry": _values.duration("session_expiry", given["session_expiry"]),
            "keep_alive": _values.integer("keep_alive", given["keep_alive"], 1, 65_535),
            "timeout": _values.seconds("timeout", given["timeout"]),
            **{
                name: _values.optional_text(name, given[name])
                for name in ("name", "client_id", "username", "share")
            },
        }
    )
