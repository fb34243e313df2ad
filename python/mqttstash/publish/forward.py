"""Store and forward to another broker."""

from __future__ import annotations

import time
from collections.abc import Mapping
from dataclasses import asdict, dataclass
from typing import Self, Unpack

from mqttstash import _native
from mqttstash._base import display, runtime, values
from mqttstash._base.calls import Operation, async_variant, blocking, run, run_async
from mqttstash._base.keywords import check_keywords
from mqttstash._base.protocols import StashLike
from mqttstash.errors import Closed, Error, InvalidInput, Timeout
from mqttstash.publish.replay import checked_remap
from mqttstash.read.reader import Reader
from mqttstash.read.selection import ForwardOptions, Topic
from mqttstash.record.client import Client


@dataclass(frozen=True)
class ForwardStats:
    """What a Forward has done. The first five are kept in the store, and so count earlier runs too."""

    position: int
    """The `seq` up to which each selected message is counted below."""
    forwarded: int
    """Acknowledged by the target."""
    refused: int
    """Passed over for a fault of their own, such as their size. Retention may then delete them."""
    skipped: int
    """Not sent, as they had come from the target."""
    expired: int
    """Not sent, as their message expiry had passed."""
    resent: int
    """In flight at a cut or a refusal, so the target may have them twice."""
    in_flight: int
    last_refusal: str | None

    def _repr_html_(self) -> str:
        return display.html_facts("Forward", asdict(self))


class Forward:
    """Sends a stash to another broker, in order and at least once, through outages and restarts.

    A new forward begins at the stash's start, or at `after`. From then on retention deletes only what the
    target has acknowledged, until `stash.forget_forward(name)`.

    Args:
        to: A URL, or a Client for a login or TLS. Give that Client `wait=False` if the target may be down.
        name: Under which the store keeps the position.
        remap: Rewrites topic prefixes, as in `{"plant/": "site7/plant/"}`. The longest wins.
        max_payload: Passes over larger payloads, as refused. For a target that hangs up on them without
            saying why, at which the forward would wait.
    """

    def __init__(
        self,
        stash: StashLike,
        to: str | Client,
        topic: Topic = None,
        *,
        name: str,
        remap: Mapping[str, str] | None = None,
        max_payload: int | str | None = None,
        **selection: Unpack[ForwardOptions],
    ) -> None:
        check_keywords(Forward.__init__, "Forward", selection)
        if not hasattr(stash, "follow"):
            raise InvalidInput(f"a Forward sends a Stash, not {values.short_repr(stash)}")
        if not isinstance(to, str | Client):
            raise InvalidInput(f"a Forward goes to a URL or a Client, not {values.short_repr(to)}")
        if not values.text("name", name):
            raise InvalidInput("a Forward needs a name, under which its position is kept")
        self.stash, self.store, self.name, self._to = stash, stash.store, name, to
        self._remap, self._selection = checked_remap(remap), Reader(stash, topic, **selection)._for_core()
        self._max_payload = None if max_payload is None else values.size("max_payload", max_payload)
        self._running: tuple[_native.Forward, Client] | None = None

    def _start(self) -> Operation[Self]:
        # As when a notebook's cell is run twice.
        for other in list(runtime.running):
            if isinstance(other, Forward) and other._identity() == self._identity():
                yield from other._close()
        client = (yield from Client._create(self._to, wait=False)) if isinstance(self._to, str) else self._to
        try:
            core = yield _native.Forward.start(
                self.store._core,
                self.stash.name,
                self._selection,
                client._core,
                self.name,
                self._remap,
                self._max_payload,
            )
        except BaseException:
            if client is not self._to:
                yield from client._close()
            raise
        self._running = (core, client)
        runtime.running.append(self)
        return self

    def start(self) -> Self:
        """Runs in the background until it is stopped or its store is closed. The target may be down."""
        return run(self._start())

    async def start_async(self) -> Self:
        """`start`, without blocking the event loop."""
        return await run_async(self._start())

    def _identity(self) -> object:
        return self.store.path or self.store, self.stash.name, self.name

    def _started(self) -> tuple[_native.Forward, Client]:
        if self._running is None:
            raise Closed("this Forward has not been started; call start()")
        return self._running

    def stats(self) -> ForwardStats:
        return ForwardStats(**self._started()[0].stats())

    def check(self) -> None:
        """Raises if it is not running."""
        self._started()[0].check()

    @property
    def trouble(self) -> str | None:
        """Why it cannot send at present, or None."""
        try:
            self.check()
        except Error as error:
            return str(error)
        core, client = self._started()
        return "; ".join(filter(None, [client._core.trouble, core.trouble])) or None

    @blocking
    def wait(self, timeout: values.Duration | None = None) -> Operation[ForwardStats]:
        """Returns once all that the stash holds now is settled."""
        seconds = values.seconds("timeout", timeout)
        deadline = time.monotonic() + seconds
        end = (yield self.store._core.stash(self.stash.name)).last_seq
        while (stats := self.stats()).position < end:
            self.check()
            if time.monotonic() >= deadline:
                cause = f": {trouble}" if (trouble := self.trouble) else ""
                raise Timeout(f"the forward is at seq {stats.position} of {end} after {seconds:g} s{cause}")
            yield _native.sleep(0.005)
        return stats

    wait_async = async_variant(wait)

    def _close(self) -> Operation[None]:
        if self._running is not None:
            core, client = self._running
            yield core.stop()
            runtime.unregister(self)
            if client is not self._to:
                yield from client._close()

    @blocking
    def stop(self) -> Operation[None]:
        """Waits briefly for what is in flight, and saves the position."""
        yield from self._close()

    stop_async = async_variant(stop)

    def close(self) -> None:
        self.stop()

    def __enter__(self) -> Self:
        return self if self in runtime.running else self.start()

    def __exit__(self, *exception: object) -> None:
        self.stop()

    def __repr__(self) -> str:
        state = "not started"
        if self._running is not None:
            state = f"{display.cell(self.trouble or 'running', 200)}, {self.stats().forwarded:,} forwarded"
        return f"<Forward {self.name!r} of {self.stash._title}, {state}>"
