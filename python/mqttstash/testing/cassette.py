"""A test's traffic, kept in a JSON Lines file beside it."""

from __future__ import annotations

import base64
import contextlib
import difflib
import json
import os
import time
from collections.abc import Callable, Iterable
from pathlib import Path
from typing import Any, TypeAlias

from mqttstash import _native
from mqttstash._base import values
from mqttstash._base.calls import Operation, async_variant, blocking, operation_of
from mqttstash.errors import Closed, InvalidInput, MissingFile
from mqttstash.read.messages import Messages
from mqttstash.record.broker import Broker
from mqttstash.record.payloads import Properties
from mqttstash.store.stash import Stash
from mqttstash.store.store import Store
from mqttstash.testing.external import ExternalBroker

__tracebackhide__ = True

Line: TypeAlias = dict[str, Any]
Redact: TypeAlias = Callable[[Line], Line | None]

# Ports, client ids and clock times would differ in every recording.
_KEPT = ("topic", "payload", "qos", "retain", *Properties.__annotations__)
_QUIET_WHILE_RECORDING = 0.5


class Cassette:
    """The `mqtt_cassette` fixture. Topics are kept without the test's prefix."""

    def __init__(
        self,
        path: Path,
        mode: str,
        broker: Broker | ExternalBroker,
        stash: Stash,
        *,
        prefix: str,
        redact: Redact,
        may_play: bool,
        timeout: float,
    ) -> None:
        self.path = path
        self.recording = mode == "rewrite" or (mode == "once" and not path.exists())
        """Whether this run's traffic becomes the cassette, if the test passes."""
        self._broker, self._stash, self._prefix = broker, stash, prefix
        self._redact, self._may_play, self._timeout = redact, may_play, timeout

    def _recorded(self, topic: str | Iterable[str] | None) -> list[Line]:
        if not self.path.exists():
            raise MissingFile(f"there is no cassette {self.path}; record it with --mqtt-record=once")
        lines = []
        for number, text in enumerate(self.path.read_bytes().splitlines(), 1):
            try:
                lines += _filter_by_topic(topic, [json.loads(text)], self._prefix) if text.strip() else []
            except (ValueError, KeyError, TypeError) as error:
                raise InvalidInput(f"{self.path}, line {number}, is not a message: {error}") from None
        return lines

    def _lines(self, traffic: Messages) -> list[Line]:
        lines, times = [], traffic["time"]
        for text, moment in zip(traffic._table.text("jsonl", False).splitlines(), times, strict=True):
            line = {
                name: value
                for name, value in json.loads(text).items()
                if name.removesuffix("_base64") in _KEPT
            }
            line |= {
                name: line[name].removeprefix(self._prefix)
                for name in ("topic", "response_topic")
                if name in line
            }
            if (redacted := self._redact(line)) is not None:
                lines.append(redacted | {"offset": round((moment - times[0]).total_seconds(), 3)})
        return lines

    @blocking
    def play(
        self,
        topic: str | Iterable[str] | None = None,
        *,
        speed: float | None = None,
        timeout: values.Duration | None = None,
    ) -> Operation[int]:
        """Publishes the recorded messages, by default as fast as possible, and returns their number.

        It first waits until the code under test has subscribed: with `topic`, to every topic that is
        played, and without, to one of them. While a first recording is made, it plays nothing.
        """
        if self.recording and not (self.path.exists() and self._may_play):
            return 0
        if not self._may_play:
            raise InvalidInput(
                "a cassette plays into the broker of --mqtt-url only with --mqtt-play-external"
            )
        if not (lines := self._recorded(topic)):
            raise InvalidInput(
                f"{self.path} has no message{'' if topic is None else f' on {topic!r}'} to play"
            )
        for line in lines:
            line |= {name: self._prefix + line[name] for name in ("topic", "response_topic") if name in line}
            line["time"] = f"{line.pop('offset', 0):.3f}"
        if isinstance(self._broker, Broker):
            topics = sorted({line["topic"] for line in lines})
            for awaited in [topics] if topic is None else topics:
                yield from operation_of(self._broker.wait_for_subscription)(
                    awaited, self._timeout if timeout is None else timeout
                )
        with Store() as store:
            stash, text = store.stash("cassette"), "\n".join(map(json.dumps, lines)).encode()
            options = _native.ImportOptions(connection="cassette", time_format="s")
            yield store._core.import_into(
                stash.name, _native.Input.json_lines(text), options, _native.Counter()
            )
            report = yield from operation_of(stash.replay)(
                self._broker.url, speed=speed, retain=True, progress=False
            )
        if not report.ok:
            raise AssertionError(f"The cassette was not delivered. {report!r}")
        return report.sent

    play_async = async_variant(play)

    @blocking
    def assert_matches(
        self,
        topic: str | Iterable[str] | None = None,
        *,
        ignore: str | Iterable[str] = (),
        flags: bool = True,
        quiet: values.Duration = 0.2,
        timeout: values.Duration | None = None,
    ) -> Operation[None]:
        """Waits for as many messages on `topic` as were recorded, and compares those of each topic.

        While recording it compares nothing, and waits for the traffic to fall quiet instead.

        Args:
            ignore: Fields such as `"meta.id"`. Payloads that decode are compared by value, without them.
            flags: Whether QoS and the retain flag must be the same, too.
            quiet: For how long after the last expected message no further one may come.
        """
        ignored, has_flags = values.texts("ignore", ignore), values.flag("flags", flags)
        seconds = values.seconds("timeout", self._timeout if timeout is None else timeout)
        recorded = None if self.recording else self._recorded(topic)
        traffic, actual = yield from self._settled(topic, recorded, seconds, values.seconds("quiet", quiet))
        if recorded is None:
            return
        decoders, runs = traffic._table.decoders, (recorded, actual)
        self._compare("traffic", *(_comparable(lines, ignored, decoders, self._prefix) for lines in runs))
        # A cassette that was written by hand may leave them out.
        names = [name for name in ("qos", "retain") if has_flags and all(name in line for line in recorded)]
        self._compare("QoS or retain flag", *(_flags(lines, names) for lines in runs))

    def _settled(
        self, topic: str | Iterable[str] | None, recorded: list[Line] | None, timeout: float, quiet: float
    ) -> Operation[tuple[Messages, list[Line]]]:
        """All traffic and the lines on `topic`, once there are enough and no more come, or too many."""
        deadline, count = time.monotonic() + timeout, -1
        until = deadline
        while True:
            traffic = yield from operation_of(self._stash.read)()
            actual = _filter_by_topic(topic, self._lines(traffic), self._prefix)
            if recorded is None and actual:
                until = min(deadline, time.monotonic() + max(quiet, _QUIET_WHILE_RECORDING))
            elif recorded is not None and count < len(recorded) == len(actual):
                until = time.monotonic() + quiet
            count, wait_seconds = len(actual), until - time.monotonic()
            follow = self._stash.follow(after=traffic[-1].seq if traffic else 0, verdict="any")
            is_too_many = recorded is not None and count > len(recorded)
            if is_too_many or wait_seconds <= 0 or not (yield from follow._next(wait_seconds)):
                return traffic, actual

    def _compare(self, what: str, expected: list[str], found: list[str]) -> None:
        if expected != found:
            difference = list(difflib.unified_diff(expected, found, "recorded", "this run", lineterm=""))
            raise AssertionError("\n".join([f"The {what} differs from {self.path.name}:", *difference[:60]]))

    assert_matches_async = async_variant(assert_matches)

    def _save(self) -> None:
        """Replaces the file in one step, so that a failure leaves the old one."""
        # A broker that has gone away has nothing left to store.
        with contextlib.suppress(Closed):
            self._broker.flush()
        text = "".join(
            json.dumps(line, ensure_ascii=False) + "\n" for line in self._lines(self._stash.read())
        )
        self.path.parent.mkdir(parents=True, exist_ok=True)
        new = self.path.with_name(f".{self.path.name}.{os.getpid()}")
        try:
            new.write_bytes(text.encode())
            new.replace(self.path)
        finally:
            new.unlink(missing_ok=True)


