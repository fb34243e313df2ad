"""How users name an archive, and the line that shows a long read from a bucket."""

from __future__ import annotations

import re
import sys
import time
from collections.abc import Mapping
from pathlib import Path
from typing import TypeAlias

from mqttstash import _native
from mqttstash._base import values
from mqttstash._base.display import in_notebook
from mqttstash.errors import InvalidInput

Location: TypeAlias = Path | str
"""A folder, or a bucket's URL."""

StorageOptions: TypeAlias = Mapping[str, str | bool | int]

_BUCKET = re.compile(r"(s3a?|gs|az|azure|abfss?)://")


def is_bucket(value: object) -> bool:
    return isinstance(value, str) and bool(_BUCKET.match(value))


def location(name: str, value: object) -> Location:
    # Version 0.2 made a folder of such a URL. The error for that says where it lies.
    if isinstance(value, str) and is_bucket(value) and not Path(value).exists():
        return _native.Archive.url(values.text(name, value))
    try:
        return values.path(name, value)
    except InvalidInput as error:
        if "not a URL like" not in str(error) or Path(str(value)).exists():
            raise
        raise InvalidInput(f"{name} must be a folder, or a text like s3://…, gs://… or az://…") from None


def key(where: Location) -> str:
    """As a stash knows its archives."""
    return where if isinstance(where, str) else str(where.resolve())


def storage_options(given: object) -> dict[str, str]:
    """No error shows a value."""
    if not isinstance(given, Mapping | None) or not all(
        isinstance(name, str) and isinstance(value, str | int) for name, value in (given or {}).items()
    ):
        raise InvalidInput("storage_options must be a dict of names and texts")
    return {
        name: str(value).lower() if isinstance(value, bool) else str(value)
        for name, value in (given or {}).items()
    }


class Downloads:
    """In a terminal or a notebook, shows how much has come from buckets since it was made."""

    def __init__(self) -> None:
        self._before, self._due, self._drawn = _native.Archive.downloaded_bytes(), time.monotonic() + 1, False

    def show(self) -> None:
        fetched = _native.Archive.downloaded_bytes() - self._before
        out = sys.stdout if in_notebook() else sys.stderr
        if (
            fetched
            and time.monotonic() >= self._due
            and (in_notebook() or (out is not None and out.isatty()))
        ):
            print(f"\rreading the archive: {fetched / 1e6:,.1f} MB", end="", file=out, flush=True)
            self._drawn = True

    def finish(self) -> None:
        if self._drawn:
            self.show()
            print(file=sys.stdout if in_notebook() else sys.stderr, flush=True)
