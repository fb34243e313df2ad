"""A recorder's status as plain data, for `mqttstash status` and the metrics."""

from __future__ import annotations

import json
import shutil
from dataclasses import asdict
from pathlib import Path
from typing import Any, TypeAlias

from mqttstash import _native
from mqttstash._base import values
from mqttstash._base.calls import wait
from mqttstash.alarms.alarm import Alarm
from mqttstash.errors import StoreError
from mqttstash.publish.forward import Forward
from mqttstash.publish.trigger import Trigger
from mqttstash.read.messages import Messages
from mqttstash.record.client import Client
from mqttstash.record.connection import Connection

Status: TypeAlias = dict[str, Any]

OUTCOMES = ("stashed", "pending", "unmatched", "denied", "duplicates", "dropped")
"""Each message that was received or published is counted under exactly one of these."""

_LOW_DISK = 100 << 20
_COUNTING_SECONDS = 3


def counts_of(connection: Connection) -> Status:
    counts = connection._core.stats()
    counts["denied"] = counts.pop("denied_unstashed")
    counts["dropped"] -= counts["undelivered"]
    last = counts.pop("last_received")
    return counts | {"last_message": last and (values.EPOCH + last * values.MICROSECOND).isoformat()}


def of_connection(name: str, connection: Connection) -> Status:
    granted = connection.granted if isinstance(connection, Client) else None
    expiry = granted.session_expiry if granted else None
    return {
        "name": name,
        "url": connection.url,
        "state": connection._state(),
        "protocol": granted and granted.protocol,
        "granted_qos": granted and granted.qos,
        "session_expiry": None if expiry is None else expiry.total_seconds(),
        **counts_of(connection),
        "trouble": connection._core.trouble if isinstance(connection, Client) else None,
    }


def of_forward(forward: Forward) -> Status:
    trouble = forward.trouble
    return {
        "url": forward._started()[1].url,
        "state": "waiting" if trouble else "forwarding",
        **asdict(forward.stats()),
        "trouble": trouble,
    }


def of_trigger(name: str, trigger: Trigger) -> Status:
    stats = trigger.stats()
    return {
        "name": name,
        "stash": trigger.stash.name,
        "state": "watching" if trigger.running else "stopped",
        **asdict(stats),
        "last_fired": stats.last_fired and stats.last_fired.isoformat(),
        "trouble": None if trigger.running else stats.last_failure or "it has stopped",
    }


def of_alarm(name: str, alarm: Alarm) -> Status:
    return {"name": name, "stash": alarm.stash.name, **asdict(alarm.stats()), "trouble": alarm.trouble}


def of_store(path: Path, core: Status) -> Status:
    """All that the store knows, whatever program records into it."""
    free = shutil.disk_usage(path.parent).free
    problems = [
        core["pid"] is None and "no recorder is running",
        core["trouble"],
        free < _LOW_DISK and f"only {free >> 20} MiB of the disk are free",
    ]
    return {
        "problems": [problem for problem in problems if problem],
        "store": str(path),
        "pid": core["pid"],
        "journal": {"messages": core["backlog_messages"], "bytes": core["backlog_bytes"]},
        "disk": {
            "file_bytes": path.stat().st_size if path.exists() else 0,
            "index_bytes": sum(stash.index_bytes for stash in core["stashes"].values()),
            "free_bytes": free,
        },
        "connections": [{"name": name, "state": "connected"} for name in core["recording"] if core["pid"]],
        "stashes": [
            {
                "name": name,
                "last_seq": stash.last_seq,
                "max_age": stash.max_age and stash.max_age / 1e6,
                "max_messages": stash.max_messages,
                "max_bytes": stash.max_bytes,
                "keep_latest": stash.keep_latest,
                "not_archived": stash.count_after(min(stash.archives.values())) if stash.archives else None,
                "not_indexed": stash.index_lag,
            }
            for name, stash in core["stashes"].items()
        ],
        "forwards": [
            {"name": name, "stash": stash_name, "state": "not in this service"}
            | dict(zip(("position", "forwarded", "refused", "skipped", "expired"), counts, strict=True))
            for stash_name, stash in core["stashes"].items()
            for name, counts in stash.forwards.items()
        ],
        "triggers": [],
        "alarms": [],
    }


def judged(status: Status, stashes: dict[str, _native.StashInfo]) -> Status:
    """Adds how far each forward is behind, and whether all is well."""
    for forward in status["forwards"]:
        forward["behind"] = stashes[forward["stash"]].count_after(forward["position"])
    for kind in ("connection", "forward", "trigger", "alarm"):
        parts = status[f"{kind}s"]
        status["problems"] += [
            f"{kind} {part['name']}: {part['trouble']}" for part in parts if part.get("trouble")
        ]
    return {"healthy": not status["problems"]} | status


def ask(path: Path) -> Status:
    """The status of whatever records into `path`."""
    answer, core = wait(_native.ask_service(path, False))
    status: Status = json.loads(answer) if answer else judged(of_store(path.resolve(), core), core["stashes"])
    counts = _message_counts(path)
    status["stashes"] = [
        {"name": stash["name"], "messages": counts.get(stash["name"])} | stash for stash in status["stashes"]
    ]
    return status


def _message_counts(path: Path) -> dict[str, int]:
    """Empty if counting takes too long, or if the store fails."""
    if (store := _soon(_native.Store.open(path, True, False, {}))) is None:
        return {}
    overview = _soon(store.overview())
    wait(store.close())
    return {row["stash"]: row["messages"] for row in Messages(overview)} if overview else {}


def _soon(call: _native.Call) -> Any:
    if not call.wait(_COUNTING_SECONDS, True):
        call.cancel()
        return None
    try:
        return call.result()
    except StoreError:
        return None
