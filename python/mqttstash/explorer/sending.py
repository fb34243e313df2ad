"""Publishing and replaying from the page. Each is prepared first, and sent once its user has confirmed it."""

from __future__ import annotations

import asyncio
import secrets
from collections.abc import Awaitable, Callable
from dataclasses import dataclass
from typing import Any

from mqttstash import _native
from mqttstash._base import values
from mqttstash._base.calls import Operation, run_async
from mqttstash._base.display import plural
from mqttstash.errors import Error, InvalidInput, NoData
from mqttstash.explorer.scope import Scope
from mqttstash.explorer.subject import Subject
from mqttstash.explorer.view import Json, View
from mqttstash.publish.replay import Replay
from mqttstash.read.messages import Messages
from mqttstash.read.reader import Reader
from mqttstash.record.client import Client

_PATIENCE_SECONDS = 10
_MOST_COPIED_BYTES = 64 << 20


@dataclass
class _Job:
    url: str
    count: int
    send: Callable[[Client, _Job], Awaitable[tuple[str, bool]]]
    """Returns the outcome in words, and whether it is a failure."""
    warning: str | None = None
    done: int = 0
    client: Client | None = None
    task: asyncio.Task[tuple[str, bool]] | None = None

    @property
    def target(self) -> str:
        return _native.shown_url(values.secret("the target", self.url), False)


class _FixedReplay(Replay):
    """Of messages that were chosen earlier, whatever has been recorded since."""

    def __init__(self, fixed: _native.MessageSet, reader: Reader, to: str | Client, **options: Any) -> None:
        super().__init__(reader, to, **options)
        self._fixed = fixed

    def _messages(self) -> Operation[_native.MessageSet]:
        yield from ()
        return self._fixed


async def _fix(scope: Scope, reader: Reader, selection: Json, prime: bool) -> _native.MessageSet:
    """A copy where that is cheap, as retention may delete them before they are sent."""
    totals = await scope.source.topics_async(**scope.selecting(**selection))
    store = scope.source._store
    is_cheap = (store and store.path is None) or sum(totals["bytes"]) + 200 * sum(
        totals["count"]
    ) < _MOST_COPIED_BYTES
    if is_cheap and not prime:
        copied: Messages = await reader.run_async()
        return _native.MessageSet(copied._table)
    return await run_async(reader._pin(reader._for_core()))


class Sending:
    def __init__(self, subject: Subject) -> None:
        self._subject = subject
        self._prepared: tuple[str, _Job] | None = None
        self._confirmed: tuple[str, _Job] | None = None

    def _is_own(self, job: _Job) -> bool:
        return self._subject.recorder is not None and job.target == self._subject.recorder.url

    def _offer(self, job: _Job) -> Json:
        offer = {
            "target": job.target,
            "count": job.count,
            "is_own": self._is_own(job),
            "warning": job.warning,
        }
        self._prepared = (ticket := secrets.token_urlsafe()), job
        return offer | {"ticket": ticket}

    async def prepare_publish(self, url: str, topic: str, payload: str, qos: int, retain: bool) -> Json:
        _native.check_topic(values.text("the topic", topic))
        message = (topic, values.text("the payload", payload), values.qos(qos), values.flag("retain", retain))

        async def send(client: Client, job: _Job) -> tuple[str, bool]:
            await client.publish_async(*message)
            job.done = 1
            return "Published.", False

        return self._offer(_Job(url, 1, send))

    async def prepare_replay(
        self, scope: Scope, url: str, view: Json, speed: float | None, retain: bool, prime: bool
    ) -> Json:
        selection = View.of(view).selection | {"verdict": "accept"}
        reader = scope.reader(**selection)
        fixed = await _fix(scope, reader, selection, prime)
        options = {"speed": speed, "retain": retain, "prime": prime, "timeout": _PATIENCE_SECONDS}
        preview = await _FixedReplay(
            fixed, reader, values.secret("the target", url), **options
        ).preview_async()
        if not (total := preview.messages):
            raise NoData("No message is selected. Widen the filter or the range.")

        async def send(client: Client, job: _Job) -> tuple[str, bool]:
            progress = {"progress": lambda done, _: setattr(job, "done", done)}
            report = await _FixedReplay(fixed, reader, client, **options, **progress).run_async()
            if (missing := total - report.sent - report.left_out - report.refused) > 0:
                return f"{plural(missing, 'message')} had been deleted from the stash.\n{report!r}", True
            return repr(report), bool(
                report.refused or report.unconfirmed or report.left_out > preview.withheld
            )

        return self._offer(_Job(url, total - preview.withheld, send, preview._warning()))

    async def _run(self, job: _Job) -> tuple[str, bool]:
        # The broker's password goes to that broker alone.
        options = {"url": job.url} | dict(self._subject.credentials if self._is_own(job) else {})
        try:
            async with await Client.connect_async(**options) as job.client:
                return await job.send(job.client, job)
        except Error as error:
            return str(error), True

    async def confirm(self, ticket: str) -> None:
        if self._confirmed and self._confirmed[0] == ticket:
            return
        if (status := self.status()) and status["outcome"] is None:
            raise InvalidInput("Another sending is under way. Stop it, or wait for its end.")
        if not self._prepared or self._prepared[0] != ticket:
            raise InvalidInput("This was prepared before a restart, or has been replaced. Start again.")
        self._confirmed, self._prepared = self._prepared, None
        self._confirmed[1].task = asyncio.create_task(self._run(self._confirmed[1]))

    async def stop(self, ticket: str) -> None:
        """Ends it, or if it has ended, forgets it."""
        if self._confirmed and self._confirmed[0] == ticket and (task := self._confirmed[1].task):
            self._confirmed = self._confirmed if task.cancel() else None

    def status(self) -> Json | None:
        """Of what was confirmed last. Every page shows it, so that none runs unseen."""
        if self._confirmed is None or (task := self._confirmed[1].task) is None:
            return None
        ticket, job = self._confirmed
        stopped = f"Stopped after {job.done:,} of {plural(job.count, 'message')}.", False
        outcome, has_failed = stopped if task.cancelled() else task.result() if task.done() else (None, False)
        return {
            "ticket": ticket,
            "target": job.target,
            "count": job.count,
            "done": min(job.done, job.count),
            "is_connected": outcome is None and job.client is not None and job.client.connected,
            "outcome": outcome,
            "has_failed": has_failed,
        }
