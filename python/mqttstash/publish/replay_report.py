"""What a replay would do, and what it has done."""

from __future__ import annotations

from dataclasses import dataclass
from typing import Any, NamedTuple, Self

from mqttstash._base import display


@dataclass(frozen=True)
class ReplayPreview:
    """What a replay would process. If it loops until stopped, the Sparkplug counts are for one loop."""

    messages: int | None
    """None if it loops until stopped."""
    commands: int
    """Sparkplug's NCMD and DCMD."""
    deaths: int
    """Sparkplug's NDEATH and DDEATH."""
    host_states: int
    """Sparkplug's STATE."""
    withheld: int
    """Those of the three kinds that are left out, as they may have been recorded from the target."""

    def _warning(self) -> str | None:
        counts = {"command": self.commands, "death": self.deaths, "host state": self.host_states}
        if not (total := sum(counts.values())):
            return None
        kinds = ", ".join(display.plural(count, kind) for kind, count in counts.items() if count)
        warning = f"The selection has Sparkplug messages that may move or stop machines: {kinds}."
        if not self.withheld:
            return f"{warning} They are sent."
        which = "They" if self.withheld == total else f"Of these, {self.withheld:,}"
        return f"{warning} {which} may be from this broker, and are left out."


class Lateness(NamedTuple):
    """How long after their deadlines messages were sent, in seconds."""

    median: float
    p99: float
    max: float


@dataclass(frozen=True, repr=False)
class ReplayReport:
    """What became of a replay's messages."""

    sent: int
    acknowledged: int
    """Acknowledged by the broker, so only at QoS 1 and 2."""
    refused: int
    """Refused by the broker, or over a limit that it announced."""
    left_out: int
    """Not for publishing, such as `$SYS` topics, or Sparkplug commands for the broker that they came from."""
    changed: int
    """Changes to fit the target, such as a retain flag cleared or properties dropped."""
    unconfirmed: int
    """Sent, but the connection ended or the replay stopped before the broker confirmed them."""
    resent: int
    """Sent again after a reconnect, so possibly delivered twice."""
    reasons: dict[str, int]
    """Why messages were refused, left out or changed."""
    lateness: Lateness
    last_seq: int | None
    """The `seq` of the last message sent: `after=` resumes from there."""
    stopped: bool
    seconds: float

    @classmethod
    def _from_core(cls, raw: dict[str, Any], seconds: float) -> Self:
        kinds = ("refused", "left_out", "changed")
        return cls(
            **{
                name: raw[name]
                for name in ("sent", "acknowledged", "unconfirmed", "resent", "last_seq", "stopped")
            },
            refused=sum(raw["refused"].values()),
            left_out=sum(raw["left_out"].values()),
            changed=sum(raw["changed"].values()),
            reasons={
                f"{kind.replace('_', ' ')}: {why}": count
                for kind in kinds
                for why, count in raw[kind].items()
            },
            lateness=Lateness(*raw["lateness"]),
            seconds=seconds,
        )

    @property
    def ok(self) -> bool:
        """Whether it ran to the end and every message was delivered."""
        return not (self.refused or self.left_out or self.unconfirmed or self.stopped)

    def _facts(self) -> dict[str, object]:
        rare = ("refused", "left_out", "changed", "unconfirmed", "resent")
        facts: dict[str, object] = {"sent": self.sent, "acknowledged": self.acknowledged}
        facts |= {name.replace("_", " "): getattr(self, name) for name in rare if getattr(self, name)}
        return facts | (
            {"99% late by under": f"{self.lateness.p99 * 1000:.2f} ms"} if self.lateness.max else {}
        )

    def _title(self) -> str:
        if self.stopped:
            return f"Replay stopped after seq {self.last_seq or 0}"
        return f"Replay of {self.seconds:.2f} s"

    def __repr__(self) -> str:
        facts = ", ".join(
            f"{name} {value:,}" if isinstance(value, int) else f"{name} {value}"
            for name, value in self._facts().items()
        )
        return "\n".join(
            [
                f"{self._title()}: {facts}",
                *(f"  {count:,} {display.safe(why)}" for why, count in self.reasons.items()),
            ]
        )

    def _repr_html_(self) -> str:
        reasons = display.html_table(
            "", ["messages", "why"], [[count, why] for why, count in self.reasons.items()]
        )
        return display.html_facts(self._title(), self._facts()) + reasons
