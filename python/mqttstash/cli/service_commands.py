"""The commands that look after a store and its recorder."""

from __future__ import annotations

import json
import logging
import os
import signal
import sys
import time
from argparse import Namespace
from datetime import timedelta
from pathlib import Path

from mqttstash import _native, config
from mqttstash._base import display
from mqttstash._base.calls import wait
from mqttstash.alarms.alarm import Alarm
from mqttstash.cli.commands import client_options, decoding, open_store, passed_options, selection, stash_name
from mqttstash.cli.output import Printer, print_status
from mqttstash.cli.signals import STOP_SIGNALS
from mqttstash.config import keys
from mqttstash.errors import InvalidInput, NotFound
from mqttstash.publish.forward import Forward
from mqttstash.record.client import Client
from mqttstash.service import status as statuses
from mqttstash.service.plan import alarm_settings
from mqttstash.store.store import UNLIMITED, Store

_TABLES = {
    "connections": [
        ["state", "protocol", "granted_qos", "session_expiry", "reconnects", "last_message"],
        ["received", "published", *statuses.OUTCOMES, "undelivered", "broker_dropped"],
    ],
    "stashes": [
        [
            "messages",
            "last_seq",
            "max_age",
            "max_messages",
            "max_bytes",
            "keep_latest",
            "not_archived",
            "not_indexed",
        ]
    ],
    "forwards": [
        ["stash", "state", "behind", "forwarded", "refused", "expired", "skipped", "resent", "last_refusal"]
    ],
    "triggers": [["stash", "state", "fired", "failed", "suppressed", "last_fired", "last_failure"]],
    "alarms": [["stash", "active", "started", "ended", "sent", "waiting", "failed"]],
}
_HEADINGS = {"broker_dropped": "dropped broker-wide"}
_POLL_SECONDS = 0.2


def _megabytes(count: int) -> str:
    return f"{count / 1e6:,.1f} MB"


def _shown(key: str, value: object) -> object:
    if key in ("max_age", "session_expiry") and isinstance(value, float):
        return timedelta(seconds=value)
    return (
        value[:19].replace("T", " ") + " UTC"
        if key in ("last_message", "last_fired") and isinstance(value, str)
        else value
    )


def status(arguments: Namespace) -> int:
    found = statuses.ask(Path(arguments.store))
    if arguments.format == "json":
        print(json.dumps(found, indent=2))
        return 0 if found["healthy"] else 1
    lines = [
        f"{found['store']}: {'healthy' if found['healthy'] else 'NOT HEALTHY'}",
        *(f"  {problem}" for problem in found["problems"]),
        *(
            [f"  the last reload was refused: {found['refused_reload']}"]
            if found.get("refused_reload")
            else []
        ),
        f"file {_megabytes(found['disk']['file_bytes'])}, "
        f"index {_megabytes(found['disk']['index_bytes'])}, "
        f"free disk {_megabytes(found['disk']['free_bytes'])}, "
        f"journal backlog {display.plural(found['journal']['messages'], 'message')}",
    ]
    print("\n".join(map(display.safe, lines)))
    for kind, tables in _TABLES.items():
        for columns in tables:
            if used := [key for key in columns if any(part.get(key) is not None for part in found[kind])]:
                rows = [[part["name"], *(_shown(key, part.get(key)) for key in used)] for part in found[kind]]
                print("\n" + display.text_table([kind, *(_HEADINGS.get(key, key) for key in used)], rows))
    return 0 if found["healthy"] else 1


def alarms(arguments: Namespace) -> None:
    """Its file is a store, or the configuration that names one."""
    setup = config.load(arguments.file) if arguments.file.lower().endswith(".toml") else None
    if arguments.test is not None:
        return _test_alarm(setup, arguments.test)
    if setup is not None and "store" not in setup:
        raise InvalidInput(f"{arguments.file} names no store; pass the store's file")
    with Store(arguments.file if setup is None else setup["store"], read_only=True) as store:
        Printer(arguments.format).print_whole(store.alarms(arguments.name, active=arguments.active))


