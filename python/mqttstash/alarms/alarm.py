"""Tells people when an episode begins and ends."""

from __future__ import annotations

import contextlib
import math
import threading
from collections.abc import Callable, Iterable
from dataclasses import asdict, dataclass
from time import monotonic
from typing import Any, Required, Self, TypedDict

from mqttstash import _native
from mqttstash._base import display, runtime, values
from mqttstash._base.calls import Operation, async_variant, blocking, run, run_async
from mqttstash._base.protocols import StashLike
from mqttstash.alarms import receivers, watcher
from mqttstash.alarms.delivery import Delivery
from mqttstash.alarms.doubts import Doubts
from mqttstash.alarms.event import AlarmEvent, SavedEvent
from mqttstash.alarms.ledger import Ledger, now, prefix_of
from mqttstash.alarms.rule import AlarmRule
from mqttstash.errors import Closed, ConnectError, Error, InvalidInput
from mqttstash.read.selection import Topic, Where
from mqttstash.read.series import NamedColumns
from mqttstash.record.client import Client

_LATE_MICROSECONDS = 10_000_000
_POSITION_SECONDS = 50
_STOP_SECONDS = 3


class Publish(TypedDict, total=False):
    topic: Required[str]
    client: Required[Client | Callable[[], Client]]
    qos: int


@dataclass(frozen=True)
class AlarmStats:
    """How an Alarm stands, and what it has done since it was started."""

    active: int = 0
    """Episodes that are open."""
    started: int = 0
    ended: int = 0
    sent: int = 0
    """Events that were delivered, counted for each receiver."""
    waiting: int = 0
    """Events that the slowest receiver still lacks."""
    failed: int = 0
    """Attempts to deliver that failed."""

    def _repr_html_(self) -> str:
        return display.html_facts("Alarm", asdict(self))


