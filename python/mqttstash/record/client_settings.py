"""A Client's TLS settings and will, and what the broker granted it."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import dataclass, field
from datetime import timedelta
from typing import NamedTuple

from mqttstash import _native
from mqttstash._base import values
from mqttstash.record.payloads import Payload


@dataclass(frozen=True, kw_only=True)
class Tls:
    """TLS settings, as paths of PEM files.

    Args:
        ca: Trust this authority, or this self-signed certificate, instead of the system's authorities.
        cert: A client certificate.
        key: Its private key, unless the certificate's file holds it.
        key_password: Opens an encrypted key.
        alpn: A protocol name to offer, or several. AWS IoT on port 443 needs `"x-amzn-mqtt-ca"`.
        verify: False accepts any server certificate, so anyone on the network path can read the traffic.
    """

    ca: values.PathLike | None = None
    cert: values.PathLike | None = None
    key: values.PathLike | None = None
    key_password: str | None = field(default=None, repr=False)
    alpn: str | Sequence[str] | None = None
    verify: bool = True

    def _for_core(self) -> _native.Tls:
        return _native.Tls(
            ca=None if self.ca is None else values.path("ca", self.ca),
            cert=None if self.cert is None else values.path("cert", self.cert),
            key=None if self.key is None else values.path("key", self.key),
            key_password=None
            if self.key_password is None
            else values.secret("key_password", self.key_password),
            alpn=[] if self.alpn is None else values.texts("alpn", self.alpn),
            verify=values.flag("verify", self.verify),
        )


class Will(NamedTuple):
    """What the broker publishes for a Client whose connection ends without `close`."""

    topic: str
    payload: Payload = b""
    qos: int = 0
    retain: bool = False


@dataclass(frozen=True)
class Granted:
    """What the broker has agreed to, which may be less than was asked for."""

    protocol: str
    """`"5"` or `"3.1.1"`."""
    qos: int | None
    """The lowest QoS of the subscriptions. None without any."""
    session_expiry: timedelta | None
    """Zero for a clean session. None for a persistent one on 3.1.1, which does not say."""

    def __str__(self) -> str:
        qos = "" if self.qos is None else f", QoS {self.qos}"
        expiry = (
            f", session kept for {self.session_expiry}".removesuffix(", 0:00:00")
            if self.session_expiry
            else ""
        )
        return f"MQTT {self.protocol}{qos}{expiry}"
