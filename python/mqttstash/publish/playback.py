"""The controls of a running replay."""

from __future__ import annotations

import threading
import time
from collections.abc import Awaitable, Callable
from typing import Self

from mqttstash import _native
from mqttstash._base import runtime, values
from mqttstash._base.calls import CallWithProgress, Operation, async_variant, blocking, operation_of, run
from mqttstash._base.progress import Progress
from mqttstash.errors import Timeout
from mqttstash.publish.replay_report import ReplayReport
from mqttstash.publish.task import Task
from mqttstash.read.message import Message
from mqttstash.read.messages import Messages
from mqttstash.record.client import Client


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
        self._thread_id: int | None = None

    @property
    def report(self) -> ReplayReport:
        """What has happened so far."""
        return self._final or ReplayReport._from_core(self._core.report(), time.monotonic() - self._began)

    @property
    def done(self) -> bool:
        return self._ended.is_set()

    def _play(self) -> Operation[ReplayReport]:
        try:
            if isinstance(self._target, Client):
                yield CallWithProgress(self._core.run(), self._show_progress)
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

    def _call_for_each(self, target: Task | Callable[[Message], object]) -> Operation[None]:
        while due := (yield self._core.next_due()):
            row, seq, topic, qos, retain = due
            message = Messages(row)[0]._with(topic=topic, qos=qos, retain=retain)
            if isinstance(target, Task):
                yield from operation_of(target.run)(message)
            elif isinstance(result := target(message), Awaitable):
                yield result
            self._core.handled(seq)
            self._show_progress()

    def _play_in_background(self) -> None:
        self._thread_id = threading.get_ident()
        try:
            run(self._play())
        except BaseException as error:
            runtime.log.error("a replay failed: %s", error)
            self._error = error
        runtime.unregister(self)
        self._ended.set()

    def pause(self) -> None:
        self._core.pause()

    def resume(self) -> None:
        self._core.resume()

    def step(self, count: int = 1) -> None:
        """Pauses, and sends the next `count` messages at once."""
        self._core.step(values.integer("count", count, 1))

    def stop(self) -> ReplayReport:
        """Ends the replay. The report's `last_seq` says where."""
        if not self.done:
            self._core.stop()
            # The target itself may ask to stop, and cannot wait for its own return.
            if threading.get_ident() != self._thread_id:
                self._ended.wait()
        return self.report

    def close(self) -> None:
        self.stop()

    @blocking
    def wait(self, timeout: values.Duration | None = None) -> Operation[ReplayReport]:
        """Returns the report at the end, or raises what ended the replay."""
        seconds = values.seconds("timeout", timeout)
        deadline = time.monotonic() + seconds
        while not self.done:
            if time.monotonic() >= deadline:
                raise Timeout(f"the replay is still running after {seconds:g} s")
            yield _native.sleep(0.005)
        if self._error:
            raise self._error
        return self.report

    wait_async = async_variant(wait)

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *exception: object) -> None:
        self.stop()

    def __repr__(self) -> str:
        return f"<Playback, {'done' if self.done else 'running'}: {self.report!r}>"
