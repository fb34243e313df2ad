"""The API's paths, each one of Python's reading calls, and their OpenAPI description."""

from __future__ import annotations

import inspect
from collections.abc import Callable, Mapping
from dataclasses import dataclass
from datetime import timedelta
from typing import Any, TypeAlias

from mqttstash._base import runtime, values
from mqttstash.errors import InvalidInput
from mqttstash.http.parameters import Parameter, parameters_of
from mqttstash.http.wire import API
from mqttstash.store.source import Source
from mqttstash.store.store import Store

Status: TypeAlias = Callable[[], Mapping[str, Any]]

FORMATS = {"json": "application/json", "csv": "text/csv", "arrow": "application/vnd.apache.arrow.stream"}
_FORMAT = Parameter("format", frozenset([str]), "`json`, a list of rows, by default.")
_POINTS = Parameter(
    "points", frozenset([int]), "Picks a round `every` that gives about so many rows. It needs `since`."
)
_ROUND_WIDTHS = [
    *(f"{count}ms" for count in (1, 2, 5, 10, 20, 50, 100, 200, 500)),
    *(f"{count}{unit}" for unit in "sm" for count in (1, 2, 5, 10, 15, 30)),
    *(f"{count}h" for count in (1, 2, 3, 6, 12)),
    *("1d", "1w"),
]
_MICROSECONDS = {every: values.microseconds("every", every) for every in _ROUND_WIDTHS}


@dataclass(frozen=True)
class Query:
    name: str
    path: str
    description: str
    parameters: dict[str, Parameter]


def _query(name: str, path: str, method: Callable[..., object], description: str | None = None) -> Query:
    parameters = parameters_of(method) | {"format": _FORMAT}
    parameters |= {"points": _POINTS} if "every" in parameters else {}
    return Query(
        name, API + path, description or (inspect.getdoc(method) or "").partition("\n\nArgs:")[0], parameters
    )


OF_STASHES = [
    _query("messages", "stashes/{stash}/messages", Source.read, "The selected messages, streamed."),
    *(
        _query(name, f"stashes/{{stash}}/{name}", getattr(Source, name))
        for name in ("topics", "fields", "series", "states", "episodes", "diff", "silent")
    ),
]
OF_STORES = [_query(name, name, getattr(Store, name)) for name in ("stashes", "gaps", "alarms")]
STATUS = Query("status", API + "status", "How the recorder is, as `mqttstash status --json` says.", {})


def every_for(points: object, arguments: Mapping[str, Any]) -> str:
    """The finest round width at which the range has at most so many buckets."""
    most, tz = values.integer("points", points, 1), arguments.get("tz")
    since, until = (
        values.instant("since", arguments.get("since"), tz),
        values.instant("until", arguments.get("until") or "0s", tz),
    )
    if since is None or until is None or arguments.get("every") is not None:
        raise InvalidInput("points picks every from the range, so it goes with since and without every")
    width = (until - since) / most
    longer = "1mo" if width * values.MICROSECOND <= timedelta(days=31) else "1y"
    return next((every for every, length in _MICROSECONDS.items() if length >= width), longer)


def _operation(query: Query) -> dict[str, Any]:
    parameters: list[dict[str, Any]] = [
        {"name": one.name, "in": "query", "required": one.is_required, "description": one.description}
        | {"schema": {"type": "string", "enum": list(FORMATS)} if one is _FORMAT else one.schema()}
        for one in query.parameters.values()
    ]
    if "{stash}" in query.path:
        parameters.insert(0, {"name": "stash", "in": "path", "required": True, "schema": {"type": "string"}})
    rows: dict[str, Any] = {kind: {} for kind in FORMATS.values()}
    rows[FORMATS["json"]] = {"schema": {"type": "array", "items": {"type": "object"}}}
    content = {FORMATS["json"]: {"schema": {"type": "object"}}} if query is STATUS else rows
    failure = {FORMATS["json"]: {"schema": {"$ref": "#/components/schemas/Error"}}}
    return {
        "operationId": query.name,
        "description": query.description,
        "parameters": parameters,
        "responses": {
            "200": {"description": "The result.", "content": content},
            "default": {"description": "The error that Python would raise.", "content": failure},
        },
    }


def openapi() -> dict[str, Any]:
    texts = {name: {"type": "string"} for name in ("error", "message")}
    return {
        "openapi": "3.1.0",
        "info": {
            "title": "mqttstash",
            "version": runtime.VERSION,
            "description": "Each parameter is the argument of that name in Python. Times may be milliseconds "
            "since 1970. Repeat a parameter for a list, write a dict as JSON, and leave it empty for None.",
        },
        "paths": {query.path: {"get": _operation(query)} for query in [*OF_STASHES, *OF_STORES, STATUS]},
        "security": [{"token": []}],
        "components": {
            "securitySchemes": {"token": {"type": "http", "scheme": "bearer"}},
            "schemas": {"Error": {"type": "object", "properties": texts, "required": list(texts)}},
        },
    }
