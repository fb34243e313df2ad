"""The `mqttstash` command."""

from __future__ import annotations

import logging
import os
import sys
from collections.abc import Sequence

from mqttstash._base import archives, values
from mqttstash.cli import output
from mqttstash.cli.arguments import parser
from mqttstash.errors import Error

_PATH_ARGUMENTS = ("store", "config", "archive", "folder", "file", "target")


def main(argv: Sequence[str] | None = None) -> int:
    """Runs one command, and returns its exit status."""
    output.print_in_utf8()
    arguments = parser().parse_args(argv)
    handler = output.LogHandler()
    logger = logging.getLogger("mqttstash")
    logger.addHandler(handler)
    logger.setLevel(logging.INFO if arguments.command in ("record", "serve") else logging.WARNING)
    try:
        for name in _PATH_ARGUMENTS:
            if given := getattr(arguments, name, None):
                may_be_archive = name in ("archive", "folder") or (
                    name == "store" and archives.is_bucket(given)
                )
                (archives.location if may_be_archive else values.path)(f"the {name}", given)
        status = int(arguments.run(arguments) or 0)
        sys.stdout.flush()
        return status
    except KeyboardInterrupt as interrupt:
        for note in getattr(interrupt, "__notes__", []):
            output.print_status(output.in_command_terms(note))
        return 130
    except BrokenPipeError:
        # The reader, such as `head`, closed the pipe. Python would raise again when it flushes at exit.
        os.dup2(os.open(os.devnull, os.O_WRONLY), sys.stdout.fileno())
        return 0
    except (Error, OSError) as error:
        text = " ".join([str(error), *getattr(error, "__notes__", [])])
        output.print_status(f"mqttstash: {output.in_command_terms(' '.join(text.split()))}")
        return 1
    finally:
        logger.removeHandler(handler)
