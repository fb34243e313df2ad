"""What the page shows, as the arguments of our public calls. The page counts time in microseconds."""

from __future__ import annotations

from dataclasses import dataclass
from typing import Any, TypeAlias

from mqttstash import _native
from mqttstash._base import values
from mqttstash.errors import InvalidInput

Json: TypeAlias = dict[str, Any]

EARLIEST = "0001-01-02T00:00Z"
_YEAR_1, _YEAR_10000 = -62_135_596_800_000_000, 253_402_300_799_000_000


def moment(time: object) -> str:
    instant = values.EPOCH + values.integer("a time", time, _YEAR_1, _YEAR_10000) * values.MICROSECOND
    return instant.isoformat().replace("+00:00", "Z")


def given(**arguments: Any) -> Json:
    return {name: value for name, value in arguments.items() if value is not None}


def period(since: int | None, until: int | None) -> Json:
    """The page's `until` is inclusive, so that a message at the cursor is seen."""
    return given(
        since=None if since is None else moment(since), until=None if until is None else moment(until + 1)
    )


def with_birth(topic: str) -> list[str]:
    """The filter for one topic. Sparkplug data also needs its births, which hold the first values."""
    return [
        _native.topic_filter_for(name)
        for name in (topic, _native.sparkplug_birth_topic(topic))
        if name is not None
    ]


def is_sparse(topic: str) -> bool:
    """Whether its messages have only the values that changed, as Sparkplug's data has."""
    return _native.sparkplug_birth_topic(topic) is not None


@dataclass(frozen=True)
class View:
    filter: str | None = None
    where: str | None = None
    node: str | None = None
    """The chosen row of the tree."""
    is_branch: bool = False
    since: int | None = None
    until: int | None = None

    @classmethod
    def of(cls, parts: Json) -> View:
        return cls(**parts)

    @property
    def topic(self) -> str | None:
        """The topic filter, narrowed to the chosen row."""
        if self.node is None:
            return self.filter
        node = _native.topic_filter_for(values.text("a topic", self.node))
        if not self.is_branch:
            return node
        depth, levels = node.count("/") + 1, (self.filter or "#").split("/")
        return "/".join([node, *(["#"] if "#" in levels[:depth] else levels[depth:])])

    @property
    def selection(self) -> Json:
        """What is listed, exported and replayed."""
        return given(topic=self.topic, where=self.where) | period(self.since, self.until)


def few(name: str, items: object, most: int) -> list[Any]:
    if not isinstance(items, list) or len(items) > most:
        raise InvalidInput(f"{name} must be a list of at most {most:,}")
    return items
