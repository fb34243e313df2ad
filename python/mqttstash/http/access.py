"""Where the server listens, and who may use it."""

from __future__ import annotations

import hmac
import ipaddress
import os
import re
import secrets
import socket
import tempfile
from dataclasses import dataclass, field
from pathlib import Path
from typing import TYPE_CHECKING

from mqttstash._base.values import PathLike
from mqttstash.config.keys import from_environment
from mqttstash.errors import InvalidInput
from mqttstash.explorer import bundle

if TYPE_CHECKING:
    import ssl

_SECRET_OF_THIS_RUN = secrets.token_bytes(32)


@dataclass(frozen=True)
class Listening:
    host: str
    port: int | None
    """By default the first free one."""
    token: str | None = field(repr=False)
    """By default one is made."""
    tls: tuple[PathLike, PathLike] | None
    """A certificate and its key."""
    certificates_written: tuple[int, ...] = ()

    def check(self) -> None:
        try:
            bundle.require("aiohttp")
        except ImportError as error:
            raise InvalidInput(str(error)) from None
        self.tls_context()

    def tls_context(self) -> ssl.SSLContext | None:
        if self.tls is None:
            return None
        import ssl

        context = ssl.create_default_context(ssl.Purpose.CLIENT_AUTH)
        try:
            context.load_cert_chain(*self.tls, password="")
        except OSError as error:
            raise InvalidInput(
                f"{self.tls[0]} and {self.tls[1]} must be a certificate and its plain key, as PEM: {error}"
            ) from None
        return context


def checked_token(variable: str | None) -> str | None:
    token = None if variable is None else from_environment(variable, "a token")
    if token is not None and not re.fullmatch(r"[\w.~+/=-]{16,}", token, re.ASCII):
        raise InvalidInput(
            f"the token in {variable} must be 16 or more letters and digits, as from `openssl rand -hex 20`"
        )
    return token


def save_private(name: str, content: bytes) -> Path:
    """In the user's own folder for state."""
    _state_folder().mkdir(parents=True, exist_ok=True)
    # A temporary file is readable only by its owner.
    with tempfile.NamedTemporaryFile(dir=_state_folder(), delete=False) as file:
        file.write(content)
    return Path(file.name).replace(_state_folder() / name)


def _state_folder() -> Path:
    return Path(os.environ.get("XDG_STATE_HOME") or Path.home() / ".local" / "state") / "mqttstash"


def _user_secret() -> bytes:
    try:
        if not (path := _state_folder() / "explorer-secret").exists():
            save_private(path.name, secrets.token_bytes(32))
        secret = path.read_bytes()
    except (OSError, RuntimeError):
        secret = b""
    # Without a home to keep one in, the token lasts for one run.
    return secret if len(secret) >= 32 else _SECRET_OF_THIS_RUN


def token_for(*purpose: object) -> str:
    """The same for each run of one command by one user, so that an open page outlives a restart."""
    return hmac.new(_user_secret(), repr(purpose).encode(), "sha256").hexdigest()[:40]


def is_own_host(name: str | None, listening_on: str) -> bool:
    """Refuses other names, which a web site could have pointed at this machine."""
    try:
        return ipaddress.ip_address(name or "").is_loopback or not is_loopback(listening_on)
    except ValueError:
        own = [] if is_loopback(listening_on) else [listening_on, socket.gethostname()]
        return name in [host.lower() for host in ("localhost", *own)]


def is_loopback(host: str) -> bool:
    try:
        return ipaddress.ip_address(host).is_loopback
    except ValueError:
        return host == "localhost"
