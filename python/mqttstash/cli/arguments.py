"""The commands and their options."""

from __future__ import annotations

import argparse
from collections.abc import Callable
from typing import Any, NoReturn

from mqttstash import _native
from mqttstash._base import display, runtime
from mqttstash._base.options import Option, marks
from mqttstash.cli import commands, demo, explore, service, service_commands, value_commands
from mqttstash.config import keys
from mqttstash.read.decoders import DECODE_EXAMPLES, DECODE_OPTION
from mqttstash.read.field_rules import FIELDS_EXAMPLE, FIELDS_OPTION
from mqttstash.read.selection import ForwardOptions, MatchOptions, ReadOptions, SeriesOptions, StateOptions
from mqttstash.read.series import FILLS
from mqttstash.store import importing

_TIME_FORMATS = "s, ms, us, ns, or a pattern like '%%d/%%m/%%Y %%H:%%M'"
_ACROSS_GAPS = "let values hold through gaps in the recording"


class _Parser(argparse.ArgumentParser):
    def error(self, message: str) -> NoReturn:
        self.exit(2, f"{self.prog}: {display.safe(message)} (see --help)\n")


class _CommandParser(_Parser):
    """Takes optional positional arguments after options too, as in `series FILE -t TOPIC FIELD`."""

    _is_parsing = False

    def parse_known_args(self, args: Any = None, namespace: Any = None) -> Any:
        if self._is_parsing:
            return super().parse_known_args(args, namespace)
        self._is_parsing = True
        return self.parse_known_intermixed_args(args, namespace)


def _pair(text: str) -> tuple[str, ...]:
    if "=" not in text:
        raise argparse.ArgumentTypeError(f"{text!r} needs an '='")
    return tuple(text.split("=", 1))


def _speed(text: str) -> float | None:
    return None if text == "max" else float(text)


def _count_or_none(text: str) -> int | str:
    return text if text == "none" else int(text)


def _store(parser: argparse.ArgumentParser, stash: bool = True) -> None:
    parser.add_argument("store", help="the store's file; for reading, an archive's folder or URL too")
    if stash:
        parser.add_argument("-s", "--stash", help="may be left out where there is one")


def _format(parser: argparse.ArgumentParser) -> None:
    parser.add_argument("-f", "--format", choices=["table", "jsonl", "csv"], default="table")


def _declared(add: Callable[..., object], keywords: type) -> None:
    for name, option in marks(keywords, Option):
        add(*option.short, "--" + name.replace("_", "-"), **option.settings)


def _selection(parser: argparse.ArgumentParser, options: type = ReadOptions) -> None:
    add = parser.add_argument_group("selection").add_argument
    add("-t", "--topic", action="append", metavar="FILTER", help="an MQTT filter; may be repeated")
    _declared(add, options)
    if "unpack" in options.__annotations__:
        add(
            "--field",
            dest="unpack_field",
            action="append",
            metavar="NAME",
            help="add a column for this field",
        )


def _readings(parser: argparse.ArgumentParser) -> None:
    _store(parser)
    _format(parser)
    _selection(parser, SeriesOptions)
    add = parser.add_argument
    add("--time", metavar="FIELD", help="holds the reading's time")
    add("--time-format", help=_TIME_FORMATS)
    add("--across-gaps", action="store_true", help=_ACROSS_GAPS)
    add("--by", metavar="NAME", help="the field or level that tells senders apart; by default the topic")


def _buckets(parser: argparse.ArgumentParser) -> None:
    parser.add_argument("--every", metavar="DURATION", help="the width of a bucket, like 1m, or all")
    parser.add_argument("--offset", metavar="DURATION", help="moves the buckets on the wall clock, like 6h")


def _connection(parser: argparse.ArgumentParser) -> None:
    add = parser.add_argument_group("connection").add_argument
    _declared(add, keys.ClientKeys)
    _declared(add, keys.TlsKeys)


