"""The keys of the configuration file, which `docs/command-line.md` describes.

A class named `…Settings` has arguments of the call that it goes to, so the type checker compares the two.
A key with an `Option` is also one of `record` and `serve`.
"""

import os
from argparse import BooleanOptionalAction
from collections.abc import Mapping
from pathlib import Path
from typing import Annotated, Any, NamedTuple, Required, TypeAlias, TypedDict

from mqttstash._base import archives
from mqttstash._base.options import Option
from mqttstash.config.checking import Written
from mqttstash.errors import InvalidInput
from mqttstash.read.decoders import DECODE_OPTION, Decode, parse_decode
from mqttstash.read.field_rules import FIELDS_OPTION, Field
from mqttstash.record.client_settings import Tls, Will
from mqttstash.record.rule import Rule

TOKEN_OPTION = Option(metavar="VARIABLE", help="holds the token that each request must have")


class WhenRemoved(NamedTuple):
    """What a stash's setting becomes once the file no longer has its key."""

    value: object


def from_environment(variable: str, what: str) -> str:
    if variable not in os.environ:
        raise InvalidInput(f"the environment variable {variable}, which should hold {what}, is not set")
    return os.environ[variable]


def password(table: Mapping[str, Any], key: str = "password") -> str | None:
    """From the variable that `password_env` names, or else as it is written."""
    variable = table.get(f"{key}_env")
    return table.get(key) if variable is None else from_environment(variable, "a password")


class FieldKeys(TypedDict, total=False):
    type: str
    unit: str
    scale: float
    offset: float
    valid: list[float]
    max_hold: str | float
    wraps_at: float


FieldTable: TypeAlias = dict[str, Annotated[Field, Written(FieldKeys, lambda keys, _: Field(**keys))]]


class StashSettings(TypedDict, total=False):
    description: Annotated[str, WhenRemoved("")]
    max_age: Annotated[str | float, Option(metavar="DURATION", help="delete older messages, like 30d")]
    max_messages: Annotated[int, Option(type=int, metavar="N")]
    max_bytes: Annotated[str | int, Option(metavar="SIZE", help="like 10GB")]
    keep_latest: Annotated[
        bool,
        WhenRemoved(False),
        Option(action=BooleanOptionalAction, help="spare each topic's newest message"),
    ]
    decode: Annotated[Decode, Written(list[str], parse_decode), WhenRemoved({}), DECODE_OPTION]
    fields: Annotated[dict[str, FieldTable], WhenRemoved({}), FIELDS_OPTION]


def _archive(written: str, folder: Path) -> archives.Location:
    where = archives.location("archive", written)
    return where if isinstance(where, str) else folder / where


class StashKeys(StashSettings, total=False):
    archive: Annotated[
        archives.Location,
        Written(str, _archive),
        Option(
            metavar="FOLDER", help="copy what is new there as Parquet; or to a URL like s3://bucket/plant"
        ),
    ]
    archive_every: Annotated[str | float, Option(metavar="DURATION", help="by default 10m")]
    archive_max_age: Annotated[
        str | float, Option(metavar="DURATION", help="delete older days from the archive")
    ]


class RuleKeys(TypedDict, total=False):
    topic: Required[str]
    stash: str
    action: str
    priority: int
    when: str
    client_id: str
    username: str
    source_ip: str
    label: str
    enabled: bool


Rules: TypeAlias = list[Annotated[Rule, Written(RuleKeys, lambda keys, _: Rule(**keys))]]


class TlsKeys(TypedDict, total=False):
    ca: Annotated[Path, Option(metavar="FILE", help="trust this authority instead of the system's")]
    cert: Annotated[Path, Option(metavar="FILE", help="a client certificate")]
    key: Annotated[Path, Option(metavar="FILE")]
    key_password: str
    key_password_env: Annotated[
        str, Option(metavar="VARIABLE", help="holds the password of an encrypted key")
    ]
    alpn: Annotated[str, Option(action="append", metavar="NAME", help="a protocol name to offer in TLS")]
    verify: bool


