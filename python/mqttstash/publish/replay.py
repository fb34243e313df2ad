"""Sending recorded messages again."""

from __future__ import annotations

import contextlib
import threading
import time
from collections.abc import Awaitable, Callable, Mapping
from typing import TYPE_CHECKING, Any, Self, TypeAlias

from mqttstash import _engine, _native, _values
from mqttstash._calls import Op, Ticking, blocking, run, steps, twin
from mqttstash._progress import Progress, ShowProgress
from mqttstash.client import Client
from mqttstash.errors import Closed, InvalidInput, Timeout
from mqttstash.message import Message
from mqttstash.messages import Messages
from mqttstash.reader import Reader
from mqttstash.reports import ReplayReport
from mqttstash.task import Task

if TYPE_CHECKING:
    from mqttstash.source import Source

Target: TypeAlias = str | Client | Task | Callable[[Message], object]

_ORIGINS = "SELECT DISTINCT connection, detail FROM events WHERE event IN ('connected', 'resumed')"


class Replay:
    """Sends messages in order, with their QoS, retain flag and properties, at their recorded pace.

    The end is fixed at the start. Denied messages are left out unless a Reader asks for them.

    Args:
        source: A Stash, an Archive, a Reader or Messages.
        to: A URL, which gets a clean session of its own; a Client; a Task; or a function of a Message.
        speed: How many times faster than recorded. None is flat out.
        loop: How many times. None is until stopped.
        max_gap: Shortens longer pauses in the recording to this.
        remap: Rewrites topic prefixes, as in `{"plant/": "test/plant/"}`. The longest wins.
        qos: Sends all at this QoS.
        retain: True keeps the recorded flags and False clears them. By default they are kept, except
            on a topic where the target holds a retained value, and into the broker that was recorded from.
        prime: First sends each topic's last retained message from before the window.
        progress: True, False, or a function of (done, total). By default, long replays show a line.
        timeout: Gives up when the broker has taken nothing for this long.
    """

    def __init__(
        self,
        source: Source | Reader | Messages,
        to: Target,
        *,
        speed: float | None = 1.0,
        loop: int | None = 1,
        max_gap: _values.Duration | None = None,
        remap: Mapping[str, str] | None = None,
        qos: int | None = None,
        retain: bool | None = None,
        prime: bool = False,
        progress: ShowProgress = None,
        timeout: _values.Duration | None = 60,
    ) -> None:
        self._source = source if isinstance(source, Reader | Messages) else Reader(source)
        if not isinstance(to, str | Client | Task) and not callable(to):
            raise InvalidInput(
                f"a Replay goes to a URL, a Client, a Task or a function, not {_values.shown(to)}"
            )
        if prime and isinstance(source, Messages):
            raise InvalidInput(
                "prime needs the messages before the window, so replay a Reader instead of Messages"
            )
        if not isinstance(remap, Mapping | None) or any(
            set("+#") & set(f"{old}{new}") for old, new in (remap or {}).items()
        ):
            raise InvalidInput(
                f"remap takes prefixes without wildcards, like {{'a/': 'b/a/'}}, not {_values.shown(remap)}"
            )
        self._to, self._progress = to, progress
        self._options: dict[str, Any] = {
            "speed": None if speed is None else _values.positive("speed", speed),
            "loops": None if loop is None else _values.integer("loop", loop, 1),
            "max_gap": None if max_gap is None else _values.duration("max_gap", max_gap),
            "remap": [
                [_values.text("a prefix", prefix) for prefix in pair] for pair in (remap or {}).items()
            ],
            "qos": None if qos is None else _values.qos(qos),
            "retain": None if retain is None else _values.flag("retain", retain),
            "prime": _values.flag("prime", prime),
            "denied_too": isinstance(source, Reader),
            "timeout": _values.seconds("timeout", timeout),
        }

    def _material(self) -> Op[_native.Material]:
        if isinstance(self._source, Messages):
            return _native.Material(self._source._table)
        return (yield from self._source._pin(accepted=True))

    def _count(self, material: _native.Material) -> Op[int | None]:
        primer = material.primer() if self._options["prime"] else None
        primed = (yield primer.count(True)) if primer else 0
        each_loop = yield material.count(self._options["denied_too"])
        return None if self._options["loops"] is None else int(primed + each_loop * self._options["loops"])

    @blocking
    def count(self) -> Op[int | None]:
        """How many messages a run would take up. None if it loops until stopped."""
        return (yield from self._count((yield from self._material())))

    def _prepare(self, progress: ShowProgress) -> Op[Playback]:
        material, line = (yield from self._material()), Progress("replaying", progress)
        if line.wanted:
            line.total = yield from self._count(material)
        store = self._source._store() if isinstance(self._source, Messages) else self._source.stash._store
        origins = []
        if store and isinstance(self._to, str | Client):
            with contextlib.suppress(Closed):
                origins = [list(row.values()) for row in (yield from steps(store.sql)(_ORIGINS))]
        target = (yield from Client._connected(self._to)) if isinstance(self._to, str) else self._to
        client = target._core if isinstance(target, Client) else None
        core = _native.Replay(material, client, _values.to_json(self._options | {"origins": origins}))
        return Playback(core, target, line, owns_client=isinstance(self._to, str))

    @blocking
    def run(self) -> Op[ReplayReport]:
        """Returns when all is acknowledged.

        After Ctrl-C or an error, the exception's note and its `report` say where it stopped.
        """
        playback = yield from self._prepare(self._progress)
        return (yield from playback._play())

    run_async = twin(run)

    def start(self) -> Playback:
        """Runs in the background, and returns the controls."""
        playback = run(self._prepare(self._progress or False))
        _engine.running.append(playback)
        threading.Thread(target=playback._play_in_background, name="mqttstash-replay", daemon=True).start()
        return playback