def _service(parser: argparse.ArgumentParser) -> None:
    add = parser.add_argument
    add("store", nargs="?", help="the store's file")
    add("-c", "--config", metavar="FILE.toml", help="connections, stashes and rules")
    add("-t", "--topic", action="append", metavar="FILTER", help="what to stash; by default #")
    add("-s", "--stash", help="by default the only one, or a new one named messages")
    add("--name", help="what the connection column says")
    _declared(add, keys.StashKeys)
    _declared(add, keys.Config)


def _page(parser: argparse.ArgumentParser) -> None:
    add = parser.add_argument_group("the explorer's page").add_argument
    add("--host", default="127.0.0.1", help="where it listens; by default only this machine can reach it")
    add("-p", "--port", type=int, help="by default the first free one from 8318")
    add("--allow-publish", action="store_true", help="let it publish and replay")
    add("--http-token-env", **keys.TOKEN_OPTION.settings)
    add("--http-tls", nargs=2, metavar=("CERT", "KEY"), help="serve HTTPS with these PEM files")


def parser() -> argparse.ArgumentParser:
    top = _Parser(prog="mqttstash", description="The flight recorder for MQTT.")
    top.add_argument("--version", action="version", version=f"mqttstash {runtime.VERSION}")
    subparsers = top.add_subparsers(
        dest="command", required=True, metavar="COMMAND", parser_class=_CommandParser
    )

    def command(
        name: str,
        run: Callable[[argparse.Namespace], int | None],
        help: str,
        *parts: Callable[[argparse.ArgumentParser], None],
    ) -> Callable[..., object]:
        made = subparsers.add_parser(name, help=help, description=help.capitalize() + ".")
        made.set_defaults(run=run)
        for part in parts:
            part(made)
        return made.add_argument

    def selecting(options: type) -> Callable[[argparse.ArgumentParser], None]:
        return lambda made: _selection(made, options)

    def store_only(made: argparse.ArgumentParser) -> None:
        _store(made, stash=False)

    add = command("demo", demo.run, "record, read and replay a simulated plant", _page)
    add("--explore", action="store_true", help="show a plant with an incident in the explorer")
    add("store", nargs="?", help="keep the recording in this new file")

    add = command("explore", explore.run, "show a broker or a recording in the browser", _page, _connection)
    add("source", help="a broker like mqtt://host, a store's file, or an archive's folder or URL")
    add("-s", "--stash", help="the one to show first, or to record into")
    add("-t", "--topic", action="append", metavar="FILTER", help="what to subscribe to; by default #")
    add("--store", metavar="FILE", help="keep the broker's traffic in this file")
    add("--max-messages", type=int, metavar="N", help="in memory, by default 1000000")
    add("--max-bytes", metavar="SIZE", help="in memory, by default 200MB")
    add("--decode", **DECODE_OPTION.settings)
    add("--fields", **FIELDS_OPTION.settings)

    add = command("record", service.run, "record from a broker until stopped", _service, _connection)
    add("-u", "--url", help="like mqtt://host:1883")
    add("-q", "--qos", type=int, choices=[0, 1, 2], help="the highest QoS to receive at")
    add("--share", metavar="GROUP", help="split the feed with other recorders of this group")

    add = command("serve", service.run, "run a broker that stashes, until stopped", _service)
    _declared(add, keys.BrokerKeys)
    add(
        "--user", action="append", type=_pair, metavar="NAME=VARIABLE", help="the variable holds the password"
    )

    add = command(
        "status", service_commands.status, "say how the recorder is; exit with 1 if unhealthy", store_only
    )
    add("-f", "--format", choices=["table", "json"], default="table")
    add("--json", dest="format", action="store_const", const="json", help="the same as --format json")
    add = command("alarms", service_commands.alarms, "list what alarms have announced", _format)
    add("file", help="the store's file, or the configuration FILE.toml")
    add("--name", help="only this alarm")
    add("--active", action="store_true", help="only what has not ended")
    add("--test", metavar="NAME", help="send a trial of this alarm; needs the configuration file")
    command(
        "reload", service_commands.reload, "have the recorder apply its changed configuration", store_only
    )
    add = command(
        "backup", service_commands.backup, "copy the store into one file, also while recording", store_only
    )
    add("target")
    command("compact", service_commands.compact, "give the space of deleted messages back", store_only)
    command("index", service_commands.index, "bring the index of values up to date now", _store)

    add = command("settings", service_commands.settings, "show or change a stash's settings", _store)
    add("--description", metavar="TEXT")
    add("--max-age", metavar="DURATION", help="like 30d, or none")
    add("--max-messages", type=_count_or_none, metavar="N", help="or none")
    add("--max-bytes", metavar="SIZE", help="like 10GB, or none")
    add("--keep-latest", action=argparse.BooleanOptionalAction, help="spare each topic's newest message")
    add(
        "--decode",
        action="append",
        metavar="FILTER=DECODER",
        help=f"replaces all; like {DECODE_EXAMPLES}, or none",
    )
    add("--fields", **FIELDS_OPTION.settings | {"help": f"replaces all; like {FIELDS_EXAMPLE}, or none"})

    add = command(
        "forward",
        service_commands.forward,
        "send a stash to another broker, until stopped",
        _store,
        selecting(ForwardOptions),
        _connection,
    )
    add("-u", "--url", "--to")
    add("--name", required=True, help="under which the store keeps the position")
    add("--remap", action="append", type=_pair, metavar="OLD=NEW", help="rewrite a topic prefix")
    add("--max-payload", metavar="SIZE", help="pass over larger payloads, such as 128KiB")
    add("--once", action="store_true", help="end when what is stored now has been sent")
    add("--forget", action="store_true", help="forget the position, so that retention no longer waits")

    command("ls", commands.ls, "list the stashes", store_only, _format)
    add = command("topics", commands.topics, "list the topics", _store, _format, _selection)
    add("--sort", choices=["topic", "count", "bytes", "rate", "age"])
    add("--depth", type=int, metavar="LEVELS", help="fold the topics below this many levels")
    command("fields", value_commands.fields, "list the fields in the payloads", _store, _format, _selection)
    add = command("series", value_commands.series, "print readings in aligned columns", _readings, _buckets)
    add("names", nargs="*", metavar="FIELD", help="by default the bare value")
    add("--field", action="append", help="the same")
    add("--agg", action="append", help=f"may be repeated: {_native.aggregates()}")
    add("--fill", choices=FILLS)
    add = command("states", value_commands.states, "print for how long each value held", _readings, _buckets)
    add("name", nargs="?", metavar="FIELD", help="by default the bare value")
    add = command("episodes", value_commands.episodes, "list the times in which --where held", _readings)
    add("--clear", metavar="CONDITION", help="ends an episode; by default, --where ceasing to hold does")
    add("--hold", metavar="DURATION", help="for how long --where must hold")
    add("--silent", nargs="?", const=True, metavar="DURATION", help="list silences; by default by rhythm")
    add("--longest", type=int, metavar="N", help="only so many, the longest first")
    add(
        "--name",
        action="append",
        type=_pair,
        metavar="NAME=TOPIC:FIELD",
        help="for a condition across topics",
    )
    add = command(
        "diff",
        value_commands.diff,
        "list the values that differ between two moments",
        _store,
        _format,
        selecting(StateOptions),
    )
    add("first", metavar="BEFORE", help="like 1h, or '2026-12-31 10:00'")
    add("second", metavar="AFTER", nargs="?", default="0s", help="by default now")
    add("--across-gaps", action="store_true", help=_ACROSS_GAPS)
    add = command(
        "silent",
        value_commands.silent,
        "list the topics that are overdue",
        _store,
        _format,
        selecting(SeriesOptions),
    )
    add("--at", metavar="TIME", help="by default now")
    add("--longer-than", metavar="DURATION", help="by default, each topic's own rhythm decides")
    command("read", commands.read, "print messages", _store, _format, _selection)

    add = command(
        "tail",
        commands.tail,
        "print messages as they come",
        _store,
        _format,
        selecting(MatchOptions),
    )
    add("--after", type=int, metavar="SEQ")
    add("-n", "--lines", type=int, default=10, help="start with this many stored ones")
    add("--cursor", metavar="NAME", help="keep the position in the store, and resume there")
    add("--timeout", type=float, metavar="SECONDS", help="end after this long without a message")

    add = command("sql", commands.sql, "run a query that reads", store_only, _format)
    add("query")

    add = command("gaps", commands.gaps, "list the times without recording", store_only)
    for option in ("--at", "--since", "--until", "--tz", "--connection"):
        add(option)

    add = command(
        "replay", commands.replay, "send messages to a broker again", _store, _selection, _connection
    )
    add("-u", "--url", "--to", required=True)
    add("--speed", type=_speed, default=1.0, help="a factor, or max")
    add("--loop", type=int, default=1, metavar="N", help="0 is until stopped")
    add("--max-gap", metavar="DURATION")
    add("--remap", action="append", type=_pair, metavar="OLD=NEW", help="rewrite a topic prefix")
    add("-q", "--qos", type=int, choices=[0, 1, 2])
    add("--retain", action=argparse.BooleanOptionalAction, help="keep or clear the retain flags")
    add("--prime", action="store_true", help="first send the retained state and the Sparkplug births")
    add(
        "--allow-commands",
        action="store_true",
        help="send Sparkplug commands, deaths and host states also to the broker that they came from",
    )
    add("--dry-run", action="store_true", help="say what would be sent, and send nothing")

    add = command("publish", commands.publish, "publish one message", _connection)
    add("-u", "--url", required=True)
    add("-t", "--topic", required=True)
    add("-m", "--message", "--payload", help="by default read from standard input")
    add("-q", "--qos", type=int, choices=[0, 1, 2], default=1)
    add("-r", "--retain", action="store_true")
    add("--slot", help="refuse a topic outside SLOT/")
    add("--message-expiry", type=int, metavar="SECONDS")
    for option in ("--content-type", "--response-topic", "--correlation-data"):
        add(option)
    add("--user-property", action="append", type=_pair, metavar="KEY=VALUE")

    add = command("import", commands.import_file, "add a recording to a stash", _store)
    add("file")
    add("-f", "--format", choices=importing.FORMATS, help="by default the content tells")
    add("--payload-encoding", choices=importing.ENCODINGS)
    add("--tz", metavar="ZONE", help="of times that name none")
    add("--time-format", help=_TIME_FORMATS)
    add("--column", action="append", type=_pair, metavar="OURS=THEIRS", help="like payload=message")
    add("-t", "--topic", action="append", help="for a line log: filters, and each topic with spaces")
    add("--as-topic", metavar="TOPIC", help="that of all messages, for a file that names none")
    add("--payload-starts", metavar="TEXT", help="for a line log: how every payload starts")
    add("--line-format", help="its layout, as for mosquitto_sub -F, like '%%I %%t %%p'")
    add("--skip-existing", action="store_true", help="leave out the messages that the stash has already")
    add("--on-truncated", choices=importing.ON_TRUNCATED, default="error")

    add = command("append", service_commands.append, "add one message to a stash", _store)
    add("-t", "--topic", required=True)
    add("-m", "--message", "--payload", help="by default read from standard input")

    add = command("delete", service_commands.delete, "delete the selected messages", _store, _selection)
    add("--all", action="store_true", help="needed to delete without a selection")

    add = command("export", commands.export, "write messages to a file", _store, _selection)
    add("file")
    add("-f", "--format", choices=["parquet", "jsonl", "csv"], help="by default as the suffix says")

    add = command("archive", commands.archive, "copy what is new into an archive of Parquet", _store)
    add("folder", help="or a URL like s3://bucket/plant")
    add("--max-age", metavar="DURATION", help="delete older days from the archive")
    return top
