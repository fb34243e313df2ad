"""What a configuration asks for, checked without touching a file or a broker."""

from __future__ import annotations

import os
from collections.abc import Callable, Iterable
from dataclasses import dataclass, field
from typing import TypeAlias

from mqttstash import _native
from mqttstash._base import archives, values
from mqttstash._base.calls import run
from mqttstash.alarms.alarm import Alarm, Publish
from mqttstash.config import keys, part
from mqttstash.config.checking import at
from mqttstash.errors import Closed, InvalidInput
from mqttstash.http.access import Listening, checked_token
from mqttstash.publish.forward import Forward
from mqttstash.publish.trigger import Trigger
from mqttstash.record.broker import Broker
from mqttstash.record.client import Client
from mqttstash.record.payloads import outgoing
from mqttstash.record.rule import Rule
from mqttstash.store.store import Store


@dataclass(frozen=True)
class ClientPlan:
    """A Client is replaced if this differs in more than its rules, and so is the Broker."""

    options: keys.ConnectionSettings
    certificates_written: tuple[int, ...]
    rules: tuple[Rule, ...] = field(compare=False)


@dataclass(frozen=True)
class BrokerPlan:
    options: keys.BrokerSettings
    users: dict[str, str] | None
    rules: tuple[Rule, ...] = field(compare=False)


ConnectionPlan: TypeAlias = ClientPlan | BrokerPlan


@dataclass(frozen=True)
class ForwardPlan:
    stash: str
    options: keys.ForwardSettings
    target: ClientPlan


@dataclass(frozen=True)
class TriggerPlan:
    stash: str
    options: keys.TriggerSettings
    publish: keys.PublishKeys


@dataclass(frozen=True)
class AlarmPlan:
    stash: str
    options: keys.AlarmSettings = field(repr=False)
    publish: keys.AlarmPublishKeys | None

    def alarm(self, store: Store, client: Callable[[str | None], Client]) -> Alarm:
        """`client` gives that of the connection which is named, if one is."""
        publish: Publish | None = None
        if (wanted := self.publish) is not None:
            publish = {
                "topic": wanted["topic"],
                "qos": wanted.get("qos", 1),
                "client": lambda: client(wanted.get("connection")),
            }
        return Alarm(store[self.stash], **self.options, publish=publish)


@dataclass(frozen=True)
class ArchivePlan:
    location: archives.Location
    every: float
    max_age: int | None


@dataclass
class Plan:
    """Each part by its name; an archive by its stash's."""

    metrics: tuple[str, int] | None = None
    http: Listening | None = None
    stashes: dict[str, keys.StashSettings] = field(default_factory=dict)
    declared: list[str] | None = None
    """The stashes for which the file is the truth. None without a file."""
    archives: dict[str, ArchivePlan] = field(default_factory=dict)
    connections: dict[str, ConnectionPlan] = field(default_factory=dict)
    forwards: dict[str, ForwardPlan] = field(default_factory=dict)
    triggers: dict[str, TriggerPlan] = field(default_factory=dict)
    alarms: dict[str, AlarmPlan] = field(default_factory=dict)


def make_plan(setup: keys.Config, declared: list[str] | None, existing_stashes: Iterable[str]) -> Plan:
    """Tries each part on a store in memory, and raises for the first that is wrong."""
    plan = Plan(
        _address("metrics", setup["metrics"]) if "metrics" in setup else None,
        _listening(setup),
        declared=declared,
    )
    with Store() as trial:
        for name, stash in setup.get("stashes", {}).items():
            with at(f"stashes.{name}"):
                _add_stash(plan, name, stash, trial)
        _add_connections(plan, setup, trial)
        own = list(plan.stashes)
        for name in {*own, *existing_stashes}:
            trial.stash(name)
        for number, forward in enumerate(setup.get("forward", []), 1):
            with at(f"forward[{number}]"):
                _add_forward(plan, forward, trial, own)
        for number, trigger in enumerate(setup.get("triggers", []), 1):
            with at(f"triggers[{number}]"):
                _add_trigger(plan, trigger, trial, own)
        for number, alarm in enumerate(setup.get("alarms", []), 1):
            with at(f"alarms[{number}]"):
                _add_alarm(plan, alarm, trial, own)
    if "store" not in setup and plan.stashes:
        raise InvalidInput(f"the stash {own[0]!r} needs a store; name its file")
    return plan


def _address(key: str, text: str) -> tuple[str, int]:
    host, _, port = text.rpartition(":")
    if not (host and port.isdecimal() and int(port) < 65_536):
        example = 9100 if key == "metrics" else 8318
        raise InvalidInput(
            f"{key} must be HOST:PORT, like 127.0.0.1:{example}, not {values.short_repr(text)}"
        )
    return host.strip("[]"), int(port)


def _listening(setup: keys.Config) -> Listening | None:
    if "http" not in setup:
        if stray := [key for key in setup if key.startswith("http_")]:
            raise InvalidInput(f"{stray[0]} needs http, the address to listen on")
        return None
    if "store" not in setup:
        raise InvalidInput("http serves a store; name its file")
    tls = setup.get("http_tls")
    files = (tls["cert"], tls["key"]) if tls else None
    listening = Listening(
        *_address("http", setup["http"]),
        checked_token(setup.get("http_token_env")),
        files,
        _written(files or ()),
    )
    listening.check()
    return listening


def _written(files: Iterable[values.PathLike]) -> tuple[int, ...]:
    return tuple(os.stat(file).st_mtime_ns for file in files)


