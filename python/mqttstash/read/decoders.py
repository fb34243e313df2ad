"""`decode=`: how the payloads of some topics are read."""

from __future__ import annotations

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


Decoder: TypeAlias = str | Protobuf | Struct
Decode: TypeAlias = Mapping[str, Decoder]
DECODE_EXAMPLES = "'lora/#=cbor', 'meters/#=meter.proto:acme.Reading' or 'frames/#=<hH:celsius,humidity'"
DECODE_OPTION = Option(action="append", metavar="FILTER=DECODER", help=f"like {DECODE_EXAMPLES}")


def decode_rules(decode: object) -> list[dict[str, object]]:
    if not isinstance(decode, Mapping):
        raise InvalidInput(
            "decode maps topic filters to decoders, as in {'lora/#': 'cbor'}, "
            f"not {values.short_repr(decode)}"
        )
    return [
        {
            "filter": values.text("a topic filter", topics),
            "decoder": decoder._core
            if isinstance(decoder, Protobuf | Struct)
            else _native.named_decoder(values.text("a decoder", decoder)),
        }
        for topics, decoder in decode.items()
    ]


def parse_decode(rules: Iterable[str], folder: Path = Path()) -> Decode:
    """Reads them as the command line and the configuration file write them."""
    decode: dict[str, Decoder] = {}
    for rule in rules:
        topics, equals, decoder = rule.partition("=")
        source, colon, names = decoder.rpartition(":")
        if not equals:
            raise InvalidInput(f"write the decoder {rule!r} like {DECODE_EXAMPLES}")
        if not colon:
            decode.setdefault(topics, decoder)
        elif "." in source:
            decode.setdefault(topics, Protobuf(folder / values.path("a decoder's schema", source), names))
        else:
            decode.setdefault(topics, Struct(source, [name.strip() for name in names.split(",")]))
    return decode
