"""The `mqtt_broker` of `--mqtt-url`."""

from __future__ import annotations

from typing import NoReturn
from unittest import SkipTest
from urllib.parse import urlsplit

from mqttstash.record.client import Client
from mqttstash.record.rule import Rule
from mqttstash.store.stash import Stash


class ExternalBroker:
    """A broker outside this process. A client with a clean session stashes its traffic under `prefix`."""

    def __init__(self, url: str, stash: Stash, prefix: str) -> None:
        self.url = url
        self._client = Client(
            url, store=stash.store, rules=[Rule(f"{prefix}#", stash=stash)], persistent=False
        )
        address = urlsplit(self._client.url)
        self.host, self.port = address.hostname, address.port
        # What earlier tests left retained is not this test's traffic.
        stash.delete(all=True)

    def _skip(self, *arguments: object) -> NoReturn:
        raise SkipTest("the broker of --mqtt-url cannot be made to fail")

    client_ids = drop_client = go_away = come_back = _skip
    client_ids_async = drop_client_async = go_away_async = come_back_async = _skip

    def flush(self) -> None:
        self._client.flush()

    def close(self) -> None:
        self._client.close()

    def __repr__(self) -> str:
        return f"<ExternalBroker {self._client.url}>"
