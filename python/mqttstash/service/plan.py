"""What a configuration asks for, checked without touching a file or a broker."""

from __future__ import annotations

import os
from collections.abc import Iterable
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any, TypeAlias

from mqttstash import _native, config
from mqttstash._base import values
from mqttstash._base.calls import run
from mqttstash.errors import InvalidInput
from mqttstash.publish.forward import Forward
from mqttstash.publish.trigger import Trigger
from mqttstash.record.broker import Broker
from mqttstash.record.client import Client
from mqttstash.record.payloads import outgoing
from mqttstash.record.rule import Rule
from mqttstash.store.store import Store

Options: TypeAlias = dict[str, Any]

_FORWARD_KEYS = ("name", "topic", "where", "connection", "remap", "max_payload")


@dataclass(frozen=True)
class ConnectionPlan:
    """A Client or the Broker. It is replaced if it differs in more than its rules."""

    options: Options
    is_broker: bool = False
    certificates_written: tuple[int, ...] = ()
    rules: tuple[Rule, ...] = field(default=(), compare=False)


@dataclass(frozen=True)
class ForwardPlan:
    stash: str
    options: Options
    target: ConnectionPlan


@dataclass(frozen=True)
class TriggerPlan:
    stash: str
    options: Options
    publish: Options


@dataclass(frozen=True)
class ArchivePlan:
    folder: Path
    every: float


@dataclass
class Plan:
    """Each part by its name; an archive by its stash's."""

    metrics: tuple[str, int] | None = None
    stashes: dict[str, Options] = field(default_factory=dict)
    declared: list[str] | None = None
    """The stashes for which the file is the truth. None without a file."""
    archives: dict[str, ArchivePlan] = field(default_factory=dict)
    connections: dict[str, ConnectionPlan] = field(default_factory=dict)
    forwards: dict[str, ForwardPlan] = field(default_factory=dict)
    triggers: dict[str, TriggerPlan] = field(default_factory=dict)


def make_plan(setup: Options, existing_stashes: Iterable[str]) -> Plan:
    """Tries each part on a store in memory, and raises for the first that is wrong."""
    plan = Plan(_address(setup["metrics"]) if "metrics" in setup else None, declared=setup.get("declared"))
    with Store() as trial:
        for name, settings in setup.get("stashes", {}).items():
            with config.at(f"stashes.{name}"):
                _add_stash(plan, name, dict(settings), trial)
        _add_connections(plan, setup, trial)
        own = list(plan.stashes)
        for name in {*own, *existing_stashes}:
            trial.stash(name)
        for number, keys in enumerate(setup.get("forward", []), 1):
            with config.at(f"forward[{number}]"):
                _add_forward(plan, dict(keys), trial, own)
        for number, keys in enumerate(setup.get("triggers", []), 1):
            with config.at(f"triggers[{number}]"):
                _add_trigger(plan, dict(keys), trial, own)
    if "store" not in setup and plan.stashes:
        raise InvalidInput(f"the stash {own[0]!r} needs a store; name its file")
    return plan


def _address(text: str) -> tuple[str, int]:
    host, _, port = text.rpartition(":")
    if not (host and port.isdecimal() and int(port) < 65_536):
        raise InvalidInput(f"metrics must be HOST:PORT, like 127.0.0.1:9100, not {values.short_repr(text)}")
    return host.strip("[]"), int(port)


def _add_stash(plan: Plan, name: str, settings: Options, trial: Store) -> None:
    every = values.seconds("archive_every", settings.pop("archive_every", "10m"))
    if (folder := settings.pop("archive", None)) is not None:
        plan.archives[name] = ArchivePlan(Path(folder), every)
    trial.stash(name, **settings)
    plan.stashes[name] = settings


def _client_plan(options: Options, rules: tuple[Rule, ...], trial: Store) -> tuple[str, ConnectionPlan]:
    name = run(Client._check(**options, rules=rules, store=trial))
    tls = options.get("tls")
    files = [file for file in (tls.ca, tls.cert, tls.key) if file] if tls else []
    return name, ConnectionPlan(options, False, tuple(os.stat(file).st_mtime_ns for file in files), rules)


def _unused(name: str, taken: Iterable[str]) -> str:
    names = {*taken}
    return next(
        each for each in (name, *(f"{name} #{n + 2}" for n in range(len(names)))) if each not in names
    )


def _add_connections(plan: Plan, setup: Options, trial: Store) -> None:
    sessions = set[tuple[str, object]]()
    if "broker" in setup:
        options = dict(setup["broker"])
        rules = (*options.pop("rules", []), *setup.get("rules", []))
        with config.at("broker"):
            Broker._check(**options)
        plan.connections[options.get("name", "broker")] = ConnectionPlan(options, True, rules=rules)
    for number, keys in enumerate(setup.get("connections", []), 1):
        with config.at(f"connections[{number}]"):
            options = {"wait": False} | keys
            rules = (*options.pop("rules", []), *setup.get("rules", []))
            name, connection = _client_plan(options, rules, trial)
            if any(rule.stash for rule in rules) and options.get("persistent") is not False:
                if (session := (name, options.get("client_id"))) in sessions:
                    raise InvalidInput(f"an earlier connection is named {name!r} too; give each its own name")
                sessions.add(session)
            plan.connections[_unused(name, plan.connections)] = connection
    for connection in plan.connections.values():
        for rule in connection.rules:
            if rule.stash and rule.enabled:
                plan.stashes.setdefault(str(rule.stash), {})


def _stash_of(plan: Plan, keys: Options, trial: Store, own: list[str]) -> str:
    if "stash" not in keys and len(own) != 1:
        raise InvalidInput("'stash' is missing; it may be left out only where there is one")
    name: str = keys.pop("stash") if "stash" in keys else own[0]
    if name not in trial:
        raise InvalidInput(f"there is no stash named {name!r}, and no rule that makes it")
    return name


def _add_forward(plan: Plan, keys: Options, trial: Store, own: list[str]) -> None:
    stash = _stash_of(plan, keys, trial, own)
    options = {key: keys.pop(key) for key in _FORWARD_KEYS if key in keys}
    if options["name"] in plan.forwards:
        raise InvalidInput(f"an earlier forward is named {options['name']!r} too")
    Forward(trial[stash], keys["url"], **options)
    plan.forwards[options["name"]] = ForwardPlan(stash, options, _client_plan(keys, (), trial)[1])


def _add_trigger(plan: Plan, keys: Options, trial: Store, own: list[str]) -> None:
    stash, publish = _stash_of(plan, keys, trial, own), {"qos": 1, "retain": False} | keys.pop("publish")
    name = keys.pop("name", publish["topic"])
    Trigger(trial[stash], **keys, do=print)
    _native.check_topic(publish["topic"])
    outgoing(publish["topic"], publish.get("payload", ""), publish["qos"], publish["retain"])
    if "connection" in publish and publish["connection"] not in plan.connections:
        raise InvalidInput(
            f"there is no connection named {publish['connection']!r}; there are {', '.join(plan.connections)}"
        )
    plan.triggers[_unused(name, plan.triggers)] = TriggerPlan(stash, keys, publish)
