"""What mqttstash does on every broker. paho is on the other side."""

import threading

import pytest

import mqttstash as ms
from brokers.servers import SERVERS
from support import pairs, until, wait_for_count
from support.processes import command

# None leaves the version to the Client.
each_broker_and_protocol = pytest.mark.parametrize(
    ("server", "protocol"),
    [
        pytest.param(name, protocol, id=f"{name}-{protocol or 'default'}")
        for name, kind in SERVERS.items()
        for protocol in (*kind.protocols, None)
    ],
    indirect=["server"],
)


@pytest.fixture
def other(server, paho):
    return paho(server, server.protocols[0])


@pytest.fixture
def recorder(server, protocol, file_store, root):
    def connect(*filters):
        rules = [ms.Rule(topic, stash="all") for topic in filters or [f"{root}/#"]]
        return ms.Client(server.url, store=file_store, rules=rules, protocol=protocol)

    return connect


def traffic(root, qos):
    payloads = [b"", b"same", b"same", bytes(range(256)), bytes(100_000), *(b"%d" % n for n in range(45))]
    return [(f"{root}/{qos}/ü/{number // 10}", payload) for number, payload in enumerate(payloads)]


@each_broker_and_protocol
def test_record(server, protocol, recorder, other, file_store, root):
    sent, levels = [], []
    with recorder() as client:
        assert client.protocol == (protocol or server.protocols[0])
        for qos in range(server.max_qos + 1):
            other.publish_all(messages := traffic(root, qos), qos)
            sent += messages
            levels += [server.max_qos if server.raises_qos else qos] * len(messages)
            wait_for_count(file_store["all"], len(sent), 20)
    stored = file_store["all"].read()
    assert pairs(stored) == sent
    assert stored["qos"] == levels
    assert (client.stats().dropped, client.stats().reconnects) == (0, 0)


@each_broker_and_protocol
def test_backlog(server, recorder, other, paho, file_store, root):
    recorder().close()
    witness, away = paho(server, "3.1.1").subscribe(f"{root}/#"), []
    for qos in range(1, server.max_qos + 1):
        other.publish_all(messages := traffic(root, qos), qos)
        away += messages
    # Some brokers acknowledge a message before they have routed it.
    witness.received(len(away))
    kept = away if server.keeps_backlog else []
    with recorder():
        until(lambda: len(file_store["all"]) >= len(kept), 20)
        other.publish(f"{root}/back", b"now")
        file_store["all"].wait_for(f"{root}/back", timeout=20)
    assert pairs(file_store["all"].read()) == [*kept, (f"{root}/back", b"now")]


class Numbers:
    """Publishes the numbers below `limit` from a thread, each to `root/QOS` at every QoS in `levels`."""

    def __init__(self, publisher, root, levels):
        self._publisher, self._root, self._levels = publisher, root, levels
        self._stop, self._thread = threading.Event(), threading.Thread(target=self._run)
        self.count = self.limit = 0

    def _run(self):
        while not self._stop.wait(0.002):
            if self.count < self.limit:
                for qos in self._levels:
                    self._publisher.publish(f"{self._root}/{qos}", b"%d" % self.count, qos)
                self.count += 1

    def __enter__(self):
        self._thread.start()
        return self

    def __exit__(self, *exception):
        self._stop.set()
        self._thread.join()


def numbers_once_stored(path, topic, owed):
    """Waits for each number in `owed`, and returns all that the topic has."""
    with ms.Store(path, read_only=True) as store:
        stash = store["messages"]
        for number in set(owed) - set(map(int, stash.read(topic)["payload"])):
            stash.wait_for(topic, after=0, include=("payload", "matches", str(number)), timeout=50)
        return list(map(int, stash.read(topic)["payload"]))