def _add_stash(plan: Plan, name: str, table: keys.StashKeys, trial: Store) -> None:
    every = values.seconds("archive_every", table.get("archive_every", "10m"))
    age = (
        values.microseconds("archive_max_age", table["archive_max_age"])
        if "archive_max_age" in table
        else None
    )
    if age is not None and (age <= 0 or "archive" not in table):
        raise InvalidInput("archive_max_age must be above zero, and goes with an archive")
    if "archive" in table:
        plan.archives[name] = ArchivePlan(archives.location("archive", table["archive"]), every, age)
    plan.stashes[name] = part(keys.StashSettings, table)
    trial.stash(name, **plan.stashes[name])


def _client_plan(
    options: keys.ConnectionSettings, rules: tuple[Rule, ...], trial: Store
) -> tuple[str, ClientPlan]:
    options.setdefault("wait", False)
    name = run(Client._check(**options, rules=rules, store=trial))
    tls = options.get("tls")
    files = [file for file in (tls.ca, tls.cert, tls.key) if file] if tls else []
    return name, ClientPlan(options, _written(files), rules)


def _unused(name: str, taken: Iterable[str]) -> str:
    names = {*taken}
    return next(
        each for each in (name, *(f"{name} #{n + 2}" for n in range(len(names)))) if each not in names
    )


def _add_connections(plan: Plan, setup: keys.Config, trial: Store) -> None:
    sessions = set[tuple[str, object]]()
    if (broker := setup.get("broker")) is not None:
        settings, users = part(keys.BrokerSettings, broker), None
        if "users" in broker:
            users = {
                name: values.secret(f"the password of {name!r}", keys.password(user))
                for name, user in broker["users"].items()
            }
        rules = (*broker.get("rules", []), *setup.get("rules", []))
        with at("broker"):
            Broker._check(**settings, users=users)
        plan.connections[settings.get("name", "broker")] = BrokerPlan(settings, users, rules)
    for number, table in enumerate(setup.get("connections", []), 1):
        with at(f"connections[{number}]"):
            options = part(keys.ConnectionSettings, table)
            rules = (*table.get("rules", []), *setup.get("rules", []))
            name, connection = _client_plan(options, rules, trial)
            if any(rule.stash for rule in rules) and options.get("persistent") is not False:
                if (session := (name, options.get("client_id"))) in sessions:
                    raise InvalidInput(f"an earlier connection is named {name!r} too; give each its own name")
                sessions.add(session)
            plan.connections[_unused(name, plan.connections)] = connection
    for rule in (rule for each in plan.connections.values() for rule in each.rules):
        if rule.stash and rule.enabled:
            plan.stashes.setdefault(str(rule.stash), {})


def _stash_of(name: str | None, trial: Store, own: list[str]) -> str:
    if name is None and len(own) != 1:
        raise InvalidInput("'stash' is missing; it may be left out only where there is one")
    name = own[0] if name is None else name
    if name not in trial:
        raise InvalidInput(f"there is no stash named {name!r}, and no rule that makes it")
    return name


def _add_forward(plan: Plan, table: keys.ForwardKeys, trial: Store, own: list[str]) -> None:
    stash, options = _stash_of(table.get("stash"), trial, own), part(keys.ForwardSettings, table)
    if options["name"] in plan.forwards:
        raise InvalidInput(f"an earlier forward is named {options['name']!r} too")
    Forward(trial[stash], table["url"], **options)
    _, target = _client_plan(part(keys.ConnectionSettings, part(keys.ClientSettings, table)), (), trial)
    plan.forwards[options["name"]] = ForwardPlan(stash, options, target)


def _add_trigger(plan: Plan, table: keys.TriggerKeys, trial: Store, own: list[str]) -> None:
    stash, options = _stash_of(table.get("stash"), trial, own), part(keys.TriggerSettings, table)
    publish: keys.PublishKeys = {"qos": 1, "retain": False, **table["publish"]}
    name = table.get("name", publish["topic"])
    Trigger(trial[stash], **options, do=print)
    _native.check_topic(publish["topic"])
    outgoing(publish["topic"], publish.get("payload", ""), publish["qos"], publish["retain"])
    _check_connection(plan, publish.get("connection"))
    plan.triggers[_unused(name, plan.triggers)] = TriggerPlan(stash, options, publish)


def _check_connection(plan: Plan, name: str | None) -> None:
    if name is not None and name not in plan.connections:
        raise InvalidInput(f"there is no connection named {name!r}; there are {', '.join(plan.connections)}")


def alarm_settings(table: keys.AlarmKeys) -> keys.AlarmSettings:
    options = part(keys.AlarmSettings, table)
    if "notify_env" in table:
        if not (urls := keys.from_environment(table["notify_env"], "Apprise URLs").split()):
            raise InvalidInput(f"the environment variable {table['notify_env']} holds no URL")
        options["notify"] = [
            *values.texts("notify", options.get("notify", [])),
            *(url.rstrip(",") for url in urls),
        ]
    return options


def _no_client(_: str | None) -> Client:
    raise Closed("an alarm that is only checked has no connection")


def _add_alarm(plan: Plan, table: keys.AlarmKeys, trial: Store, own: list[str]) -> None:
    if table["name"] in plan.alarms:
        raise InvalidInput(f"an earlier alarm is named {table['name']!r} too")
    wanted = AlarmPlan(_stash_of(table.get("stash"), trial, own), alarm_settings(table), table.get("publish"))
    wanted.alarm(trial, _no_client)
    _check_connection(plan, wanted.publish.get("connection") if wanted.publish else None)
    plan.alarms[table["name"]] = wanted
