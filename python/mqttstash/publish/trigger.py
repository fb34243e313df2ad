"""Runs an action when a topic's values meet a condition."""

from __future__ import annotations

import inspect
import math
import threading
import time
from collections.abc import Callable
from dataclasses import asdict, dataclass, replace
from datetime import UTC, datetime
from typing import Self

from mqttstash import _native
from mqttstash._base import causes, display, runtime, values
from mqttstash._base.calls import Operation, async_variant, blocking, run, run_async, wait
from mqttstash._base.protocols import StashLike
from mqttstash.errors import Closed, Error, InvalidInput, NotFound, StoreError
from mqttstash.publish.action import Action
from mqttstash.publish.task import Task
from mqttstash.read.message import Message
from mqttstash.read.messages import Messages
from mqttstash.read.reader import Reader
from mqttstash.read.selection import Topic, Where, condition

_RETRY_SECONDS = 1
_LOG_SECONDS = 10


@dataclass(frozen=True)
class TriggerStats:
    """What a Trigger has done since it was made."""

    fired: int = 0
    failed: int = 0
    """Runs of `do` that failed, and reads of the stash that did."""
    suppressed: int = 0
    """Not fired, as this trigger had itself caused the message."""
    last_fired: datetime | None = None
    last_failure: str | None = None

    def _repr_html_(self) -> str:
        return display.html_facts("Trigger", asdict(self))


class Trigger:
    """Runs `do` when a topic enters the condition. Each topic is watched on its own.

    It never fires for what was stored before it started, for a retained snapshot or for a backlog.

    Args:
        where: A message that lacks the fields changes nothing. With no condition, each message fires.
        clear: Once it has entered, the topic stays in the condition until this is true.
        by: Watches each value of this field on its own, for devices that share a topic. The Message has it
            as a column.
        each: Tests each element of this array.
        hold: How long the topic must stay in the condition. It passes by the clock.
        cooldown: The least time between two firings on one topic. A topic that has entered the
            condition again, and is still in it, fires when the cooldown ends.
        do: An Action, a Task or a function. It gets the Message with which the topic entered, on a
            thread of the trigger's own. Its failures are logged and counted.
    """

    def __init__(
        self,
        stash: StashLike,
        topic: Topic,
        *,
        where: Where = None,
        clear: Where = None,
        by: str | None = "topic",
        each: str | None = None,
        hold: values.Duration | None = None,
        cooldown: values.Duration | None = None,
        do: Action | Task | Callable[[Message], object],
    ) -> None:
        if not hasattr(stash, "follow"):
            raise InvalidInput(f"a Trigger watches a Stash, not {values.short_repr(stash)}")
        if not isinstance(stash.store._core, _native.Store):
            raise StoreError("a store from connect() only reads; run the Trigger beside the recorder")
        if not isinstance(do, Action | Task) and not callable(do):
            raise InvalidInput(f"do must be an Action, a Task or a function, not {values.short_repr(do)}")
        if where is None and (hold is not None or clear is not None):
            raise InvalidInput(
                f"{'clear' if hold is None else 'hold'} needs a condition to stay in; pass where"
            )
        self.stash, self.store, self.topic, self._do = stash, stash.store, topic, do
        reader, self._by = Reader(stash, topic, where=where, each=each), values.optional_text("by", by)
        self._selection = reader._for_core()
        self._clear = reader._for_core(where=None if clear is None else condition("clear", clear))
        self._clear.check()
        self._hold = 0 if hold is None else values.microseconds("hold", hold)
        self._cooldown = 0 if cooldown is None else values.microseconds("cooldown", cooldown)
        self._stats, self._logged_at = TriggerStats(), -math.inf
        self._running: tuple[_native.Trigger, threading.Thread, threading.Event] | None = None

    def _start(self) -> Operation[Self]:
        yield from self._close()
        core = yield _native.Trigger.start(
            self.store._core,
            self.stash.name,
            self._selection,
            self._clear,
            self._by,
            self._hold,
            self._cooldown,
        )
        stopped = threading.Event()
        thread = threading.Thread(
            target=self._watch, args=(core, stopped), name="mqttstash-trigger", daemon=True
        )
        self._running = (core, thread, stopped)
        runtime.running.append(self)
        thread.start()
        return self

    def start(self) -> Self:
        """Runs in the background until it is stopped or its store is closed."""
        return run(self._start())

    async def start_async(self) -> Self:
        """`start`, without blocking the event loop."""
        return await run_async(self._start())

    @property
    def running(self) -> bool:
        return self._running is not None and self._running[1].is_alive()

    def stats(self) -> TriggerStats:
        return self._stats

    def _watch(self, core: _native.Trigger, stopped: threading.Event) -> None:
        while not stopped.is_set():
            try:
                fired = wait(core.next())
            except Error as error:
                self._note_failure(str(error))
                if isinstance(error, Closed | NotFound):
                    return
                stopped.wait(_RETRY_SECONDS)
                continue
            for message in Messages(fired, store=self.store) if fired else ():
                if not stopped.is_set():
                    self._fire(message)

    def _fire(self, message: Message) -> None:
        chain = causes.chain_of(
            message.topic, message.payload, message.time.timestamp(), message.connection == "append"
        )
        if self in chain:
            self._stats = replace(self._stats, suppressed=self._stats.suppressed + 1)
            return
        try:
            with causes.caused_by(chain | {self}):
                failure = self._run(message)
        # Also a `sys.exit()`, which would end only this thread.
        except BaseException as error:
            failure = f"{type(error).__name__}: {error}"
        if failure:
            self._note_failure(failure)
        self._stats = replace(self._stats, fired=self._stats.fired + 1, last_fired=datetime.now(UTC))

    def _run(self, message: Message) -> str | None:
        """Returns why it failed, if it did."""
        if isinstance(self._do, Action):
            failure = self._do.run(message).failure
        elif isinstance(self._do, Task):
            report = self._do.run(message)
            if report.error:
                return str(report.error)
            failure = next((step.failure for step in report.steps if step.failure), None)
        else:
            if inspect.iscoroutine(result := self._do(message)):
                import asyncio

                asyncio.run(result)
            return None
        return None if failure is None else f"{failure.message} ({failure.reason})"

    def _note_failure(self, cause: str) -> None:
        self._stats = replace(self._stats, failed=self._stats.failed + 1, last_failure=cause)
        if time.monotonic() - self._logged_at >= _LOG_SECONDS:
            self._logged_at = time.monotonic()
            runtime.log.warning(
                "the trigger on %r failed (%d so far): %s", self.topic, self._stats.failed, cause
            )

    def _close(self) -> Operation[None]:
        if self._running is not None:
            core, thread, stopped = self._running
            stopped.set()
            core.stop()
            runtime.unregister(self)
            # `do` itself may ask to stop, and cannot wait for its own return.
            while thread.is_alive() and thread is not threading.current_thread():
                yield _native.sleep(0.002)

    @blocking
    def stop(self) -> Operation[None]:
        """Returns when a run of `do` that is under way has ended."""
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
        return f"<Trigger on {values.short_repr(self.topic)}, {state}, fired {self._stats.fired:,}>"
