"""Keeps a configuration running, reloads it, and answers for it."""

from __future__ import annotations

import json
import threading
import time
from collections.abc import Callable
from typing import TYPE_CHECKING

from mqttstash import _native
from mqttstash._base.calls import wait
from mqttstash._base.runtime import log
from mqttstash.errors import Error
from mqttstash.http.access import Listening
from mqttstash.record.client import Client
from mqttstash.service import status
from mqttstash.service.parts import Parts
from mqttstash.service.plan import Plan
from mqttstash.service.stashes import StashSettings
from mqttstash.store.store import Store

if TYPE_CHECKING:
    from mqttstash.http.background import BackgroundServer
    from mqttstash.service.metrics import MetricsServer

_FIRST_ATTEMPT_SECONDS = 3


class Service:
    """Becomes the store's owner. `load` gives the plan for a reload."""

    def __init__(self, store: Store | None, load: Callable[[], Plan]) -> None:
        self.store, self._load, self.parts, self._plan = store, load, Parts(store), Plan()
        self._metrics: MetricsServer | None = None
        self._http: BackgroundServer | None = None
        self._refused_reload: str | None = None
        self._changing, self._stopped = threading.Lock(), threading.Event()
        self._requests = None if store is None else wait(_native.ServiceRequests.open(store._core))
        self._settings = None if store is None else StashSettings(store)
        self._is_starting = True

    def start(self, plan: Plan) -> None:
        """Returns once each connection has had its first attempt, or has been slow about it."""
        with self._changing:
            threading.Thread(target=self._answer_requests, name="mqttstash-service", daemon=True).start()
            self._apply(plan)
            self._is_starting = False

    def _apply(self, plan: Plan) -> None:
        self.parts.check_port(plan)
        if self._settings:
            self._settings.prepare(plan)
        self._serve_metrics(plan.metrics)
        self._serve_http(plan.http)
        self.parts.change_to(plan)
        if self._settings:
            self._settings.finish(plan)
        self._plan, deadline = plan, time.monotonic() + _FIRST_ATTEMPT_SECONDS
        clients = [each for _, each in self.parts.connections.values() if isinstance(each, Client)]
        clients += [forward._started()[1] for _, forward in self.parts.forwards.values()]
        while time.monotonic() < deadline and not all(client._core.has_tried for client in clients):
            time.sleep(0.005)

    def _serve_metrics(self, address: tuple[str, int] | None) -> None:
        if self._metrics is not None and self._metrics.address != address:
            self._metrics.close()
            self._metrics = None
        if self._metrics is None and address is not None:
            from mqttstash.service.metrics import MetricsServer

            self._metrics = MetricsServer(address, lambda: self.status(catches_up=False))

    def _serve_http(self, listening: Listening | None) -> None:
        if self._http is not None and self._http.listening != listening:
            self._http.close()
            self._http = None
        if self._http is None and listening is not None and self.store is not None:
            from mqttstash.http.background import BackgroundServer

            self._http = BackgroundServer(
                self.store._subject(None), listening, lambda: self.status(catches_up=False)
            )

    def reload(self) -> str | None:
        """Returns why the configuration was refused, if it was. The old one then goes on."""
        with self._changing:
            if self._stopped.is_set():
                return "the service is stopping"
            try:
                plan, old = self._load(), self._plan
                try:
                    self._apply(plan)
                except (Error, OSError):
                    self._apply(old)
                    raise
            except (Error, OSError) as error:
                self._refused_reload = str(error)
                log.error("the new configuration is refused, and the old one goes on: %s", error)
            else:
                self._refused_reload = None
                log.info("reloaded")
            return self._refused_reload

    def keep_up(self) -> None:
        """Archives what is due. Raises if a connection has stopped for good, as after a failed write."""
        # A reload that is under way closes connections.
        if self._changing.acquire(blocking=False):
            try:
                for _, connection in self.parts.connections.values():
                    connection.check()
            finally:
                self._changing.release()
        for archiving in self.parts.archives.values():
            if time.monotonic() >= archiving.due:
                archiving.run()

    def status(self, catches_up: bool = True) -> status.Status:
        found: status.Status = {"problems": [], "stashes": [], "forwards": []}
        stashes: dict[str, _native.StashInfo] = {}
        if self.store is not None and self.store.path is not None:
            core = wait(self.store._core.status(catches_up))
            found, stashes = status.of_store(self.store.path, core), core["stashes"]
        parts, forwards = self.parts, self.parts.forwards.copy()
        found["connections"] = [
            status.of_connection(name, each) for name, (_, each) in parts.connections.copy().items()
        ]
        found["triggers"] = [
            status.of_trigger(name, each) for name, (_, each) in parts.triggers.copy().items()
        ]
        found["alarms"] = [status.of_alarm(name, each) for name, (_, each) in parts.alarms.copy().items()]
        for stored in found["forwards"]:
            if (running := forwards.get(stored["name"])) and running[0].stash == stored["stash"]:
                stored |= status.of_forward(running[1])
        found["problems"] += [each.trouble for each in parts.archives.values() if each.trouble]
        found["problems"] += ["it is starting"] if self._is_starting else []
        return status.judged(found | {"refused_reload": self._refused_reload}, stashes)

    def _answer_requests(self) -> None:
        while self._requests is not None and not self._stopped.is_set():
            if request := wait(self._requests.next()):
                # On a thread of its own, so that a status does not wait for a reload.
                threading.Thread(target=self._answer, args=(request,), daemon=True).start()
            del request
        self._requests = None

    def _answer(self, request: _native.ServiceRequest) -> None:
        request.answer(json.dumps({"refused": self.reload()} if request.is_reload else self.status()))

    def stop(self) -> bool:
        """Flushes and archives. Returns whether the archives are complete."""
        self._stopped.set()
        with self._changing:
            self._serve_metrics(None)
            self._serve_http(None)
            archives = list(self.parts.archives.values())
            self.parts.change_to(Plan())
        for archiving in archives:
            archiving.run(is_last=True)
        return not any(archiving.trouble for archiving in archives)
