"""`decode=`: how the payloads of some topics are read."""

from __future__ import annotations

import re
from collections.abc import Iterable, Mapping
from pathlib import Path
from typing import TypeAlias

from mqttstash import _native
from mqttstash._base import values
from mqttstash._base.calls import wait
from mqttstash._base.options import Option
from mqttstash.errors import InvalidInput


class Protobuf:
    """Decodes one type of protobuf message. The file is read now, and a stash saves what it says.

    Args:
        path: A `.proto` file, or a descriptor set with its imports.
        message: The type's name, such as `acme.Reading`.
        include: Further folders in which imports are looked for, before the file's own.
    """

    def __init__(
        self,
        path: values.PathLike,
        message: str,
        *,
        include: values.PathLike | Iterable[values.PathLike] = (),
    ) -> None:
        self.path, self.message = values.path("path", path), values.text("message", message)
        folders = include if isinstance(include, Iterable) and not isinstance(include, str) else [include]
        self._core: object = wait(
            _native.protobuf_decoder(
                self.path, self.message, [values.path("include", folder) for folder in folders]
            )
        )

    def __repr__(self) -> str:
        return f"Protobuf({str(self.path)!r}, {self.message!r})"


class Struct:
    """Decodes packed binary data: `Struct("<hHf", ["celsius", "humidity", "volts"])`.

    Args:
        format: In the syntax of Python's `struct`.
        fields: A name for each value.
    """

    def __init__(self, format: str, fields: str | Iterable[str]) -> None:
        self.format, self.fields = values.text("format", format), values.texts("fields", fields)
        self._core = {"struct": {"format": self.format, "fields": tuple(self.fields)}}
        _native.check_decoder(self._core)

    def __repr__(self) -> str:
        return f"Struct({self.format!r}, {self.fields!r})"


class Delimited:
    """Decodes values between separators: `Delimited(";", ["celsius", "humidity"])` for `21.5;48`.

    A payload with more or fewer values does not decode.
    """

    def __init__(self, separator: str, names: str | Iterable[str]) -> None:
        self.separator, self.names = values.text("separator", separator), values.texts("names", names)
        self._core = {"delimited": {"separator": self.separator, "names": tuple(self.names)}}
        _native.check_decoder(self._core)

    def __repr__(self) -> str:
        return f"Delimited({self.separator!r}, {self.names!r})"


class Nested:
    """Decodes a payload inside a field: `Nested("data", Struct(">h", "tenths"), encoding="base64")`.

    Its fields are then `data.tenths` and so on, and those around it stay.

    Args:
        decoder: That of the inner payload.
        encoding: `base64` or `hex`. By default the field's text or bytes are the payload.
        outer: The decoder of the whole message.
    """

    def __init__(
        self, field: str, decoder: Decoder, encoding: str | None = None, outer: Decoder = "json"
    ) -> None:
        self.field, self.decoder, self.outer = values.text("field", field), decoder, outer
        self.encoding = None if encoding is None else values.choice("encoding", encoding, _ENCODINGS)
        inner, whole = _setting(decoder), _setting(outer)
        self._core = {
            "nested": {"field": self.field, "decoder": inner, "encoding": self.encoding, "outer": whole}
        }
        _native.check_decoder(self._core)

    def __repr__(self) -> str:
        return f"Nested({self.field!r}, {self.decoder!r}, encoding={self.encoding!r}, outer={self.outer!r})"


Decoder: TypeAlias = str | Protobuf | Struct | Delimited | Nested
Decode: TypeAlias = Mapping[str, Decoder]
_ENCODINGS = ("base64", "hex")
DECODE_EXAMPLES = (
    "'lora/#=cbor', 'meters/#=meter.proto:acme.Reading', 'frames/#=<hH:celsius,humidity', "
    "'scale/#=delimited:;:net,tare' or 'up/#=nested:data:base64:json'"
)
DECODE_OPTION = Option(action="append", metavar="FILTER=DECODER", help=f"like {DECODE_EXAMPLES}")


def _setting(decoder: object) -> object:
    if isinstance(decoder, Protobuf | Struct | Delimited | Nested):
        return decoder._core
    return _native.named_decoder(values.text("a decoder", decoder))


def decode_rules(decode: object) -> list[dict[str, object]]:
    if not isinstance(decode, Mapping):
        raise InvalidInput(
            "decode maps topic filters to decoders, as in {'lora/#': 'cbor'}, "
            f"not {values.short_repr(decode)}"
        )
    return [
        {"filter": values.text("a topic filter", topics), "decoder": _setting(decoder)}
        for topics, decoder in decode.items()
    ]


def parse_decoder(text: str, folder: Path | None) -> Decoder:
    """Without a folder it reads no file, as for a text from another machine."""
    if nested := re.fullmatch(rf"nested:([^:]+):(?:({'|'.join(_ENCODINGS)}):)?(.+)", text):
        return Nested(nested[1], parse_decoder(nested[3], folder), nested[2])
    source, colon, last = text.rpartition(":")
    names = [name.strip() for name in last.split(",")]
    if not colon:
        return text
    if source.startswith("delimited:"):
        return Delimited(source.removeprefix("delimited:").replace("\\t", "\t"), names)
    if "." in source:
        if folder is None:
            raise InvalidInput("a Protobuf schema is a file, so it must be saved with the stash")
        return Protobuf(folder / values.path("a decoder's schema", source), last)
    return Struct(source, names)


def parse_decode(rules: Iterable[str], folder: Path = Path()) -> Decode:
    """Reads them as the command line and the configuration file write them."""
    decode: dict[str, Decoder] = {}
    for rule in rules:
        topics, equals, decoder = rule.partition("=")
        if not equals or rule.count("nested:") > 8:
            raise InvalidInput(f"write the decoder {values.short_repr(rule)} like {DECODE_EXAMPLES}")
        decode.setdefault(topics, parse_decoder(decoder, folder))
    return decode
