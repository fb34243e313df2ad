"""Who may use the explorer's server."""

from __future__ import annotations

import hmac
import ipaddress
import os
import secrets
import socket
import tempfile
from pathlib import Path


def _user_secret() -> bytes:
    try:
        folder = Path(os.environ.get("XDG_STATE_HOME") or Path.home() / ".local" / "state") / "mqttstash"
        path = folder / "explorer-secret"
        if not path.exists():
            folder.mkdir(parents=True, exist_ok=True)
            # A temporary file is readable only by its owner.
            with tempfile.NamedTemporaryFile(dir=folder, delete=False) as file:
                file.write(secrets.token_bytes(32))
            os.replace(file.name, path)
        secret = path.read_bytes()
    except (OSError, RuntimeError):
        secret = b""
    # Without a home to keep one in, the token lasts for one run.
    return secret if len(secret) >= 32 else secrets.token_bytes(32)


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
