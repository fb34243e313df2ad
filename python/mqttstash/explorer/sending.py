"""Publishing and replaying from the page. Each is prepared first, and sent once its user has confirmed it."""

from __future__ import annotations

import asyncio
import secrets
from collections.abc import Awaitable, Callable
from dataclasses import dataclass

from mqttstash import _native
from mqttstash._base import values
from mqttstash.errors import Error, InvalidInput, NoData
from mqttstash.explorer.subject import Explorable, Subject
from mqttstash.explorer.view import Json, View
from mqttstash.publish.replay import Replay
from mqttstash.read.reader import Reader
from mqttstash.record.client import Client


@dataclass
class _Job:
    url: str
    count: int
    send: Callable[[Client, _Job], Awaitable[str]]
    """Returns the outcome in words."""
    warning: str | None = None
    done: int = 0
    task: asyncio.Task[str] | None = None


class Sending:
    def __init__(self, subject: Subject) -> None:
        self._subject = subject
        self._jobs: dict[str, _Job] = {}

    def _is_own(self, url: str) -> bool:
        return self._subject.recorder is not None and url == self._subject.recorder.url

    def _prepared(self, job: _Job) -> Json:
        target = _native.shown_url(values.secret("the target", job.url), False)
        ticket = secrets.token_urlsafe()
        self._jobs = {key: other for key, other in self._jobs.items() if other.task and not other.task.done()}
        self._jobs[ticket] = job
        return {
            "ticket": ticket,
            "target": target,
            "count": job.count,
            "is_own": self._is_own(target),
            "warning": job.warning,
        }

    async def prepare_publish(self, url: str, topic: str, payload: str, qos: int, retain: bool) -> Json:
        _native.check_topic(values.text("the topic", topic))
        message = (topic, values.text("the payload", payload), values.qos(qos), values.flag("retain", retain))

        async def send(client: Client, job: _Job) -> str:
            await client.publish_async(*message)
            job.done = 1
            return "Published."

        return self._prepared(_Job(url, 1, send))

    async def prepare_replay(self, source: Explorable, url: str, view: Json, speed: float | None) -> Json:
        selection = View.of(view).selection
        count = await Reader(source, **selection, verdict="accept").count_async()
        if not count:
            raise NoData("No message is selected. Widen the filter or the range.")
        # No more is sent than was confirmed, whatever has been recorded since.
        reader = Reader(source, **selection, limit=count)
        pace = None if speed is None else values.positive("speed", speed)

        async def send(client: Client, job: _Job) -> str:
            replay = Replay(reader, client, speed=pace, progress=lambda done, _: setattr(job, "done", done))
            return repr(await replay.run_async())

        preview = await Replay(reader, values.secret("the target", url)).preview_async()
        return self._prepared(_Job(url, count - preview.withheld, send, preview._warning()))

    def _job(self, ticket: str) -> _Job:
        if ticket not in self._jobs:
            raise InvalidInput("This was prepared before a restart, or has been replaced. Start again.")
        return self._jobs[ticket]

    async def _run(self, job: _Job) -> str:
        # The broker's password goes to that broker alone.
        is_own = self._is_own(_native.shown_url(job.url, False))
        options = {"url": job.url} | dict(self._subject.credentials if is_own else {})
        async with await Client.connect_async(**options) as client:
            return await job.send(client, job)

    async def confirm(self, ticket: str) -> None:
        job = self._job(ticket)
        job.task = job.task or asyncio.create_task(self._run(job))

    async def stop(self, ticket: str) -> None:
        if task := self._job(ticket).task:
            task.cancel()

    async def progress(self, ticket: str) -> Json:
        job = self._job(ticket)
        if job.task is None or not job.task.done():
            return {"done": job.done, "outcome": None, "has_failed": False}
        try:
            outcome = "Stopped." if job.task.cancelled() else job.task.result()
        except Error as error:
            return {"done": job.done, "outcome": str(error), "has_failed": True}
        return {"done": job.done, "outcome": outcome, "has_failed": False}
