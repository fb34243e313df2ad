"""Archives a stash at intervals."""

from __future__ import annotations

import time

from mqttstash._base.runtime import log
from mqttstash.errors import Error
from mqttstash.service.plan import ArchivePlan
from mqttstash.store.stash import Stash


class Archiving:
    def __init__(self, stash: Stash, plan: ArchivePlan) -> None:
        self.stash, self.plan, self.due = stash, plan, time.monotonic() + plan.every
        self.trouble: str | None = None

    def run(self) -> None:
        """An unreachable folder must not stop the recording."""
        self.due = time.monotonic() + self.plan.every
        try:
            if count := self.stash.archive(self.plan.folder):
                log.info("archived %d messages of %r", count, self.stash.name)
            self.trouble = None
        except Error as error:
            self.trouble = f"cannot archive {self.stash.name!r}: {error}"
            log.error("%s", self.trouble)
