"""Short names for a legend."""

from __future__ import annotations

from mqttstash._base.display import safe

_WIDTH = 48


def distinct_labels(names: list[str]) -> list[str]:
    """Long topics lose the levels that they all share. Labels that would still be alike get a number."""
    labels = names = [safe(name[:10_000]) for name in names]
    if any(len(name) > _WIDTH for name in names):
        levels = [name.split("/") for name in names]
        shared = {place for place, level in enumerate(zip(*levels, strict=False)) if len(set(level)) == 1}
        labels = [_without(own, shared - {len(own) - 1}) for own in levels]
    half = _WIDTH // 2
    labels = [label if len(label) <= _WIDTH else f"{label[:half]}…{label[1 - half :]}" for label in labels]
    return [
        label if labels.count(label) == 1 else f"{label} ({number})" for number, label in enumerate(labels, 1)
    ]


def _without(levels: list[str], places: set[int]) -> str:
    return "/".join(
        "…" if place in places else level
        for place, level in enumerate(levels)
        if not {place - 1, place} <= places
    )
