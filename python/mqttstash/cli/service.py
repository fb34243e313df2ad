"""`record` and `serve`: run what the options or a configuration file describe, until told to stop."""

from __future__ import annotations

import contextlib
import os
import shutil
import signal
import sys
import time
from argparse import Namespace
from collections.abc import Mapping

from mqttstash import config
from mqttstash._base.runtime import log
from mqttstash.cli.commands import client_options, decoding, passed_keys, passed_options
from mqttstash.cli.output import cleared_line
from mqttstash.cli.signals import STOP_SIGNALS
from mqttstash.config import keys
from mqttstash.errors import InvalidInput, NotFound
from mqttstash.record.rule import Rule
from mqttstash.service import systemd
from mqttstash.service.plan import Plan, make_plan
from mqttstash.service.service import Service
from mqttstash.service.status import OUTCOMES
from mqttstash.store.store import Store

_POLL_SECONDS = 0.25


def _load_setup(arguments: Namespace) -> keys.Config:
    """The configuration file with the options added."""
    setup: keys.Config = config.load(arguments.config) if arguments.config else {}
    setup.update(passed_options(arguments, "store") | passed_keys(arguments, keys.Config))
    of_connection = passed_options(arguments, "name", "qos", "share")
    if arguments.command == "serve":
        broker = setup.setdefault("broker", {})
        broker.setdefault("port", 1883)
        broker.update(passed_options(arguments, "name") | passed_keys(arguments, keys.BrokerKeys))
        if arguments.user:
            broker["users"] = {name: {"password_env": variable} for name, variable in arguments.user}
    elif arguments.url:
        setup.setdefault("connections", []).append(client_options(arguments) | of_connection)
    elif (
        stray := of_connection
        | passed_keys(arguments, keys.ClientKeys)
        | passed_keys(arguments, keys.TlsKeys)
    ):
        raise InvalidInput(f"--{next(iter(stray)).replace('_', '-')} goes with --url")
    elif not setup.get("connections") and "broker" not in setup:
        raise InvalidInput("pass --url, or a --config file with [[connections]]")
    if "store" not in setup and (
        arguments.command == "record"
        or passed_options(arguments, "topic", "stash")
        or passed_keys(arguments, keys.StashKeys)
    ):
        raise InvalidInput("name the store's file, as in `mqttstash record plant.duckdb --url mqtt://host`")
    clients: list[keys.ClientKeys] = [*setup.get("connections", []), *setup.get("forward", [])]
    for client in clients:
        if (password := keys.password(client)) is not None:
            client["password"] = password
    return setup


def _add_option_rules(arguments: Namespace, setup: keys.Config, existing: list[str]) -> None:
    parts: list[Mapping[str, object]] = [setup, setup.get("broker", {}), *setup.get("connections", [])]
    has_rules, settings = any(part.get("rules") for part in parts), passed_keys(arguments, keys.StashKeys)
    if has_rules and not (arguments.topic or settings):
        return
    stashes = setup.setdefault("stashes", {})
    if arguments.stash is None and len(stashes) != 1:
        if len(existing) > 1:
            raise NotFound(f"pass --stash with one of {', '.join(map(repr, existing))}")
        # A reload keeps to it, though the store may have more stashes by then.
        arguments.stash = existing[0] if existing else "messages"
    name = next(iter(stashes)) if arguments.stash is None else arguments.stash
    settings |= decoding(arguments)
    stashes.setdefault(name, {}).update(settings)
    topics = arguments.topic or ([] if has_rules else ["#"])
    setup["rules"] = [*(Rule(topic, stash=name) for topic in topics), *setup.get("rules", [])]


def _plan(arguments: Namespace, setup: keys.Config) -> Plan:
    """All is checked before a store is made."""
    existing, declared = [], list(setup.get("stashes", {})) if arguments.config else None
    if "store" in setup:
        if os.path.exists(setup["store"]):
            with Store(setup["store"], read_only=True) as store:
                existing = [stash.name for stash in store.stashes()]
        _add_option_rules(arguments, setup, existing)
    return make_plan(setup, declared, existing)


def _reloaded_plan(arguments: Namespace, first: keys.Config) -> Plan:
    setup = _load_setup(arguments)
    for key in ("store", "admit_group", "memory"):
        if setup.get(key, False) != first.get(key, False):
            raise InvalidInput(f"a change of {key} needs a restart")
    return _plan(arguments, setup)


def run(arguments: Namespace) -> int:
    hang_ups: list[object] = []
    if hasattr(signal, "SIGHUP"):
        signal.signal(signal.SIGHUP, lambda number, _: hang_ups.append(number))
    for number in STOP_SIGNALS:
        signal.signal(number, signal.default_int_handler)
    setup = _load_setup(arguments)
    plan = _plan(arguments, setup)
    with contextlib.ExitStack() as stack:
        store = None
        if "store" in setup:
            admit_group, memory = setup.get("admit_group", False), setup.get("memory")
            store = stack.enter_context(Store(setup["store"], admit_group=admit_group, memory=memory))
        service = Service(store, lambda: _reloaded_plan(arguments, setup))
        try:
            service.start(plan)
            log.info("ready: %s", f"recording into {store.path}" if store else "not stashing")
            systemd.notify("READY=1")
            _keep_running(service, hang_ups)
        except KeyboardInterrupt:
            log.info("stopping")
        # A second signal ends the process at once, which loses nothing that was acknowledged.
        for number in (*STOP_SIGNALS, signal.SIGINT):
            signal.signal(number, signal.SIG_DFL)
        systemd.notify("STOPPING=1")
        is_archived = service.stop()
        log.info("stopped: %s", _counts(service))
        return 0 if is_archived else 1


def _counts(service: Service) -> str:
    counts = service.parts.counts()

    def listed(*names: str) -> str:
        return ", ".join(f"{counts[name]:,} {name}" for name in names if counts[name] or name == "stashed")

    return "; ".join(
        filter(None, [listed("received", "published", *OUTCOMES), listed("undelivered", "reconnects")])
    )


def _keep_running(service: Service, hang_ups: list[object]) -> None:
    before = (time.monotonic(), 0)
    while True:
        time.sleep(_POLL_SECONDS)
        if hang_ups:
            hang_ups.clear()
            service.reload()
        service.keep_up()
        if sys.stderr.isatty() and time.monotonic() - before[0] >= 2 * _POLL_SECONDS:
            now = (time.monotonic(), service.parts.counts()["received"])
            connections = service.parts.connections.copy().values()
            states = ", ".join(sorted({connection._state() for _, connection in connections}))
            rate = (now[1] - before[1]) / (now[0] - before[0])
            line = f"{states} | {rate:,.0f} a second | {_counts(service)}"
            print(
                cleared_line() + line[: shutil.get_terminal_size().columns - 1],
                end="",
                file=sys.stderr,
                flush=True,
            )
            before = now
