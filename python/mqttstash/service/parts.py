"""The running parts of a service, and how they change from one plan to the next."""

from __future__ import annotations

import functools
import socket
import threading
from collections import Counter

from mqttstash.alarms.alarm import Alarm
from mqttstash.config.keys import PublishKeys
from mqttstash.errors import InvalidInput
from mqttstash.publish.forward import Forward
from mqttstash.publish.trigger import Trigger
from mqttstash.read.message import Message
from mqttstash.record.broker import Broker
from mqttstash.record.client import Client
from mqttstash.record.connection import Connection
from mqttstash.service import status
from mqttstash.service.archiving import Archiving
from mqttstash.service.plan import AlarmPlan, BrokerPlan, ConnectionPlan, ForwardPlan, Plan, TriggerPlan
from mqttstash.store.store import Store


class _RecordingClient(Client):
    _watches_drops = True


class Parts:
    """Each with the plan that it was made from. Other threads read them from copies of the dicts."""

    def __init__(self, store: Store | None) -> None:
        self._store = store
        self.connections: dict[str, tuple[ConnectionPlan, Connection]] = {}
        self.forwards: dict[str, tuple[ForwardPlan, Forward]] = {}
        self.triggers: dict[str, tuple[TriggerPlan, Trigger]] = {}
        self.alarms: dict[str, tuple[AlarmPlan, Alarm]] = {}
        self.archives: dict[str, Archiving] = {}
        self.closed_counts = Counter[str]()
        self._broker_client: Client | None = None
        self._making_client = threading.Lock()

    def check_port(self, plan: Plan) -> None:
        """A Broker that moves to another port stops first, so that port must be known to be free."""
        ports = [
            each.options.get("port", 0)
            for each, _ in self.connections.values()
            if isinstance(each, BrokerPlan)
        ]
        for broker in (each.options for each in plan.connections.values() if isinstance(each, BrokerPlan)):
            host, port = broker.get("host", "127.0.0.1"), broker.get("port", 0)
            if ports and port not in ports:
                try:
                    socket.create_server(
                        (host, port), family=socket.AF_INET6 if ":" in host else socket.AF_INET
                    ).close()
                except OSError as error:
                    raise InvalidInput(f"broker: cannot listen on port {port}: {error}") from None

    def change_to(self, plan: Plan) -> None:
        """What is the same in both goes on undisturbed. Triggers start first and stop first."""
        for name in [name for name, (made, _) in self.alarms.items() if plan.alarms.get(name) != made]:
            self.alarms.pop(name)[1].stop()
        for name in [name for name, (made, _) in self.triggers.items() if plan.triggers.get(name) != made]:
            self.triggers.pop(name)[1].stop()
        if self._store is not None:
            for name, wanted in plan.triggers.items():
                if name not in self.triggers:
                    publish = functools.partial(self._publish, wanted.publish)
                    trigger = Trigger(self._store[wanted.stash], **wanted.options, do=publish)
                    self.triggers[name] = (wanted, trigger.start())
        self._change_connections(plan)
        if self._store is not None:
            for name, alarm in plan.alarms.items():
                if name not in self.alarms:
                    self.alarms[name] = (alarm, alarm.alarm(self._store, self._client).start())
            self._change_forwards(plan, self._store)
            kept = {
                name: each for name, each in self.archives.items() if plan.archives.get(name) == each.plan
            }
            self.archives = {
                name: Archiving(self._store[name], each) for name, each in plan.archives.items()
            } | kept

    def _change_connections(self, plan: Plan) -> None:
        # New rules may be refused by the broker, so they are tried before anything is closed.
        for name, (made, connection) in self.connections.items():
            if plan.connections.get(name) == made and plan.connections[name].rules != connection.rules:
                connection.set_rules(plan.connections[name].rules)
        for name, (made, connection) in reversed(self.connections.copy().items()):
            if plan.connections.get(name) != made:
                del self.connections[name]
                self._close(connection)
        for name, wanted in plan.connections.items():
            if name not in self.connections:
                self.connections[name] = (wanted, self._connect(wanted))

    def _connect(self, plan: ConnectionPlan) -> Connection:
        if isinstance(plan, BrokerPlan):
            return Broker(**plan.options, users=plan.users, store=self._store, rules=plan.rules)
        return _RecordingClient(**plan.options, store=self._store, rules=plan.rules)

    def _close(self, connection: Connection) -> None:
        if isinstance(connection, Broker) and self._broker_client is not None:
            self._broker_client.close()
            self._broker_client = None
        try:
            connection.close()
        finally:
            self.closed_counts.update(_sums(connection))

    def _change_forwards(self, plan: Plan, store: Store) -> None:
        for name in [name for name, (made, _) in self.forwards.items() if plan.forwards.get(name) != made]:
            _, forward = self.forwards.pop(name)
            forward.stop()
            forward._started()[1].close()
        for name, wanted in plan.forwards.items():
            if name not in self.forwards:
                client = Client(**wanted.target.options)
                try:
                    self.forwards[name] = (
                        wanted,
                        Forward(store[wanted.stash], client, **wanted.options).start(),
                    )
                except BaseException:
                    client.close()
                    raise

    def _client(self, name: str | None, arrived_on: str | None = None) -> Client:
        """For the named connection, or the one that a message came from, or the first."""
        connections = self.connections.copy()
        sources = [each for each in connections.values() if each[1].name == arrived_on]
        made, connection = [*([] if name is None else [connections[name]]), *sources, *connections.values()][
            0
        ]
        if isinstance(connection, Client):
            return connection
        users = made.users if isinstance(made, BrokerPlan) else None
        username, password = next(iter((users or {}).items()), (None, None))
        with self._making_client:
            self._broker_client = self._broker_client or Client(
                connection.url, username=username, password=password
            )
            return self._broker_client

    def _publish(self, publish: PublishKeys, message: Message) -> None:
        client, payload = (
            self._client(publish.get("connection"), message.connection),
            publish.get("payload", message.payload),
        )
        client.publish(publish["topic"], payload, publish["qos"], publish["retain"])

    def counts(self) -> Counter[str]:
        """Of all connections, also those that a reload has closed."""
        return sum(
            (_sums(connection) for _, connection in self.connections.copy().values()), self.closed_counts
        )


def _sums(connection: Connection) -> Counter[str]:
    return Counter(
        {key: count for key, count in status.counts_of(connection).items() if isinstance(count, int)}
    )
