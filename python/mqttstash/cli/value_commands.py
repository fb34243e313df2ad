"""The commands that work on the values in payloads."""

from __future__ import annotations

from argparse import Namespace

from mqttstash.cli.commands import open_source, passed_options, selection
from mqttstash.cli.output import Printer


def fields(arguments: Namespace) -> None:
    with open_source(arguments) as source:
        Printer(arguments.format).print_whole(source.fields(**selection(arguments)))


def series(arguments: Namespace) -> None:
    names = [*arguments.fields, *(arguments.field or ())]
    options = passed_options(
        arguments, "every", "agg", "fill", "time", "time_format", "by", "across_gaps"
    ) | selection(arguments)
    with open_source(arguments) as source:
        found = source.series(
            options.pop("topic", None), names[0] if len(names) == 1 else names or None, **options
        )
        Printer(arguments.format).print_whole(found)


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
