"""The commands that do one thing and end."""

from __future__ import annotations

import contextlib
import os
import sys
from argparse import Namespace
from collections.abc import Callable, Iterator
from pathlib import Path
from typing import Any

from mqttstash import _native
from mqttstash._base import archives, display, runtime, values
from mqttstash._base.calls import wait
from mqttstash._base.options import Option, marks
from mqttstash.cli.output import Printer, print_status
from mqttstash.config.keys import ClientKeys, TlsKeys, password, tls_of
from mqttstash.errors import InvalidInput, NotFound
from mqttstash.publish.replay import Replay
from mqttstash.read.decoders import parse_decode
from mqttstash.read.field_rules import parse_fields
from mqttstash.read.messages import Messages
from mqttstash.read.reader import Reader
from mqttstash.read.selection import ReadOptions
from mqttstash.record.client import Client
from mqttstash.store.archive import Archive
from mqttstash.store.source import Source
from mqttstash.store.stash import Stash
from mqttstash.store.store import Store


def passed_options(arguments: Namespace, *names: str) -> dict[str, Any]:
    return {name: value for name in names if (value := getattr(arguments, name, None)) is not None}


def passed_keys(arguments: Namespace, keys: type) -> Any:
    """Those keys of a TypedDict that were passed as options."""
    return passed_options(arguments, *(name for name, _ in marks(keys, Option)))


def client_options(arguments: Namespace) -> Any:
    options = passed_options(arguments, "url") | passed_keys(arguments, ClientKeys)
    options["password"] = password(options) or os.environ.get("MQTTSTASH_PASSWORD")
    options.pop("password_env", None)
    return options | {"tls": tls_of(tls) if (tls := passed_keys(arguments, TlsKeys)) else None}


def stash_name(store: Store, name: str | None, new: str | None = None) -> str:
    """Returns `name` if there is one, else the store's only stash, or `new` if the store is empty."""
    names = [stash.name for stash in store.stashes()]
    if name is None and len(names) > 1:
        raise NotFound(f"pass --stash with one of {', '.join(map(repr, names))}")
    if (chosen := name if name is not None else names[0] if names else new) is None:
        raise NotFound(f"{store.path} has no stashes yet")
    return chosen


def open_store(arguments: Namespace) -> Store:
    """To change it. A missing file is an error, and is not created."""
    os.stat(arguments.store)
    return Store(arguments.store)


@contextlib.contextmanager
def _stash(arguments: Namespace) -> Iterator[Stash]:
    with Store(arguments.store, read_only=True) as store:
        yield store[stash_name(store, arguments.stash)]


def is_archive(name: str) -> bool:
    return archives.is_bucket(name) or Path(name).is_dir()


@contextlib.contextmanager
def open_source(arguments: Namespace) -> Iterator[Source]:
    if is_archive(arguments.store):
        archive = Archive(arguments.store)
        yield archive if arguments.stash is None else archive[arguments.stash]
    else:
        with _stash(arguments) as stash:
            yield stash


def decoding(arguments: Namespace) -> dict[str, Any]:
    """`decode` and `fields`, as far as they were passed. `none` sets no rule."""
    parsers: dict[str, Callable[[list[str]], object]] = {"decode": parse_decode, "fields": parse_fields}
    passed = passed_options(arguments, *parsers)
    return {name: parsers[name]([] if rules == ["none"] else rules) for name, rules in passed.items()}


def selection(arguments: Namespace, **changes: Any) -> dict[str, Any]:
    options = passed_options(arguments, "topic", *ReadOptions.__annotations__) | decoding(arguments)
    if names := getattr(arguments, "unpack_field", None):
        options["unpack"] = names
    return options | changes


def ls(arguments: Namespace) -> None:
    with Store(arguments.store, read_only=True) as store:
        Printer(arguments.format).print(store._overview())


def topics(arguments: Namespace) -> None:
    with open_source(arguments) as source:
        Printer(arguments.format).print_whole(
            source.topics(**passed_options(arguments, "sort", "depth"), **selection(arguments))
        )


def read(arguments: Namespace) -> None:
    with open_source(arguments) as source:
        printer = Printer(arguments.format)
        if not printer.print_all(Reader(source, **selection(arguments)).batches()):
            # With `where`, only reading again tells what was skipped.
            printer.print(
                source.read(**selection(arguments, limit=arguments.limit if arguments.where else 0))
            )
        printer.print_notes()


def tail(arguments: Namespace) -> None:
    with _stash(arguments) as stash:
        printer, options = Printer(arguments.format), selection(arguments)
        if (
            (options.get("unpack") is True or arguments.each)
            and not arguments.unpack_field
            and arguments.format != "jsonl"
        ):
            raise InvalidInput(
                "tail --unpack needs --format jsonl, as new fields may come at any time; "
                "or name each with --field"
            )
        if not {"after", "since"} & options.keys() and arguments.cursor is None:
            end, newest = stash.last_seq, Reader(stash, **options, newest_first=True, limit=arguments.lines)
            stored_last = newest._for_core(expects_new_fields=True, by_arrival=True).accepted_by_default()
            last = Messages(wait(stash._source.read(stored_last)))
            options["after"] = last[-1].seq - 1 if last else end
        for page in stash.follow(**options, cursor=arguments.cursor, timeout=arguments.timeout).pages():
            printer.print(page)


