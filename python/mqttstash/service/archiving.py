"""Archives a stash at intervals."""

from __future__ import annotations

import time

from mqttstash._base.calls import wait
from mqttstash._base.runtime import log
from mqttstash.errors import Error
from mqttstash.service.plan import ArchivePlan
from mqttstash.store.stash import Stash

# Merging and indexing a long history go on over several turns, so that other stashes have theirs.
_UPKEEP_SECONDS = 20
_RETRY_SECONDS = 60


class Archiving:
    def __init__(self, stash: Stash, plan: ArchivePlan) -> None:
        self.stash, self.plan = stash, plan
        # A wrong login should show now.
        self.due = time.monotonic() + (0 if isinstance(plan.location, str) else plan.every)
        self.trouble: str | None = None

    def run(self, is_last: bool = False) -> None:
        """An unreachable archive must not stop the recording."""
        plan, name, began = self.plan, self.stash.name, time.monotonic()
        upkeep = 0 if is_last else _UPKEEP_SECONDS
        try:
            if count := wait(self.stash.store._core.archive(name, plan.location, None, plan.max_age, upkeep)):
                log.info("archived %d messages of %r", count, name)
            self.trouble, self.due = None, began + plan.every
        except Error as error:
            self.trouble = f"cannot archive {name!r}: {error}"
            self.due = time.monotonic() + min(plan.every, _RETRY_SECONDS)
            log.error("%s", self.trouble)