def _filter_by_topic(topic: str | Iterable[str] | None, lines: list[Line], prefix: str) -> list[Line]:
    filters = None if topic is None else [text.removeprefix(prefix) for text in values.texts("topic", topic)]
    return [
        line
        for line in lines
        if line["topic"]
        and (filters is None or any(_native.topic_matches(text, line["topic"]) for text in filters))
    ]


def _comparable(lines: list[Line], ignored: list[str], decoders: _native.Decoders, prefix: str) -> list[str]:
    """Sorted by topic only, because MQTT keeps no order between publishers."""

    def payload(line: Line) -> str:
        raw = (
            str(line["payload"]).encode()
            if "payload" in line
            else base64.b64decode(line.get("payload_base64", ""))
        )
        try:
            # The last births of this run serve for the recording too, which may not have its own.
            value = decoders.decode(
                (None, prefix + line["topic"], raw, line.get("content_type"), (values.LARGEST, 0))
            )
        except InvalidInput:
            value = None
        # Text in quotes differs from bare text, and no payload from `null`.
        if isinstance(value, str | None):
            return repr(line.get("payload", line.get("payload_base64")))
        return json.dumps(_without(value, ignored), sort_keys=True, ensure_ascii=False, default=str)

    return [f"{line['topic']} {payload(line)}" for line in sorted(lines, key=lambda line: line["topic"])]


def _flags(lines: list[Line], names: list[str]) -> list[str]:
    ordered = sorted(lines, key=lambda line: line["topic"])
    return [" ".join([line["topic"], *(f"{name}={line.get(name)}" for name in names)]) for line in ordered]


def _without(value: Any, paths: list[str]) -> Any:
    if isinstance(value, list):
        return [_without(item, paths) for item in value]
    if not isinstance(value, dict):
        return value
    return {
        key: _without(item, [path.removeprefix(f"{key}.") for path in paths if path.startswith(f"{key}.")])
        for key, item in value.items()
        if key not in paths
    }
