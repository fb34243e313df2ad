"""A validated publish."""

from __future__ import annotations

import enum
import json
from collections.abc import Mapping
from dataclasses import KW_ONLY, asdict, dataclass, field
from typing import Any, Final

from mqttstash import _native
from mqttstash._base import display, runtime, values
from mqttstash._base.calls import Operation, async_variant, blocking
from mqttstash.errors import ActionError, Error, Failure, InvalidInput
from mqttstash.read.message import Message
from mqttstash.read.messages import Messages
from mqttstash.record.client import Client
from mqttstash.record.payloads import as_bytes, as_json, checked_property, jsonable, outgoing


class _Missing(enum.Enum):
    MISSING = "MISSING"

    def __repr__(self) -> str:
        return "<left out>"


_MISSING: Final = _Missing.MISSING


@dataclass(frozen=True)
class Outcome:
    """The result of one run of an Action."""

    status: str
    """`published`, `skipped` or `failed`."""
    failure: Failure | None = None
    ignored: list[str] = field(default_factory=list)
    """The options that were given but not valid."""

    def _repr_html_(self) -> str:
        facts = asdict(self.failure) if self.failure else {}
        return display.html_facts(
            f"Action {self.status}", facts | {"ignored": ", ".join(self.ignored) or None}
        )


@dataclass(frozen=True)
class Inputs:
    """The arguments of `Action.run` as one value, for a step of a Task to hand to an Action."""

    payload: Any = _MISSING
    _: KW_ONLY
    gate: Any = _MISSING
    topic: Any = None
    retain: Any = None
    message_expiry: Any = None
    response_topic: Any = None
    correlation_data: Any = None
    user_properties: Any = None
    content_type: Any = None


class Action:
    """Publishes at most one message per run, and keeps no state between runs.

    Args:
        topic: If empty, each run must pass a topic. Nothing is ever prefixed.
        slot: Topics must start with `<slot>/`.
        on_error: `stop` raises ActionError; `continue` returns the failed Outcome.
        written_ever: A missing or None payload skips instead of failing.
    """

    def __init__(
        self,
        client: Client,
        topic: str = "",
        *,
        slot: str | None = None,
        retain: bool = False,
        qos: int = 1,
        on_error: str = "stop",
        written_ever: bool = False,
    ) -> None:
        if not isinstance(client, Client):
            raise InvalidInput(f"an Action publishes through a Client, not {values.short_repr(client)}")
        self.client, self.topic, self.slot = (
            client,
            values.text("topic", topic),
            values.optional_text("slot", slot),
        )
        self.retain, self.qos = values.flag("retain", retain), values.qos(qos)
        self.on_error = values.choice("on_error", on_error, ["stop", "continue"])
        self.written_ever = values.flag("written_ever", written_ever)
        if slot is not None and (slot.endswith("/") or self._topic_failure(f"{slot}/")):
            raise InvalidInput(
                f"invalid slot {slot!r}: it must be the first levels of a topic, without a last '/'"
            )
        if topic and (failure := self._topic_failure(topic)):
            error = InvalidInput(failure.message)
            error.add_note(failure.reason or "")
            raise error

    def _topic_failure(self, topic: object) -> Failure | None:
        if not isinstance(topic, str):
            return Failure(
                "MqttAction: Topic input is not a String", "topic", f"it is {type(topic).__name__}"
            )
        try:
            _native.check_topic(values.text("the topic", topic))
        except InvalidInput as error:
            reason = str(error)
        else:
            if topic.startswith("/"):
                reason = "it starts with '/'"
            elif self.slot is not None and not topic.startswith(f"{self.slot}/"):
                reason = f"it does not start with '{self.slot}/'"
            else:
                return None
        return Failure(f"MqttAction: invalid topic '{topic}'", "topic", reason)

    @blocking
    def run(
        self,
        payload: Any = _MISSING,
        *,
        gate: Any = _MISSING,
        topic: Any = None,
        retain: Any = None,
        message_expiry: Any = None,
        response_topic: Any = None,
        correlation_data: Any = None,
        user_properties: Any = None,
        content_type: Any = None,
    ) -> Operation[Outcome]:
        """Checks the gate, the topic, the payload and the options, in that order, and publishes.

        A gate of None or False skips. Text, bytes and a Message's payload go as they are; a mapping,
        list, tuple, Failure or Messages as JSON. A failed run is never sent later.
        """
        inputs = Inputs(**{name: value for name, value in locals().items() if name != "self"})
        outcome = yield from self._attempt(inputs)
        if outcome.failure and self.on_error == "stop":
            raise ActionError(outcome.failure)
        return outcome

    run_async = async_variant(run)

    def _attempt(self, inputs: Inputs) -> Operation[Outcome]:
        if inputs.gate is None or (values.is_flag(inputs.gate) and not inputs.gate):
            return Outcome("skipped")
        topic = self.topic if inputs.topic is None else inputs.topic
        if failure := self._topic_failure(topic):
            return Outcome("failed", failure)
        if self.written_ever and (inputs.payload is _MISSING or inputs.payload is None):
            return Outcome("skipped")
        try:
            payload = _encoded(inputs.payload)
        except (TypeError, ValueError, RecursionError) as error:
            return Outcome(
                "failed", Failure("MqttAction: payload type not publishable", "payload", str(error))
            )
        ignored: list[str] = []
        try:
            options = self._options(inputs, ignored)
            message = outgoing(topic, payload, self.qos, options.pop("retain", self.retain), options)
            yield self.client._start_publish(message, wait_for_reconnect=False)
        except Error as error:
            return Outcome(
                "failed",
                Failure("MqttAction: publish failed", None, str(error), error.maybe_delivered),
                ignored,
            )
        return Outcome("published", None, ignored)

    def _options(self, inputs: Inputs, ignored: list[str]) -> dict[str, Any]:
        options = {}
        for name, value in vars(inputs).items():
            if value is None or name in ("payload", "gate", "topic"):
                continue
            try:
                if name != "retain" and self.client.protocol != "5":
                    raise InvalidInput("MQTT 3.1.1 has no properties")
                options[name] = (
                    values.flag(name, value) if name == "retain" else checked_property(name, value)
                )
            except InvalidInput as error:
                runtime.log.warning("MqttAction: ignored %s: %s", name, error)
                ignored.append(name)
        return options

    def __repr__(self) -> str:
        return f"<Action to {values.short_repr(self.topic) if self.topic else 'a topic of each run'}>"


def _encoded(payload: object) -> bytes:
    if isinstance(payload, Message):
        payload = payload.get("payload", payload)
    if isinstance(payload, str | bytes | bytearray | memoryview):
        return as_bytes("the payload", payload)
    if not isinstance(payload, Mapping | list | tuple | Failure | Messages):
        raise TypeError("there is no payload" if payload is _MISSING else f"it is {type(payload).__name__}")
    return as_json(payload, _jsonable)


def _jsonable(value: Any) -> Any:
    if isinstance(value, Failure):
        return asdict(value)
    if isinstance(value, Messages):
        return [json.loads(line) for line in value._table.text("jsonl", False).splitlines()]
    return jsonable(value)