def sql(arguments: Namespace) -> None:
    with (
        contextlib.nullcontext(Archive(arguments.store))
        if is_archive(arguments.store)
        else Store(arguments.store, read_only=True) as source
    ):
        stream = source._core.stream_sql(values.text("query", arguments.query))
        printer = Printer(arguments.format)
        while (rows := wait(stream.next())) is not None:
            printer.print_whole(Messages(rows))


def gaps(arguments: Namespace) -> None:
    with Store(arguments.store, read_only=True) as store:
        found = store.gaps(**passed_options(arguments, "at", "since", "until", "tz", "connection"))
        print(
            display.text_table(
                ["connection", "start", "end", "cause", "kept"], [list(vars(gap).values()) for gap in found]
            )
        )


def replay(arguments: Namespace) -> int:
    options = passed_options(arguments, "max_gap", "qos", "retain", "prime", "allow_commands")
    options |= {"speed": arguments.speed, "remap": dict(arguments.remap or ())}
    with open_source(arguments) as source:
        reader, connection = Reader(source, **selection(arguments)), client_options(arguments)
        target = _native.shown_url(arguments.url, connection["tls"] is not None)
        preview = Replay(reader, target, loop=arguments.loop or 1, **options).preview()
        count = preview.messages or 0
        what = display.plural(count, "message") + ("" if arguments.loop else ", over and over,")
        print_status(
            f"{'would replay' if arguments.dry_run else 'replaying'} {what} from {source._title} to {target}"
        )
        if warning := preview._warning():
            print_status(warning + (" --allow-commands sends them." if preview.withheld else ""))
        if arguments.dry_run:
            return 0
        with Client(**connection) as client:
            report = Replay(reader, client, loop=arguments.loop or None, **options).run()
    for line in repr(report).splitlines():
        print_status(line)
    return 0 if report.ok else 1


def publish(arguments: Namespace) -> int:
    payload = sys.stdin.buffer.read() if arguments.message is None else os.fsencode(arguments.message)
    properties = passed_options(
        arguments, "message_expiry", "content_type", "response_topic", "correlation_data"
    )
    properties |= {"user_properties": arguments.user_property} if arguments.user_property else {}
    if arguments.slot is not None and not arguments.topic.startswith(f"{arguments.slot}/"):
        raise InvalidInput(f"invalid topic {arguments.topic!r}: it does not start with '{arguments.slot}/'")
    with Client(**client_options(arguments)) as client:
        if properties and client.protocol != "5":
            runtime.log.warning("ignored %s: MQTT 3.1.1 has no properties", ", ".join(properties))
            properties = {}
        client.publish(arguments.topic, payload, arguments.qos, arguments.retain, **properties)
    return 0


def import_file(arguments: Namespace) -> None:
    options = passed_options(
        arguments,
        "format",
        "payload_encoding",
        "tz",
        "time_format",
        "payload_starts",
        "line_format",
        "on_truncated",
        "skip_existing",
    )
    columns = {ours: theirs or None for ours, theirs in arguments.column or ()}
    # A missing file must fail before the store is created.
    os.stat(arguments.file)
    with Store(arguments.store) as store:
        name = stash_name(store, arguments.stash, new="messages")
        is_new = name not in store
        try:
            report = store.stash(name).import_file(
                arguments.file,
                columns=columns,
                topic=arguments.as_topic,
                topics=arguments.topic or (),
                **options,
            )
        except BaseException:
            if is_new and name in store:
                store.drop_stash(name)
            raise
    why = ": the file is empty" if report.format is None else ""
    why += f"; {report.existing:,} were there already" if report.existing else ""
    print_status(f"imported {display.plural(report.messages, 'message')} into stash {name!r}{why}")
    if report.truncated:
        lines = display.cell(", ".join(map(str, report.truncated)), 200)
        fate = "kept, although" if arguments.on_truncated == "keep" else "left out, because"
        print_status(f"{fate} they were cut short: lines {lines}")


def export(arguments: Namespace) -> None:
    with open_source(arguments) as source:
        count = source.export(arguments.file, format=arguments.format, **selection(arguments))
    print_status(f"exported {display.plural(count, 'message')} to {arguments.file}")


def archive(arguments: Namespace) -> None:
    with open_store(arguments) as store:
        count = store[stash_name(store, arguments.stash)].archive(arguments.folder, max_age=arguments.max_age)
    print_status(f"archived {display.plural(count, 'message')} to {arguments.folder}")
