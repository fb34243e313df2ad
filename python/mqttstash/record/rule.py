"""A rule: which messages to stash, accept or deny."""

from __future__ import annotations

from collections.abc import Iterable
from dataclasses import KW_ONLY, asdict, dataclass
from typing import TYPE_CHECKING

from mqttstash import _native
from mqttstash._base import values
from mqttstash._base.protocols import StashLike
from mqttstash.errors import InvalidInput

if TYPE_CHECKING:
    from ipaddress import IPv4Address, IPv4Network, IPv6Address, IPv6Network


@dataclass(frozen=True, repr=False)
class Rule:
    """Rules run on each message, lowest priority number first, and ties in list order.

    A matching rule stashes the message if it names a stash, and then acts. The default verdict is accept.

    Args:
        topic: An MQTT filter.
        stash: The stash, or its name. One that is missing is created.
        action: `continue` leaves the decision to later rules; `accept` and `deny` end the chain.
        when: `accepted` or `denied`: stash by the final verdict, wherever the rule is in the chain.
        client_id: Only from this publisher. Like `username` and `source_ip`, only on a Broker.
        source_ip: An address, or a network such as `10.0.0.0/8`.
    """

    topic: str
    _: KW_ONLY
    stash: str | StashLike | None = None
    action: str = "continue"
    priority: int = 100
    when: str | None = None
    client_id: str | None = None
    username: str | None = None
    source_ip: str | IPv4Address | IPv4Network | IPv6Address | IPv6Network | None = None
    label: str | None = None
    enabled: bool = True

    def __post_init__(self) -> None:
        checked = {
            "topic": values.text("a rule's topic", self.topic),
            "stash": values.optional_text("stash", getattr(self.stash, "name", self.stash)),
            "action": values.choice("action", self.action, ["continue", "accept", "deny"]),
            "priority": values.integer("priority", self.priority, -(2**31), 2**31),
            "when": None if self.when is None else values.choice("when", self.when, ["accepted", "denied"]),
            "source_ip": None if self.source_ip is None else str(self.source_ip),
            "enabled": values.flag("enabled", self.enabled),
            **{
                name: values.optional_text(name, getattr(self, name))
                for name in ("client_id", "username", "label")
            },
        }
        for name, value in checked.items():
            object.__setattr__(self, name, value)
        self._for_core()

    def _for_core(self) -> _native.Rule:
        return _native.Rule(**{name: value for name, value in vars(self).items() if name != "label"})

    def __repr__(self) -> str:
        arguments = [
            f"{name}={value!r}" for name, value in asdict(self).items() if value != getattr(Rule, name, value)
        ]
        return f"Rule({', '.join([repr(self.topic), *arguments])})"


def as_rules(rules: Rule | Iterable[Rule]) -> tuple[Rule, ...]:
    listed = tuple(rules) if isinstance(rules, Iterable) and not isinstance(rules, str) else (rules,)
    for rule in listed:
        if not isinstance(rule, Rule):
            raise InvalidInput(
                "rules takes Rule objects, like Rule('plant/#', stash='plant'), "
                f"not {values.short_repr(rule)}"
            )
    return tuple(rule for rule in listed if isinstance(rule, Rule))


def core_rules(rules: Iterable[Rule]) -> list[_native.Rule]:
    return [rule._for_core() for rule in rules]
