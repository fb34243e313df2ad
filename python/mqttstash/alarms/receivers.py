"""Where an alarm's events go: to people through Apprise, to a topic, or to a function."""

from __future__ import annotations

import contextlib
import inspect
import json
import logging
import re
from collections import Counter
from collections.abc import Callable, Iterator
from contextvars import ContextVar
from dataclasses import asdict, dataclass
from datetime import datetime
from urllib.parse import quote

from mqttstash import _native
from mqttstash._base import display
from mqttstash.alarms.event import AlarmEvent
from mqttstash.alarms.template import Template
from mqttstash.errors import ConnectError, InvalidInput
from mqttstash.record.client import Client

_MOST_LINES = 200
_NOT_IN_A_TOPIC = re.compile(
    r"[%+#/\x00-\x1f\x7f-\x9f\ufdd0-\ufdef]|^\$|"
    + "|".join(chr(plane + end) for plane in range(0, 0x110000, 0x10000) for end in (0xFFFE, 0xFFFF))
)


@dataclass(frozen=True)
class Pace:
    """How events are gathered into one delivery. The times are in seconds."""

    most: int = 1
    quiet: float = 0
    """A delivery waits until no event has come for so long."""
    longest: float = 0
    """But no longer than this."""
    pause: float = 0
    """After each delivery."""


# Devices that stop together are overdue one after another, over the interval at which they used to send.
SILENCES = Pace(most=1_000_000, quiet=2, longest=60, pause=2)
CONDITIONS = Pace(most=1_000_000, quiet=0.02, longest=1, pause=2)


@dataclass(frozen=True)
class Receiver:
    name: str
    """It has no secret."""
    send: Callable[[list[AlarmEvent]], None]
    pace: Pace = Pace()


_captured: ContextVar[list[str] | None] = ContextVar("captured", default=None)


def _is_not_captured(record: logging.LogRecord) -> bool:
    if (lines := _captured.get()) is not None:
        lines.append(record.getMessage())
    return lines is None


@contextlib.contextmanager
def _apprises_log() -> Iterator[list[str]]:
    """What Apprise and its HTTP client log may quote a URL, so none of it passes while we call them."""
    for name in ("apprise", "urllib3.connectionpool", "urllib3.connection", "urllib3.util.retry"):
        logging.getLogger(name).addFilter(_is_not_captured)
    lines: list[str] = []
    before = _captured.set(lines)
    try:
        yield lines
    finally:
        _captured.reset(before)


def _clock(moment: datetime) -> str:
    return moment.astimezone().strftime("%Y-%m-%d %H:%M:%S %Z")


def _line(event: AlarmEvent) -> str:
    facts = [f"since {_clock(event.start)}"]
    if event.end is not None:
        cause = {"gap": ", as the recording was cut", "unknown": ", as the value is unknown"}
        facts.append(f"until {_clock(event.end)}{cause.get(event.ended_by or '', '')}")
    facts += ["late"] * (event.late and not event.reminder)
    return f"{_word(event).capitalize()}: {display.safe(event.message)} ({', '.join(facts)}, id {event.id})"


def _word(event: AlarmEvent) -> str:
    return "still active" if event.reminder else event.state


def _title_and_body(events: list[AlarmEvent]) -> tuple[str, str]:
    first, counts = events[0], Counter(map(_word, events))
    summary = ", ".join(f"{count:,} {word}" for word, count in counts.items())
    if len(events) == 1:
        summary = _word(first) + (f" on {display.cell(first.source, 100)}" if first.source else "")
    lines = [_line(event) for event in events[:_MOST_LINES]]
    lines += [f"… and {len(events) - _MOST_LINES:,} more"] * (len(events) > _MOST_LINES)
    return f"{display.safe(first.name)}: {summary}", "\n".join(lines)


def notifying(number: int, url: str, pace: Pace) -> Receiver:
    try:
        import apprise
    except ModuleNotFoundError:
        raise InvalidInput("notify needs Apprise: pip install 'mqttstash[notify]'") from None
    # On the receiver's own thread, so that a slow one takes no place in a pool that others wait for.
    services = apprise.Apprise(asset=apprise.AppriseAsset(async_mode=False, service_timeout=0))
    with _apprises_log():
        if not services.add([url]) or len(services) != 1:
            raise InvalidInput(
                f"Apprise cannot use URL {number} of notify; it is not shown, as it may be a secret"
            )
    service = services[0]
    # A service that refuses a long text would never take this notification, nor any after it.
    if service.overflow_mode == apprise.OverflowMode.UPSTREAM:
        service.overflow_mode = apprise.OverflowMode.TRUNCATE

    def send(events: list[AlarmEvent]) -> None:
        title, body = _title_and_body(events)
        is_over = all(event.state == "ended" for event in events)
        kind = apprise.NotifyType.SUCCESS if is_over else apprise.NotifyType.FAILURE
        with _apprises_log() as logged:
            if not services.notify(body, title, kind, body_format="text", interpret_escapes=False):
                status = re.search(r"error=(\d{3})\b", "\n".join(logged))
                raise ConnectError(
                    f"it answered with status {status[1]}" if status else "it refused, or did not answer"
                )

    return Receiver(f"notify {number} ({service.service_name})", send, pace)


class StateTopic:
    """The topic of each source's retained state."""

    def __init__(self, text: object, name: str, by: str | None) -> None:
        self._template, self._name, self._by = Template("publish's topic", text), name, by
        known = ["name", *([by] if by else [])]
        if strange := [one for one in self._template.names if one not in known]:
            raise InvalidInput(
                f"publish's topic must stay the same through an episode, so it takes only "
                f"{' and '.join(f'{{{one}}}' for one in known)}, not {{{strange[0]}}}"
            )
        _native.check_topic(self.of("source"))

    def of(self, source: str) -> str:
        def escape(name: str, text: str) -> str:
            levels = text.split("/") if name == "topic" else [text]
            return "/".join(_NOT_IN_A_TOPIC.sub(lambda found: quote(found[0], ""), level) for level in levels)

        return self._template.fill({"name": self._name, self._by or "": source}, escape) or "_"

    def check_outside(self, filters: list[str] | None) -> None:
        """An alarm on its own states would raise ever more of them."""
        for selected in ["#"] if filters is None else filters:
            own = self.of(re.sub("[+#]", "any", selected) if self._by == "topic" else "any")
            if _native.topic_matches(selected, own):
                raise InvalidInput(
                    f"the alarm would watch what it publishes, as {selected!r} matches {own!r}"
                )


def publishing(topic: StateTopic, client: Callable[[], Client], qos: int) -> Receiver:
    def send(events: list[AlarmEvent]) -> None:
        for event in events:
            state = json.dumps(asdict(event), default=datetime.isoformat, ensure_ascii=False)
            client().publish(topic.of(event.source), state, qos, retain=True)

    return Receiver("publish", send)


def calling(function: Callable[[AlarmEvent], object]) -> Receiver:
    def send(events: list[AlarmEvent]) -> None:
        for event in events:
            if inspect.iscoroutine(result := function(event)):
                import asyncio

                asyncio.run(result)

    return Receiver("do", send)
