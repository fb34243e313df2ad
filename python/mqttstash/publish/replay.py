"""Sending recorded messages again."""

from __future__ import annotations

import contextlib
import threading
from collections.abc import Callable, Mapping
from typing import Any, TypeAlias

from mqttstash import _native
from mqttstash._base import runtime, values
from mqttstash._base.calls import Operation, async_variant, blocking, run
from mqttstash._base.progress import Progress, ShowProgress
from mqttstash._base.protocols import SourceLike
from mqttstash.errors import Closed, InvalidInput
from mqttstash.publish.playback import Playback
from mqttstash.publish.replay_report import ReplayPreview, ReplayReport
from mqttstash.publish.task import Task
from mqttstash.read.message import Message
from mqttstash.read.messages import Messages
from mqttstash.read.reader import Reader
from mqttstash.record.client import Client

Target: TypeAlias = str | Client | Task | Callable[[Message], object]


def checked_remap(remap: Mapping[str, str] | None) -> list[tuple[str, str]]:
    if not isinstance(remap, Mapping | None) or any(
        set("+#") & set(f"{old}{new}") for old, new in (remap or {}).items()
    ):
        raise InvalidInput(
            f"remap takes prefixes without wildcards, like {{'a/': 'b/a/'}}, not {values.short_repr(remap)}"
        )
    return [
        (values.text("a prefix", old), values.text("a prefix", new)) for old, new in (remap or {}).items()
    ]


class Replay:
    """Sends messages in order, with their QoS, retain flag and properties, at their recorded pace.

    Messages stored after the start are not sent. Denied messages are left out unless a Reader asks for them.

    Args:
        source: A Stash, an Archive, a Reader or Messages.
        to: A URL, which gets a clean session of its own; a Client; a Task; or a function of a Message.
        speed: How many times faster than recorded. None is as fast as possible.
        loop: How many times. None is until stopped.
        max_gap: Shortens longer pauses in the recording to this.
        remap: Rewrites topic prefixes, as in `{"plant/": "test/plant/"}`. The longest wins.
        qos: Sends all at this QoS.
        retain: True keeps the recorded flags and False clears them. By default they are kept, except
            on a topic where the target holds a retained value, and into the broker that was recorded from.
        prime: First sends each topic's last retained message from before the window, and the Sparkplug
            births that the window needs.
        allow_commands: Sends Sparkplug's commands, deaths and host states also to the broker that they were
            recorded from, where they may move machines. By default they are left out there.
        progress: True, False, or a function of (done, total). By default, long replays show a line.
        timeout: Gives up when the broker has accepted no message for this long.
    """

    def __init__(
        self,
        source: SourceLike | Reader | Messages,
        to: Target,
        *,
        speed: float | None = 1.0,
        loop: int | None = 1,
        max_gap: values.Duration | None = None,
        remap: Mapping[str, str] | None = None,
        qos: int | None = None,
        retain: bool | None = None,
        prime: bool = False,
        allow_commands: bool = False,
        progress: ShowProgress = None,
        timeout: values.Duration | None = 60,
    ) -> None:
        self._source = source if isinstance(source, Reader | Messages) else Reader(source)
        if not isinstance(to, str | Client | Task) and not callable(to):
            raise InvalidInput(
                f"a Replay goes to a URL, a Client, a Task or a function, not {values.short_repr(to)}"
            )
        if prime and isinstance(source, Messages):
            raise InvalidInput(
                "prime needs the messages before the window, so replay a Reader instead of Messages"
            )
        self._to, self._progress = to, progress
        self._options: dict[str, Any] = {
            "speed": None if speed is None else values.positive("speed", speed),
            "loops": None if loop is None else values.integer("loop", loop, 1),
            "max_gap": None if max_gap is None else values.seconds("max_gap", max_gap),
            "remap": checked_remap(remap),
            "qos": None if qos is None else values.qos(qos),
            "retain": None if retain is None else values.flag("retain", retain),
            "prime": values.flag("prime", prime),
            "allow_commands": values.flag("allow_commands", allow_commands),
            "denied_too": isinstance(source, Reader),
            "timeout": values.seconds("timeout", timeout),
        }

    def _messages(self) -> Operation[_native.MessageSet]:
        if isinstance(self._source, Messages):
            return _native.MessageSet(self._source._table)
        return (yield from self._source._pin(self._source._for_core().accepted_by_default()))

    def _count(self, messages: _native.MessageSet) -> Operation[int | None]:
        retained = messages.retained_before() if self._options["prime"] else None
        primed = (yield retained.count()) if retained else 0
        each_loop = yield messages.count(denied_too=self._options["denied_too"])
        each_loop += (yield messages.count_needed_births()) if self._options["prime"] else 0
        return None if self._options["loops"] is None else int(primed + each_loop * self._options["loops"])

    @blocking
    def count(self) -> Operation[int | None]:
        """How many messages a run would process. None if it loops until stopped."""
        return (yield from self._count((yield from self._messages())))

    def _options_with_origins(self) -> Operation[dict[str, Any]]:
        store = self._source._store() if isinstance(self._source, Messages) else self._source.stash._store
        origins = []
        if store and isinstance(self._to, str | Client):
            with contextlib.suppress(Closed):
                origins = yield store._core.origins()
        return self._options | {"origins": origins}

    @blocking
    def preview(self) -> Operation[ReplayPreview]:
        """What a run would send, without connecting. It reads the messages, so it is slower than `count`."""
        messages, options = (yield from self._messages()), (yield from self._options_with_origins())
        url, name = (self._to.url, self._to.name) if isinstance(self._to, Client) else (self._to, None)
        controls = yield _native.Replay.count_controls(
            messages, url if isinstance(url, str) else None, name, options
        )
        return ReplayPreview((yield from self._count(messages)), *controls)

    preview_async = async_variant(preview)

    def _prepare(self, progress: ShowProgress) -> Operation[Playback]:
        messages, line = (yield from self._messages()), Progress("replaying", progress)
        if line.wanted:
            line.total = yield from self._count(messages)
        options = yield from self._options_with_origins()
        target = (yield from Client._create(self._to)) if isinstance(self._to, str) else self._to
        client = target._core if isinstance(target, Client) else None
        core = _native.Replay(messages, client, options)
        return Playback(core, target, line, owns_client=isinstance(self._to, str))

    @blocking
    def run(self) -> Operation[ReplayReport]:
        """Returns when all is acknowledged.

        After Ctrl-C or an error, the exception's note and its `report` say where it stopped.
        """
        playback = yield from self._prepare(self._progress)
        return (yield from playback._play())

    run_async = async_variant(run)

    def start(self) -> Playback:
        """Runs in the background, and returns the controls."""
        playback = run(self._prepare(self._progress or False))
        runtime.running.append(playback)
        threading.Thread(target=playback._play_in_background, name="mqttstash-replay", daemon=True).start()
        return playback
