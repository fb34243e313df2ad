"""What the payloads hold."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import dataclass

from mqttstash._base.display import plural
from mqttstash.read.messages import Overview

_MOST_NOTES = 5


@dataclass(frozen=True)
class Undecoded:
    """A topic with payloads that did not decode."""

    topic: str
    count: int
    reason: str
    suggestion: str | None
    """A decoder that would read the first of them."""


class Fields(Overview):
    """A row per field."""

    undecoded: Sequence[Undecoded] = ()
    """The topics with payloads that did not decode."""

    def _notes(self) -> list[str]:
        groups: dict[tuple[str, str | None, str], list[Undecoded]] = {}
        for found in self.undecoded:
            groups.setdefault((found.reason, found.suggestion, found.topic.partition("/")[0]), []).append(
                found
            )
        notes = [_advice(group) for group in groups.values()]
        more = (
            [f"… and more; all {len(self.undecoded):,} topics are in undecoded"]
            if len(notes) > _MOST_NOTES
            else []
        )
        return [*notes[:_MOST_NOTES], *more, *self._table.notes] if notes else super()._notes()


def _advice(group: list[Undecoded]) -> str:
    first, shared = group[0], []
    for levels in zip(*(found.topic.split("/") for found in group), strict=False):
        if len(set(levels)) > 1:
            break
        shared.append(levels[0])
    topics = first.topic if len(group) == 1 else "/".join([*shared, "#"])
    count = sum(found.count for found in group)
    what = f"{plural(count, 'payload')} on {topics!r} did not decode ({first.reason})"
    if first.suggestion:
        return f"{what}; try decode={{{topics!r}: {first.suggestion!r}}}"
    if first.reason.startswith(("binary, and has", "protobuf")):
        return f"{what}; try decode= with a Protobuf or a Struct"
    return what
