"""The flight recorder for MQTT: record into DuckDB, read back as Arrow, replay, and publish actions.

Start with `Store`, `Client` and `Rule`. `Broker` runs a broker in this process.
"""

from mqttstash._base.runtime import VERSION as __version__
from mqttstash.alarms.alarm import Alarm, AlarmStats
from mqttstash.alarms.event import AlarmEvent
from mqttstash.errors import (
    ActionError,
    Closed,
    ConnectError,
    CursorOvertaken,
    Error,
    Failure,
    FileError,
    InternalError,
    InvalidInput,
    MissingFile,
    NoData,
    NotFound,
    PublishError,
    QueryError,
    StoreError,
    StoreLocked,
    Timeout,
)
from mqttstash.http.remote import connect
from mqttstash.publish.action import Action, Inputs, Outcome
from mqttstash.publish.forward import Forward, ForwardStats
from mqttstash.publish.playback import Playback
from mqttstash.publish.replay import Replay
from mqttstash.publish.replay_report import Lateness, ReplayPreview, ReplayReport
from mqttstash.publish.task import StepReport, Task, TaskReport
from mqttstash.publish.trigger import Trigger, TriggerStats
from mqttstash.read.decoders import Delimited, Nested, Protobuf, Struct
from mqttstash.read.field_rules import Field
from mqttstash.read.fields import Fields, Undecoded
from mqttstash.read.follow import Follow
from mqttstash.read.message import Message
from mqttstash.read.messages import Messages
from mqttstash.read.reader import Reader
from mqttstash.read.selection import Filter
from mqttstash.read.series import Series
from mqttstash.record.broker import Broker
from mqttstash.record.client import Client
from mqttstash.record.client_settings import Granted, Tls, Will
from mqttstash.record.connection import Stats
from mqttstash.record.rule import Rule
from mqttstash.store.archive import Archive
from mqttstash.store.gaps import Gap
from mqttstash.store.importing import ImportReport
from mqttstash.store.stash import Stash
from mqttstash.store.store import UNLIMITED, Store
from mqttstash.views.topics import Topics
from mqttstash.views.watch import Watch

__all__ = [
    "UNLIMITED",
    "Action",
    "ActionError",
    "Alarm",
    "AlarmEvent",
    "AlarmStats",
    "Archive",
    "Broker",
    "Client",
    "Closed",
    "ConnectError",
    "CursorOvertaken",
    "Delimited",
    "Error",
    "Failure",
    "Field",
    "Fields",
    "FileError",
    "Filter",
    "Follow",
    "Forward",
    "ForwardStats",
    "Gap",
    "Granted",
    "ImportReport",
    "Inputs",
    "InternalError",
    "InvalidInput",
    "Lateness",
    "Message",
    "Messages",
    "MissingFile",
    "Nested",
    "NoData",
    "NotFound",
    "Outcome",
    "Playback",
    "Protobuf",
    "PublishError",
    "QueryError",
    "Reader",
    "Replay",
    "ReplayPreview",
    "ReplayReport",
    "Rule",
    "Series",
    "Stash",
    "Stats",
    "StepReport",
    "Store",
    "StoreError",
    "StoreLocked",
    "Struct",
    "Task",
    "TaskReport",
    "Timeout",
    "Tls",
    "Topics",
    "Trigger",
    "TriggerStats",
    "Undecoded",
    "Watch",
    "Will",
    "__version__",
    "connect",
]