def tls_of(keys: Mapping[str, Any]) -> Tls:
    others = {key: value for key, value in keys.items() if not key.startswith("key_password")}
    return Tls(key_password=password(keys, "key_password"), **others)


class MessageKeys(TypedDict, total=False):
    topic: Required[str]
    payload: str
    qos: int
    retain: bool


class ClientSettings(TypedDict, total=False):
    url: Required[str]
    client_id: Annotated[str, Option()]
    username: Annotated[str, Option()]
    password: str
    tls: Annotated[Tls, Written(TlsKeys, lambda keys, _: tls_of(keys))]
    protocol: Annotated[
        str, Written(str | int, lambda number, _: str(number)), Option(choices=["5", "3.1.1"])
    ]
    qos: int
    persistent: bool
    session_expiry: str | float
    keep_alive: int
    timeout: str | float
    will: Annotated[Will, Written(MessageKeys, lambda keys, _: Will(**keys))]


class ClientKeys(ClientSettings, total=False):
    password_env: Annotated[
        str, Option(metavar="VARIABLE", help="holds the password; by default MQTTSTASH_PASSWORD")
    ]


class ConnectionSettings(ClientSettings, total=False):
    name: str
    share: str
    wait: bool


class ConnectionKeys(ClientKeys, ConnectionSettings, total=False):
    rules: Rules


class UserKeys(TypedDict, total=False):
    password: str
    password_env: str


class BrokerSettings(TypedDict, total=False):
    host: Annotated[str, Option(help="by default 127.0.0.1")]
    port: Annotated[int, Option("-p", type=int, help="by default 1883")]
    name: str
    allow_anonymous: Annotated[bool, Option(action="store_const", const=True)]
    max_qos: int
    retain: bool
    max_packet_size: str | int
    max_publish_rate: float


class BrokerKeys(BrokerSettings, total=False):
    users: dict[str, UserKeys]
    rules: Rules


class ForwardSettings(TypedDict, total=False):
    name: Required[str]
    topic: str | list[str]
    where: str
    connection: str
    remap: dict[str, str]
    max_payload: str | int


class ForwardKeys(ForwardSettings, ClientKeys, total=False):
    stash: str


class TriggerSettings(TypedDict, total=False):
    topic: Required[str | list[str]]
    where: str
    clear: str
    by: str
    each: str
    hold: str | float
    cooldown: str | float


class PublishKeys(MessageKeys, total=False):
    connection: str


class TriggerKeys(TriggerSettings, total=False):
    name: str
    stash: str
    publish: Required[PublishKeys]


class AlarmSettings(TypedDict, total=False):
    name: Required[str]
    topic: Required[str | list[str]]
    where: str
    clear: str
    hold: str | float
    silent: str | float | bool
    by: str
    each: str
    levels: str
    time: str
    time_format: str
    repeat: str | float
    message: str
    notify: str | list[str]


class AlarmPublishKeys(TypedDict, total=False):
    topic: Required[str]
    qos: int
    connection: str


class AlarmKeys(AlarmSettings, total=False):
    stash: str
    notify_env: str
    publish: AlarmPublishKeys


class HttpTlsKeys(TypedDict):
    cert: Path
    key: Path


class TaskKeys(TypedDict, total=False):
    maxActionPerTask: int


class Config(TypedDict, total=False):
    store: Path
    admit_group: Annotated[
        bool, Option(action="store_const", const=True, help="let the file's group read while this runs")
    ]
    memory: Annotated[
        str | int, Option(metavar="SIZE", help="budget as if the machine had no more, like 200MB")
    ]
    stashes: dict[str, StashKeys]
    rules: Rules
    connections: list[ConnectionKeys]
    broker: BrokerKeys
    metrics: Annotated[str, Option(metavar="HOST:PORT", help="serve /metrics and /health there")]
    http: Annotated[str, Option(metavar="HOST:PORT", help="serve the explorer and the API there")]
    http_token_env: Annotated[str, TOKEN_OPTION]
    http_tls: HttpTlsKeys
    alarms: list[AlarmKeys]
    forward: list[ForwardKeys]
    triggers: list[TriggerKeys]
    mqttbroker: TaskKeys
