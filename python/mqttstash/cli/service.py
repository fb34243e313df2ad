"""`record` and `serve`: run what the options or a configuration file describe, until told to stop."""

from __future__ import annotations

import contextlib
import shutil
import signal
import sys
import time
from argparse import Namespace
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from mqttstash import config
from mqttstash._base import values
from mqttstash._base.runtime import log
from mqttstash.cli.commands import client_options, passed_options, stash_name
from mqttstash.cli.output import CLEAR_LINE
from mqttstash.errors import Error, InvalidInput
from mqttstash.read.decoders import parse_decode
from mqttstash.record.broker import Broker
from mqttstash.record.client import Client
from mqttstash.record.connection import Connection
from mqttstash.record.rule import Rule
from mqttstash.store.stash import Stash
from mqttstash.store.store import Store

_POLL_SECONDS = 0.5
_STASH_OPTIONS = ("max_age", "max_messages", "max_bytes", "archive", "archive_every", "decode")


@dataclass
class _Archiving:
    stash: Stash
    folder: Path
    every: float
    due: float = 0

    def run(self) -> bool:
        """Returns whether it succeeded. An unreachable folder must not stop the recording."""
        self.due = time.monotonic() + self.every
        try:
            if count := self.stash.archive(self.folder):
                log.info("archived %d messages of %r", count, self.stash.name)
        except Error as error:
            log.error("cannot archive %r: %s", self.stash.name, error)
            return False
        return True


def _load_setup(arguments: Namespace) -> dict[str, Any]:
    """The configuration file with the options added, all checked before a store is made."""
    setup = config.load(arguments.config) if arguments.config else {}
    setup |= passed_options(arguments, "store") | ({"admit_group": True} if arguments.admit_group else {})
    if arguments.command == "serve":
        users = {name: {"password_env": variable} for name, variable in arguments.user or ()}
        options = passed_options(arguments, "host", "port", "name", "allow_anonymous") | (
            {"users": users} if users else {}
        )
        setup["broker"] = {"port": 1883} | setup.get("broker", {}) | options
    elif arguments.url:
        setup.setdefault("connections", []).append(
            client_options(arguments) | passed_options(arguments, "name", "qos", "share")
        )
    elif stray := passed_options(
        arguments,
        "name",
        "qos",
        "share",
        "username",
        "password_env",
        "client_id",
        "protocol",
        "ca",
        "cert",
        "key",
        "key_password_env",
        "alpn",
    ):
        raise InvalidInput(f"--{next(iter(stray)).replace('_', '-')} goes with --url")
    elif not setup.get("connections") and "broker" not in setup:
        raise InvalidInput("pass --url, or a --config file with [[connections]]")
    if "store" not in setup and (
        arguments.command == "record" or passed_options(arguments, "topic", "stash", *_STASH_OPTIONS)
    ):
        raise InvalidInput("name the store's file, as in `mqttstash record plant.duckdb --url mqtt://host`")
    for connection in setup.get("connections", []):
        connection["password"] = config.password(connection)
    for name, user in (users := setup.get("broker", {}).get("users", {})).items():
        users[name] = values.secret(f"the password of {name!r}", config.password(user))
    arguments.decode = arguments.decode and parse_decode(arguments.decode)
    for topic in arguments.topic or ():
        Rule(topic)
    return setup


def _add_option_rules(arguments: Namespace, setup: dict[str, Any], store: Store) -> None:
    parts = [setup, setup.get("broker", {}), *setup.get("connections", [])]
    has_rules, settings = any(part.get("rules") for part in parts), passed_options(arguments, *_STASH_OPTIONS)
    if has_rules and not (arguments.topic or settings):
        return
    stashes = setup.setdefault("stashes", {})
    name = stash_name(
        store, arguments.stash or (next(iter(stashes)) if len(stashes) == 1 else None), new="messages"
    )
    stashes[name] = stashes.get(name, {}) | settings
    topics = arguments.topic or ([] if has_rules else ["#"])
    setup["rules"] = [*(Rule(topic, stash=name) for topic in topics), *setup.get("rules", [])]


def _define_stashes(setup: dict[str, Any], store: Store) -> list[_Archiving]:
    archives = []
    for name, settings in setup.get("stashes", {}).items():
        with config.at(f"stashes.{name}"):
            folder, every = (
                settings.pop("archive", None),
                values.seconds("archive_every", settings.pop("archive_every", "10m")),
            )
            if folder is not None:
                # Before any new limit applies, so that retention deletes nothing that is not archived.
                archives.append(_Archiving(store.stash(name), folder, every, due=time.monotonic() + every))
                archives[-1].stash._register_archive(folder)
            store.stash(name, **settings)
    return archives


def run(arguments: Namespace) -> int:
    setup = _load_setup(arguments)
    signal.signal(signal.SIGTERM, signal.default_int_handler)
    archives: list[_Archiving] = []
    with contextlib.ExitStack() as stack:
        store, connections = None, list[Connection]()
        try:
            if "store" in setup:
                store = stack.enter_context(
                    Store(setup["store"], admit_group=setup.get("admit_group", False))
                )
                _add_option_rules(arguments, setup, store)
                archives = _define_stashes(setup, store)
            wanted: list[tuple[Any, dict[str, Any]]] = (
                [(Broker, setup["broker"])] if "broker" in setup else []
            )
            for kind, options in [
                *wanted,
                *((Client, options) for options in setup.get("connections", [])),
            ]:
                rules = [*options.pop("rules", []), *setup.get("rules", [])]
                connections.append(stack.enter_context(kind(**options, store=store, rules=rules)))
            log.info("ready: %s", f"recording into {store.path}" if store else "not stashing")
            _keep_running(connections, archives)
        except KeyboardInterrupt:
            log.info("stopping")
        # A second signal ends the process at once, which loses nothing that was acknowledged.
        for number in (signal.SIGTERM, signal.SIGINT):
            signal.signal(number, signal.SIG_DFL)
        for connection in reversed(connections):
            connection.close()
        log.info("stopped: %s", _counts(connections))
        archived = [archiving.run() for archiving in archives]
        return 0 if all(archived) else 1


def _counts(connections: list[Connection]) -> str:
    stats = [connection.stats() for connection in connections]
    totals = {
        name: sum(each[name] for each in stats)
        for name in ("received", "stashed", "denied", "dropped", "reconnects")
    }
    return ", ".join(f"{count:,} {name}" for name, count in totals.items() if count or name == "stashed")


def _keep_running(connections: list[Connection], archives: list[_Archiving]) -> None:
    before = (time.monotonic(), 0)
    while True:
        time.sleep(_POLL_SECONDS)
        for connection in connections:
            connection.check()
        for archiving in archives:
            if time.monotonic() >= archiving.due:
                archiving.run()
        if sys.stderr.isatty():
            now = (time.monotonic(), sum(connection.stats().received for connection in connections))
            states = ", ".join(sorted({connection._state() for connection in connections}))
            rate = (now[1] - before[1]) / (now[0] - before[0])
            line = f"{states} | {rate:,.0f} a second | {_counts(connections)}"
            print(
                CLEAR_LINE + line[: shutil.get_terminal_size().columns - 1],
                end="",
                file=sys.stderr,
                flush=True,
            )
            before = now
