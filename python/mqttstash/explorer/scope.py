"""A stash or an archive, with what the page has chosen for all of its questions."""

from __future__ import annotations

from typing import Any

from mqttstash._base import values
from mqttstash.explorer.subject import Explorable
from mqttstash.explorer.view import EARLIEST, Json, given
from mqttstash.read.decoders import parse_decoder
from mqttstash.read.reader import Reader
from mqttstash.read.selection import Topic


class Scope:
    def __init__(
        self,
        source: Explorable,
        tz: str | None = None,
        decode: dict[str, str] | None = None,
        with_archive: bool = False,
    ) -> None:
        self.source = source
        self.written_decoders = decode or {}
        tried = {
            topics: parse_decoder(values.text("a decoder", text), None)
            for topics, text in self.written_decoders.items()
        }
        self.options = given(decode=tried or None, tz=tz)
        # Only a call that names an early time reaches back into the archive.
        self._reach = given(since=EARLIEST if with_archive else None)

    def selecting(self, **selection: Any) -> Json:
        return self.options | self._reach | selection

    def reader(self, topic: Topic = None, **selection: Any) -> Reader:
        return Reader(self.source, topic, **self.selecting(**selection))
