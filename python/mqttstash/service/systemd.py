"""Tells systemd how the service stands, as `Type=notify` expects."""

from __future__ import annotations

import os
import socket
import sys

from mqttstash._base.runtime import log


def notify(state: str) -> None:
    if sys.platform == "linux" and (address := os.environ.get("NOTIFY_SOCKET")):
        try:
            with socket.socket(socket.AF_UNIX, socket.SOCK_DGRAM) as channel:
                channel.sendto(state.encode(), "\0" + address[1:] if address.startswith("@") else address)
        except OSError as error:
            log.warning("cannot notify systemd: %s", error)