class Playback:
    """A replay that is running. Leaving a `with` block stops it."""

    def __init__(
        self,
        core: _native.Replay,
        target: Client | Task | Callable[[Message], object],
        progress: Progress,
        owns_client: bool,
    ) -> None:
        self._core, self._target, self._progress, self._owns_client = core, target, progress, owns_client
        self._began, self._ended = time.monotonic(), threading.Event()
        self._final: ReplayReport | None = None
        self._error: BaseException | None = None
        self._player: int | None = None

    @property
    def report(self) -> ReplayReport:
        """What has happened so far."""
        return self._final or ReplayReport._parse(self._core.report(), time.monotonic() - self._began)

    @property
    def done(self) -> bool:
        return self._ended.is_set()

    def _play(self) -> Op[ReplayReport]:
        try:
            if isinstance(self._target, Client):
                yield Ticking(self._core.run(), self._show_progress)
            else:
                yield from self._call_for_each(self._target)
        except BaseException as error:
            self._core.stop()
            self._final = error.report = self.report  # type: ignore[attr-defined]
            if seq := self._final.last_seq:
                error.add_note(f"The replay stopped after seq {seq}; resume with after={seq}.")
            if self._owns_client and isinstance(self._target, Client):
                # In the background, so that Ctrl-C is answered at once.
                threading.Thread(target=self._target.close).start()
            raise
        finally:
            self._progress.finish(self.report.sent)
        self._final = self.report
        if self._owns_client and isinstance(self._target, Client):
            yield from self._target._close()
        return self._final

    def _show_progress(self) -> None:
        if self._progress.is_due:
            self._progress.update(self.report.sent)

    def _call_for_each(self, target: Task | Callable[[Message], object]) -> Op[None]:
        while due := (yield self._core.next_due()):
            row, seq, topic, qos, retain = due
            message = Messages(row)[0]._with(topic=topic, qos=qos, retain=retain)
            if isinstance(target, Task):
                yield from steps(target.run)(message)
            elif isinstance(result := target(message), Awaitable):
                yield result
            self._core.handled(seq)
            self._show_progress()

    def _play_in_background(self) -> None:
        self._player = threading.get_ident()
        try:
            run(self._play())
        except BaseException as error:
            _engine.log.error("a replay failed: %s", error)
            self._error = error
        _engine.forget(self)
        self._ended.set()

    def pause(self) -> None:
        self._core.pause()

    def resume(self) -> None:
        self._core.resume()

    def step(self, count: int = 1) -> None:
        """Pauses, and lets the next `count` messages go at once."""
        self._core.step(_values.integer("count", count, 1))

    def stop(self) -> ReplayReport:
        """Ends the replay. The report's `last_seq` says where."""
        if not self.done:
            self._core.stop()
            # The target itself may ask to stop, and cannot wait for its own return.
            if threading.get_ident() != self._player:
                self._ended.wait()
        return self.report

    def close(self) -> None:
        self.stop()

    @blocking
    def wait(self, timeout: _values.Duration | None = None) -> Op[ReplayReport]:
        """Returns the report at the end, or raises what ended the replay."""
        seconds = _values.seconds("timeout", timeout)
        deadline = time.monotonic() + seconds
        while not self.done:
            if time.monotonic() >= deadline:
                raise Timeout(f"the replay is still running after {seconds:g} s")
            yield _native.sleep(0.005)
        if self._error:
            raise self._error
        return self.report

    wait_async = twin(wait)

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *exception: object) -> None:
        self.stop()

    def __repr__(self) -> str:
        return f"<Playback, {'done' if self.done else 'running'}: {self.report!r}>"
