"""The flight recorder for MQTT: record into DuckDB, read back as Arrow, replay, and publish actions.

Start with `Store`, `Client` and `Rule`. `Broker` runs a broker in this process.
"""

from mqttstash._engine import VERSION as __version__
from mqttstash.action import Action, Failure, Inputs, Outcome
from mqttstash.archive import Archive
from mqttstash.broker import Broker
from mqttstash.client import Client
from mqttstash.client_settings import Granted, Tls, Will
from mqttstash.connection import Stats
from mqttstash.errors import (
    ActionError,
    Closed,
    ConnectError,
    CursorOvertaken,
    Error,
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
from mqttstash.follow import Follow
from mqttstash.gaps import Gap
from mqttstash.message import Message
from mqttstash.messages import Messages
from mqttstash.reader import Reader
from mqttstash.replay import Playback, Replay
from mqttstash.reports import ImportReport, Lateness, ReplayReport
from mqttstash.rule import Rule
from mqttstash.selection import Filter
from mqttstash.stash import Stash
from mqttstash.store import UNLIMITED, Store
from mqttstash.task import StepReport, Task, TaskReport
from mqttstash.topics import Topics
from mqttstash.watch import Watch

__all__ = [
    "UNLIMITED",
    "Action",
    "ActionError",
    "Archive",
    "Broker",
    "Client",
    "Closed",
    "ConnectError",
    "CursorOvertaken",
    "Error",
    "Failure",
    "FileError",
    "Filter",
    "Follow",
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
    "NoData",
    "NotFound",
    "Outcome",
    "Playback",
    "PublishError",
    "QueryError",
    "Reader",
    "Replay",
    "ReplayReport",
    "Rule",
    "Stash",
    "Stats",
    "StepReport",
    "Store",
    "StoreError",
    "StoreLocked",
    "Task",
    "TaskReport",
    "Timeout",
    "Tls",
    "Topics",
    "Watch",
    "Will",
    "__version__",
]