class Alarm:
    """Announces the start and the end of each episode that `stash.episodes` would find.

    Its position and its open episodes are kept in the store, so after a restart it announces, as late,
    what it has missed. Each delivery is tried until it succeeds.

    Args:
        name: Under which the store keeps it.
        where: With `clear`, `hold`, `silent`, `by`, `each`, `levels`, `time` and `time_format`, as for
            `episodes`.
        repeat: Reminds of the open episodes so often.
        message: Text with names in braces: `{name}`, `{topic}` or what `by` names, and fields.
        notify: Apprise URLs, such as `mailtos://…` or `ntfy://…`. Needs the `notify` extra.
        publish: `{"topic": "alarms/{name}/{topic}", "client": client}` publishes each event as retained JSON.
        do: A function that gets each AlarmEvent, on a thread of its own. If it raises, it gets it again.
    """

    def __init__(
        self,
        stash: StashLike,
        topic: Topic | NamedColumns,
        *,
        name: str,
        where: Where = None,
        clear: Where = None,
        hold: values.Duration | None = None,
        silent: values.Duration | bool | None = None,
        by: str | None = "topic",
        each: str | None = None,
        levels: str | None = None,
        time: str | None = None,
        time_format: str | None = None,
        repeat: values.Duration | None = None,
        message: str | None = None,
        notify: str | Iterable[str] | None = None,
        publish: Publish | None = None,
        do: Callable[[AlarmEvent], object] | None = None,
    ) -> None:
        if not hasattr(stash, "follow"):
            raise InvalidInput(f"an Alarm watches a Stash, not {values.short_repr(stash)}")
        if not values.text("name", name):
            raise InvalidInput("an alarm needs a name")
        self.stash, self.store, self.name = stash, stash.store, name
        self._repeat = None if repeat is None else values.positive("repeat", values.seconds("repeat", repeat))
        self._rule = AlarmRule(
            stash, topic, name=name, where=where, clear=clear, hold=hold, silent=silent, by=by, each=each,
            levels=levels, time=time, time_format=time_format, repeat=self._repeat, message=message,
        )  # fmt: skip
        urls = (
            notify
            if isinstance(notify, Iterable) and not isinstance(notify, str)
            else [notify]
            if notify
            else []
        )
        pace = receivers.SILENCES if self._rule.is_silence else receivers.CONDITIONS
        self._notified = [
            receivers.notifying(number, values.secret("a URL of notify", url), pace)
            for number, url in enumerate(urls, 1)
        ]
        self._receivers = [*self._notified, *([] if publish is None else [self._publishing(publish)])]
        if do is not None:
            if not callable(do):
                raise InvalidInput(f"do must be a function, not {values.short_repr(do)}")
            self._receivers.append(receivers.calling(do))
        self._changed = threading.Condition()
        self._doubts = Doubts(self.store, self._changed, self._announce)
        self._watched: tuple[watcher.Watcher, int] | None = None
        self._ledger: Ledger | None = None
        self._deliveries: list[Delivery] = []
        self._started = self._ended = self._started_at = 0
        self._trouble: str | None = None
        self._position_saved = -math.inf

    def _publishing(self, publish: Publish) -> receivers.Receiver:
        if not isinstance(publish, dict) or not {"topic", "client"} <= publish.keys() <= {
            "topic",
            "client",
            "qos",
        }:
            raise InvalidInput("publish takes a dict of topic, client and perhaps qos")
        client = publish["client"]
        if not isinstance(client, Client) and not callable(client):
            raise InvalidInput(f"publish's client must be a Client, not {type(client).__name__}")
        topic = receivers.StateTopic(publish["topic"], self.name, self._rule.by)
        topic.check_outside(self._rule.filters)
        find = (lambda: client) if isinstance(client, Client) else client
        return receivers.publishing(topic, find, values.qos(publish.get("qos", 1)))

    def _start(self) -> Operation[Self]:
        yield from self._close()
        for other in runtime.running:
            if isinstance(other, Alarm) and other.name == self.name and other.store is self.store:
                raise InvalidInput(
                    f"an alarm named {self.name!r} is running; stop it, or choose another name"
                )
        core = self.store._core
        notes, info = (yield core.notes(prefix_of(self.name))), (yield core.stash(self.stash.name))
        ledger = Ledger(
            self.name, notes, self.stash.name, info.last_seq, [one.name for one in self._receivers]
        )
        yield core.save_notes(ledger.take_unsaved())
        self._ledger, self._started_at, self._started, self._ended = ledger, now(), 0, 0
        with self._changed:
            self._watched = watcher.join(self.stash, self, self._rule.core, ledger)
        save = self._watched[0].save_soon
        self._deliveries = [
            Delivery(self.name, one, ledger, self._changed, self._repeat, save) for one in self._receivers
        ]
        for delivery in self._deliveries:
            delivery.thread.start()
        runtime.running.append(self)
        return self

    def start(self) -> Self:
        """Runs in the background until it is stopped or its store is closed."""
        return run(self._start())

    async def start_async(self) -> Self:
        """`start`, without blocking the event loop."""
        return await run_async(self._start())

    def _take(self, changes: list[Any], position: tuple[int, int], trouble: str | None) -> None:
        if trouble and trouble != self._trouble:
            runtime.log.error("the alarm %r cannot watch: %s", self.name, trouble)
        self._trouble = trouble
        with self._changed:
            if (ledger := self._ledger) is None or self._watched is None:
                return
            for change in changes:
                self._take_change(ledger, *change)
            ledger.move_to(position)
            if monotonic() - self._position_saved >= _POSITION_SECONDS:
                self._position_saved = monotonic()
                ledger.touch()
            self._changed.notify_all()

    def _take_change(
        self,
        ledger: Ledger,
        source: str,
        start: tuple[int, int],
        end: tuple[int, str] | None,
        moments: list[Any],
    ) -> None:
        key, (opening, latest) = ledger.id_of(source, start), moments
        was_doubted = self._doubts.events.pop(key, None) is not None
        if end and (ledger.has_told(key, end[0]) or (was_doubted and end[1] == "unknown")):
            return
        if not end or key not in ledger.open:
            is_late = opening[1] or self._is_late(start[0] + (self._rule.length or 0), is_start=True)
            event = self._rule.event(
                key, source, start, None, (latest if key in ledger.open else opening)[0], is_late
            )
            if self._rule.is_silence and not end:
                return self._doubts.add(event)
            self._started += ledger.add(event)
        if end:
            is_late = latest[1] or self._is_late(end[0], is_start=False)
            self._ended += ledger.add(self._rule.event(key, source, start, end, latest[0], is_late))

    def _announce(self, starts: list[SavedEvent]) -> None:
        if self._ledger is not None and self._watched is not None:
            self._started += sum(map(self._ledger.add, starts))
            self._changed.notify_all()
            self._watched[0].save_soon()

    def _is_late(self, time: int, is_start: bool) -> bool:
        # Gaps and rhythms make a silence fall due at a time that its start does not tell.
        is_timed = not (is_start and self._rule.is_silence)
        return time < self._started_at or (is_timed and now() - time > _LATE_MICROSECONDS)

    def _take_unsaved(self) -> dict[str, str]:
        with self._changed:
            return self._ledger.take_unsaved() if self._ledger else {}

    def test(self) -> None:
        """Sends a trial to each URL of `notify`, and raises ConnectError if one does not take it."""
        if not self._notified:
            raise InvalidInput(f"the alarm {self.name!r} has no notify to send a trial to")
        trial = SavedEvent(
            id="trial", source="trial", start=now(), rank=0, end=None, ended_by=None, late=False, values={},
            message=f"This is a trial of the alarm {self.name}, and nothing is wrong",
        )  # fmt: skip
        failures = []
        for receiver in self._notified:
            try:
                receiver.send([AlarmEvent._of(self.name, trial)])
            except ConnectError as error:
                failures.append(f"{receiver.name}: {error}")
        if failures:
            raise ConnectError("; ".join(failures))

    @property
    def running(self) -> bool:
        return self._watched is not None

    @property
    def trouble(self) -> str | None:
        """Why it cannot watch, save or deliver at the moment."""
        watched = self._watched
        causes = [self._trouble, watched and watched[0].trouble, *(one.trouble for one in self._deliveries)]
        return "; ".join(cause for cause in causes if cause) or None

    def stats(self) -> AlarmStats:
        return AlarmStats(
            active=len(self._ledger.open) if self._ledger else 0,
            started=self._started,
            ended=self._ended,
            sent=sum(one.sent for one in self._deliveries),
            waiting=max((one.waiting for one in self._deliveries), default=0),
            failed=sum(one.failed for one in self._deliveries),
        )

    def _close(self) -> Operation[None]:
        with self._changed:
            watched, self._watched = self._watched, None
            self._doubts.events.clear()
        if watched is None or self._ledger is None:
            return
        runtime.unregister(self)
        for delivery in self._deliveries:
            delivery.stop()
        # `do` itself may ask to stop, and cannot wait for its own return.
        others = [one.thread for one in self._deliveries if one.thread is not threading.current_thread()]
        deadline = monotonic() + _STOP_SECONDS
        try:
            while any(thread.is_alive() for thread in others) and monotonic() < deadline:
                yield _native.sleep(0.002)
            with self._changed:
                self._ledger.touch()
            with contextlib.suppress(Closed):
                watched[0].save()
        except Error as error:
            runtime.log.error("the alarm %r may repeat itself, as it could not save: %s", self.name, error)
        finally:
            watcher.leave(self.stash, watched[1])

    @blocking
    def stop(self) -> Operation[None]:
        """Saves its position. What has not been delivered is sent after its next start."""
        yield from self._close()

    stop_async = async_variant(stop)

    def close(self) -> None:
        self.stop()

    def __enter__(self) -> Self:
        return self if self.running else self.start()

    def __exit__(self, *exception: object) -> None:
        self.stop()

    def __repr__(self) -> str:
        state = "running" if self.running else "not running"
        return f"<Alarm {values.short_repr(self.name)}, {state}, {self.stats().active:,} active>"
