"""The commands that work on the values in payloads."""

from __future__ import annotations

from argparse import Namespace
from typing import Any

from mqttstash.cli.commands import open_source, passed_options, selection
from mqttstash.cli.output import Printer
from mqttstash.errors import InvalidInput


def fields(arguments: Namespace) -> None:
    with open_source(arguments) as source:
        Printer(arguments.format).print_whole(source.fields(**selection(arguments)))


def _reading_options(arguments: Namespace, *names: str) -> dict[str, Any]:
    return passed_options(arguments, "time", "time_format", "by", "across_gaps", *names) | selection(
        arguments
    )


def _one_or_several(names: list[str]) -> str | list[str] | None:
    return names[0] if len(names) == 1 else names or None


def series(arguments: Namespace) -> None:
    options = _reading_options(arguments, "every", "offset", "fill")
    field = _one_or_several([*arguments.names, *(arguments.field or ())])
    agg = _one_or_several([name for several in arguments.agg or () for name in several.split(",")])
    with open_source(arguments) as source:
        Printer(arguments.format).print_whole(source.series(field=field, agg=agg, **options))


def states(arguments: Namespace) -> None:
    options = _reading_options(arguments, "every", "offset")
    with open_source(arguments) as source:
        Printer(arguments.format).print_whole(source.states(field=arguments.name, **options))


def episodes(arguments: Namespace) -> None:
    options = _reading_options(arguments, "clear", "hold", "silent", "longest")
    if arguments.name and arguments.topic:
        raise InvalidInput("each --name has its own topic, so leave out --topic")
    if arguments.name:
        options["topic"] = {
            name: tuple(source.rsplit(":", 1)) if ":" in source else source for name, source in arguments.name
        }
    with open_source(arguments) as source:
        Printer(arguments.format).print_whole(source.episodes(**options))


def diff(arguments: Namespace) -> None:
    with open_source(arguments) as source:
        Printer(arguments.format).print_whole(
            source.diff(
                arguments.first,
                arguments.second,
                **passed_options(arguments, "across_gaps"),
                **selection(arguments),
            )
        )


def silent(arguments: Namespace) -> None:
    with open_source(arguments) as source:
        found = source.silent(**passed_options(arguments, "at", "longer_than"), **selection(arguments))
        Printer(arguments.format).print_whole(found)