def _test_alarm(setup: keys.Config | None, name: str) -> None:
    if setup is None:
        raise InvalidInput("--test needs the configuration file, as the store keeps no URLs; pass FILE.toml")
    tables = {table["name"]: table for table in setup.get("alarms", [])}
    if name not in tables:
        raise NotFound(f"no alarm named {name!r}; there are {', '.join(map(repr, tables)) or 'none'}")
    with Store() as store:
        Alarm(store.stash("trial"), **alarm_settings(tables[name])).test()
    print_status(f"sent a trial of {name}")


def reload(arguments: Namespace) -> None:
    answer, _ = wait(_native.ask_service(Path(arguments.store), True))
    if answer is None:
        raise InvalidInput(f"no `record` or `serve` is running on {arguments.store}")
    if refused := json.loads(answer)["refused"]:
        raise InvalidInput(f"refused, and the old configuration goes on: {refused}")
    print_status("reloaded")


def backup(arguments: Namespace) -> None:
    with Store(arguments.store, read_only=True) as store:
        print_status(f"backed up {_megabytes(store.backup(arguments.target))} to {arguments.target}")


def compact(arguments: Namespace) -> None:
    with open_store(arguments) as store:
        freed = store.compact()
    print_status(f"freed {_megabytes(freed)}; the file has {_megabytes(os.stat(arguments.store).st_size)}")


def index(arguments: Namespace) -> None:
    with open_store(arguments) as store:
        stashes = [store[arguments.stash]] if arguments.stash else store.stashes()
        for stash in stashes:
            stash.index()
        size = sum(stash._info().index_bytes for stash in stashes)
    print_status(f"the index is up to date, and has {_megabytes(size)}")


def delete(arguments: Namespace) -> None:
    with open_store(arguments) as store:
        count = store[stash_name(store, arguments.stash)].delete(all=arguments.all, **selection(arguments))
    print_status(f"deleted {display.plural(count, 'message')}")


def append(arguments: Namespace) -> None:
    payload = sys.stdin.buffer.read() if arguments.message is None else os.fsencode(arguments.message)
    with open_store(arguments) as store:
        store[stash_name(store, arguments.stash)].append(arguments.topic, payload)


def settings(arguments: Namespace) -> None:
    changes = passed_options(arguments, "description", "max_age", "max_messages", "max_bytes", "keep_latest")
    changes |= {
        key: UNLIMITED for key, value in changes.items() if key.startswith("max_") and value == "none"
    }
    changes |= decoding(arguments)
    with open_store(arguments) as store:
        stash = store[stash_name(store, arguments.stash)]
        store.stash(stash.name, **changes)
        rows = [
            ("description", stash.description),
            *((key, stash.limits.get(key, "none")) for key in ("max_age", "max_messages", "max_bytes")),
            ("keep_latest", stash.keep_latest),
            *(("decode", f"{topic}={decoder}") for topic, decoder in stash.decoders.items()),
            *(
                ("fields", f"{topic}={name}: {field!r}")
                for topic, by_name in stash.field_rules.items()
                for name, field in by_name.items()
            ),
        ]
        print(display.text_table(["setting", "value"], rows, 300))


def forward(arguments: Namespace) -> int:
    logging.getLogger("mqttstash").setLevel(logging.INFO)
    for number in STOP_SIGNALS:
        signal.signal(number, signal.default_int_handler)
    with Store(arguments.store, read_only=True) as store:
        stash = store[stash_name(store, arguments.stash)]
        if arguments.forget:
            stash.forget_forward(arguments.name)
            return 0
        if arguments.url is None:
            raise InvalidInput("pass --url, the broker to forward to")
        options = {"name": arguments.name, "remap": dict(arguments.remap or ())} | selection(arguments)
        options |= passed_options(arguments, "max_payload")
        with (
            Client(**client_options(arguments), wait=False) as client,
            Forward(stash, client, **options) as running,
        ):
            try:
                print_status(
                    f"forwarding {stash._title} to {client.url}, after seq {running.stats().position}"
                )
                while not arguments.once:
                    running.check()
                    time.sleep(_POLL_SECONDS)
                running.wait()
            except KeyboardInterrupt:
                pass
        stats = running.stats()
    counts = f"{stats.forwarded:,} forwarded, {stats.refused:,} refused, {stats.expired:,} expired"
    print_status(f"stopped at seq {stats.position}: {counts}")
    return 0
