"""Serves `/metrics` for Prometheus, and `/health`. They show names and counts, and never a payload."""

from __future__ import annotations

import socket
import threading
from collections.abc import Callable, Iterable, Iterator
from datetime import datetime
from typing import Any
from wsgiref.simple_server import WSGIRequestHandler

from prometheus_client import CollectorRegistry, ProcessCollector, make_wsgi_app
from prometheus_client.core import CounterMetricFamily, GaugeMetricFamily, Metric
from prometheus_client.exposition import ThreadingWSGIServer
from prometheus_client.registry import Collector

from mqttstash._base.runtime import log
from mqttstash.errors import InvalidInput
from mqttstash.service.status import Status

_COUNTERS = {
    "connection": {
        "received": "Messages received",
        "published": "Messages published",
        "stashed": "Messages made durable",
        "unmatched": "Messages that no rule stashes",
        "denied": "Messages denied and not stashed",
        "duplicates": "Messages that were already stored",
        "dropped": "Messages over a limit, or unreadable",
        "undelivered": "Messages that the embedded broker could not pass on to a subscriber",
        "broker_dropped": "Messages that the broker says it dropped, for any of its clients",
        "reconnects": "Connections after the first",
    },
    "forward": {
        "forwarded": "Messages that the target acknowledged",
        "refused": "Messages passed over for a fault of their own, such as their size",
        "expired": "Messages whose expiry had passed before they could be sent",
        "skipped": "Messages that had come from the target",
        "resent": "Messages sent again after a cut or a refusal",
    },
    "trigger": {"fired": "Firings", "failed": "Failures", "suppressed": "Firings left out to end a loop"},
    "alarm": {
        "started": "Episodes that began",
        "ended": "Episodes that ended",
        "sent": "Events delivered, counted for each receiver",
        "failed": "Attempts to deliver that failed",
    },
}
_GAUGES = {
    "connection": {
        "up": "Whether it records all that its rules ask for",
        "pending": "Messages that wait for the next commit",
        "last_message_timestamp_seconds": "When the last message came",
    },
    "stash": {
        "last_seq": "The last seq",
        "not_archived": "Messages that an archive lacks",
        "not_indexed": "Messages that the index of values lacks",
    },
    "forward": {"up": "Whether it can send", "behind": "Messages after its position"},
    "trigger": {"up": "Whether it is watching"},
    "alarm": {
        "up": "Whether it can watch, save and deliver",
        "active": "Episodes that are open",
        "waiting": "Events that the slowest receiver lacks",
    },
}


def _value(part: Status, key: str) -> float | None:
    if key == "up":
        return float(part["trouble"] is None) if "trouble" in part else None
    if key == "last_message_timestamp_seconds":
        return datetime.fromisoformat(part["last_message"]).timestamp() if part["last_message"] else None
    return part.get(key)


class _StatusCollector(Collector):
    def __init__(self, status: Callable[[], Status]) -> None:
        self._status = status

    def collect(self) -> Iterator[Metric]:
        status = self._status()
        yield GaugeMetricFamily("mqttstash_healthy", "Whether all is well", int(status["healthy"]))
        for group, about in (("journal", "In the journal and not yet in DuckDB"), ("disk", "Of the store")):
            for key, value in status.get(group, {}).items():
                yield GaugeMetricFamily(f"mqttstash_{group}_{key}", about, value)
        for family, table in ((CounterMetricFamily, _COUNTERS), (GaugeMetricFamily, _GAUGES)):
            for kind, abouts in table.items():
                for key, about in abouts.items():
                    labels = [kind, "stash"] if kind == "forward" else [kind]
                    metric = family(f"mqttstash_{kind}_{key}", about, labels=labels)
                    for part in status["stashes" if kind == "stash" else f"{kind}s"]:
                        if (value := _value(part, key)) is not None:
                            metric.add_metric([part["name"], *(part[label] for label in labels[1:])], value)
                    yield metric


class _Handler(WSGIRequestHandler):
    timeout = 10

    def log_message(self, format: str, *args: Any) -> None:
        pass


class MetricsServer(ThreadingWSGIServer):
    def __init__(self, address: tuple[str, int], status: Callable[[], Status]) -> None:
        self.address, self._status = address, status
        self.address_family = socket.AF_INET6 if ":" in address[0] else socket.AF_INET
        try:
            super().__init__(address, _Handler)
        except OSError as error:
            raise InvalidInput(f"cannot serve metrics on {address[0]}:{address[1]}: {error}") from None
        registry = CollectorRegistry()
        registry.register(_StatusCollector(status))
        ProcessCollector(registry=registry)
        self._metrics = make_wsgi_app(registry)
        self.set_app(self._respond)
        threading.Thread(
            target=self.serve_forever, args=(0.1,), name="mqttstash-metrics", daemon=True
        ).start()
        host = f"[{address[0]}]" if ":" in address[0] else address[0]
        log.info("metrics at http://%s:%d/metrics", host, self.server_port)

    def _respond(self, environ: dict[str, Any], start_response: Any) -> Iterable[bytes]:
        if environ["PATH_INFO"] == "/metrics":
            body: Iterable[bytes] = self._metrics(environ, start_response)
            return body
        code, lines = "404 Not Found", ["There are /metrics and /health."]
        if environ["PATH_INFO"] == "/health":
            problems = self._status()["problems"]
            code, lines = ("503 Service Unavailable", problems) if problems else ("200 OK", ["healthy"])
        start_response(
            code, [("Content-Type", "text/plain; charset=utf-8"), ("X-Content-Type-Options", "nosniff")]
        )
        return [f"{line}\n".encode() for line in lines]

    def handle_error(self, request: Any, client_address: Any) -> None:
        """A client that hangs up or says nothing is no news."""

    def close(self) -> None:
        self.shutdown()
        self.server_close()
