"""Makes the store's settings those of the plan, in an order that deletes nothing too early."""

from __future__ import annotations

import contextlib
import json
import math
from typing import Any

from mqttstash._base import archives
from mqttstash._base.calls import wait
from mqttstash._base.options import marks
from mqttstash._base.runtime import log
from mqttstash.config import keys
from mqttstash.errors import FileError, NotFound
from mqttstash.service.plan import Plan
from mqttstash.store.store import UNLIMITED, Store

_NOTE = "configuration"
# Recording waits no longer than this for a bucket.
_BUCKET_SECONDS = 5
_NO_LIMITS: dict[str, Any] = {"max_age": UNLIMITED, "max_messages": UNLIMITED, "max_bytes": UNLIMITED}
_NO_SETTINGS: dict[str, Any] = _NO_LIMITS | {
    key: mark.value for key, mark in marks(keys.StashSettings, keys.WhenRemoved)
}


class StashSettings:
    """The store notes what the file declared, so that what is taken out of it ends, also between runs."""

    def __init__(self, store: Store) -> None:
        self._store = store
        noted = json.loads(wait(store._core.notes(_NOTE)).get(_NOTE, "{}"))
        self._stashes: list[str] = noted.get("stashes", [])
        self._archives: list[list[str]] = noted.get("archives", [])
        self._forwards: list[list[str]] = noted.get("forwards", [])
        self._alarms: list[str] = noted.get("alarms", [])
        # So that a forward that is put back does not send everything again.
        self._removed_forwards: dict[str, int] = noted.get("removed_forwards", {})

    def _infos(self) -> Any:
        """Unlike a read, this applies no retention."""
        return wait(self._store._core.status(False))["stashes"]

    def prepare(self, plan: Plan) -> None:
        """Lifts the limits that the plan decides on, and holds retention for its archives and forwards."""
        existing = self._infos()
        undeclared = [] if plan.declared is None else [name for name in self._stashes if name in existing]
        for name in dict.fromkeys([*undeclared, *plan.stashes]):
            is_declared = name in undeclared or name in (plan.declared or ())
            given = plan.stashes.get(name, {})
            self._store.stash(
                name, **{key: _NO_LIMITS[key] for key in _NO_LIMITS if is_declared or key in given}
            )
        for name, archive in plan.archives.items():
            try:
                registering = self._store._core.register_archive(name, archive.location)
                if registering.wait(_BUCKET_SECONDS if isinstance(archive.location, str) else math.inf, True):
                    registering.result()
                else:
                    registering.cancel()
                    raise FileError(f"{archive.location} does not answer")
            except FileError as error:
                # A new folder may be a mistake. Retention waits for a known one, and for a bucket.
                if archives.key(archive.location) not in self._infos()[name].archives:
                    raise
                log.error("cannot archive %r for now: %s", name, error)
        for name, forward in plan.forwards.items():
            after = self._removed_forwards.get(json.dumps([forward.stash, name]), 0)
            if name not in self._infos()[forward.stash].forwards:
                wait(self._store._core.register_forward(forward.stash, name, after))
                self._forwards.append([forward.stash, name])

    def finish(self, plan: Plan) -> None:
        """Sets the limits. The forwards that are not in the plan must have stopped."""
        if plan.declared is not None:
            self._end_what_was_removed(plan)
        for name, settings in plan.stashes.items():
            defaults: dict[str, Any] = _NO_SETTINGS if name in (plan.declared or ()) else {}
            self._store.stash(name, **{**defaults, **settings})

    def _end_what_was_removed(self, plan: Plan) -> None:
        planned = [[name, archives.key(archive.location)] for name, archive in plan.archives.items()]
        forwards = [[forward.stash, name] for name, forward in plan.forwards.items()]
        for stash, folder in (each for each in self._archives if each not in planned):
            with contextlib.suppress(NotFound):
                self._store[stash].forget_archive(folder)
                log.info("retention in %r no longer waits for %s", stash, folder)
        for stash, name in (each for each in self._forwards if each not in forwards):
            with contextlib.suppress(NotFound, KeyError):
                self._removed_forwards[json.dumps([stash, name])] = self._store[stash].forwards[name]
                self._store[stash].forget_forward(name)
                log.info("retention in %r no longer waits for the forward %r", stash, name)
        for name in (each for each in self._alarms if each not in plan.alarms):
            with contextlib.suppress(NotFound):
                self._store.forget_alarm(name)
        self._alarms = list(plan.alarms)
        for stash in (self._infos().keys() & self._stashes) - {*(plan.declared or ())}:
            # Decoders stay, as the messages that are left still need them.
            self._store.stash(stash, keep_latest=False)
        self._stashes, self._archives, self._forwards = plan.declared or [], planned, forwards
        noted = {
            "stashes": self._stashes,
            "archives": planned,
            "forwards": forwards,
            "alarms": self._alarms,
            "removed_forwards": self._removed_forwards,
        }
        wait(self._store._core.save_notes({_NOTE: json.dumps(noted)}))