def test_kill(server, other, spawn, tmp_path, root):
    # The versions run side by side, because NATS waits 30 s before it resends what a kill left unacknowledged.
    paths = {protocol: tmp_path / f"{protocol or 'default'}.duckdb" for protocol in (*server.protocols, None)}
    levels = range(1, server.max_qos + 1)

    def start_recorders():
        options = ["--url", server.url, "--topic", f"{root}/#"]
        recorders = [
            spawn(command("record", path, *options, *(["--protocol", protocol] if protocol else [])))
            for protocol, path in paths.items()
        ]
        for recorder in recorders:
            recorder.said("ready")
        return recorders

    recorders = start_recorders()
    with Numbers(other, root, levels) as numbers:
        for _ in range(3):
            # The limit keeps a backlog below Mosquitto's 1,000, however slowly the recorders start.
            fresh = numbers.count + 10
            numbers.limit = fresh + 300
            for path in paths.values():
                numbers_once_stored(path, f"{root}/1", [fresh])
            for recorder in recorders:
                assert recorder.poll() is None, recorder.lines
                recorder.end()
            recorders = start_recorders()
            for recorder in recorders:
                # One without a backlog may still remember the session for a moment.
                assert "session resumed" in recorder.said("connected to") or not server.keeps_backlog
        # A broker without a backlog owes only what follows the last start.
        first = 0 if server.keeps_backlog else numbers.count + 1
        numbers.limit = numbers.count + 10
        until(lambda: numbers.count >= numbers.limit)
    owed = range(first, numbers.count)
    for path in paths.values():
        for qos in levels:
            stored = numbers_once_stored(path, f"{root}/{qos}", owed)
            assert set(stored) >= set(owed), path.name
            if qos == 2 and not server.doubles_qos_2:
                assert stored == sorted(set(stored)), path.name


@each_broker_and_protocol
def test_retained(server, recorder, other, file_store, root):
    state = [(f"{root}/{number}", b"on") for number in range(30)]
    other.publish_all(state, 1, retain=True)
    other.subscribe(f"{root}-fence").drained(f"{root}-fence", qos=1)
    filters = [] if server.wildcard_snapshots else [topic for topic, _ in state]
    with recorder(*filters):
        wait_for_count(file_store["all"], len(state), 20)
        # Equal to the retained value, and a message of its own all the same.
        other.publish(*state[0], retain=True)
        other.publish(state[0][0], b"off", retain=True)
        file_store["all"].wait_for(include=("payload", "matches", "off"), timeout=20)
    stored = file_store["all"].read()
    assert sorted(pairs(stored)[:-2]) == sorted(state)
    assert pairs(stored)[-2:] == [state[0], (state[0][0], b"off")]
    assert stored["retain"][:-2] == [True] * len(state)
    assert stored["delivery"][:-2] == ["retained"] * len(state)


@each_broker_and_protocol
def test_publish(server, protocol, other, paho, root):
    other.subscribe(f"{root}/#")
    sent = []
    with ms.Client(server.url, protocol=protocol) as client:
        for qos in range(server.max_qos + 1):
            for topic, payload in traffic(root, qos):
                client.publish(topic, payload, qos=qos)
                sent.append((topic, payload))
            other.received(len(sent))
        client.publish(f"{root}/state", "on", qos=1, retain=True)
    assert other.received(len(sent) + 1) == [*sent, (f"{root}/state", b"on")]
    late = paho(server, "3.1.1").subscribe(f"{root}/state")
    assert (late.received(1)[0], late.messages[0].retain) == ((f"{root}/state", b"on"), True)


@each_broker_and_protocol
def test_replay(server, protocol, other, stash, root):
    other.subscribe(f"{root}/#")
    sent = []
    with ms.Client(server.url, protocol=protocol) as client:
        for qos in range(server.max_qos + 1):
            messages = traffic(root, qos)
            stash.append([{"topic": topic, "payload": payload, "qos": qos} for topic, payload in messages])
            report = stash.replay(client, f"{root}/{qos}/#", speed=None, progress=False)
            assert (report.ok, report.sent, report.acknowledged) == (True, 50, 50 if qos else 0)
            sent += messages
            assert other.received(len(sent)) == sent
