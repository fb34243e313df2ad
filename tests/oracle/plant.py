"""Two recorders on one Mosquitto, each in a process of its own: one with a file, and one in memory."""

import mqttstash as ms
from oracle import model
from oracle.histories import Stored, encoded
from oracle.questions import now


class Recording(Stored):
    def __init__(self, name, recorder, path, folder, url, shift):
        super().__init__(name, recorder, folder, shift)
        self.path, self.url, self.clock, self._confirmed = path, url, 0, []
        recorder.open(path)

    def connect(self, persistent=True):
        self.recorder.connect(self.url, self.name, persistent)

    def restart_after_a_kill(self):
        self.recorder.kill()
        self.recorder.start()
        self.recorder.set_clock(self.clock)
        self.recorder.open(self.path)

    def catch_up(self, marker, retained=None):
        """After an outage, `retained` is what the broker has sent again."""
        self.recorder.wait_for("marker", marker)
        stored = {row.topic for row in self._take_new_rows() if row.delivery == "retained"}
        for topic, payload in (retained or {}).items():
            last = model.newest(
                [row for row in self.rows if (row.topic, row.connection) == (topic, self.name)]
            )
            if topic not in stored and last.payload == payload.encode():
                self._confirmed.append((last, len(self.recorder.gaps()) - 1))

    def history(self, gaps=None):
        gaps = gaps or self.recorder.gaps()
        for row in self.rows + self.archived:
            row.confirmed_after = [gaps[place] for confirmed, place in self._confirmed if confirmed is row]
        return model.History(self.rows, gaps, self.archived, self.trimmed)


class Plant:
    def __init__(self, url, processes, path, may_retain):
        self.file = Recording("file", processes[0], path, path.parent / "earlier", url, 0)
        self.memory = Recording("memory", processes[1], None, path.parent / "earlier", url, 1)
        self.both, self.retained, self.markers, self.may_retain = [self.file, self.memory], {}, 0, may_retain
        self.publisher = ms.Client(url)
        # So that no message has the `seq` of its twin in the other store.
        self.memory.add_noise(700)
        self.memory.delete("p/noise", None)
        for recording in self.both:
            recording.connect()

    def play(self, name, *arguments):
        for player in [self] if hasattr(self, name) else self.both:
            getattr(player, name)(*arguments)

    def _send(self, messages):
        for message in messages:
            payload, retain = encoded(message["payload"], now()), message["retain"] and self.may_retain
            self.publisher.publish(message["topic"], payload, qos=message["qos"], retain=retain)
            if retain:
                self.retained[message["topic"]] = payload
        self.retained = {topic: payload for topic, payload in self.retained.items() if payload}
        # Its acknowledgement shows that the broker has all that came before.
        self.publisher.publish("$sent", "", qos=1)

    def _catch_up(self, retained=None):
        self.markers += 1
        self.publisher.publish("marker", str(self.markers), qos=1)
        for recording in self.both:
            recording.catch_up(str(self.markers), retained)

    def publish(self, messages):
        self._send(messages)
        self._catch_up()

    def outage(self, kind, messages):
        self.memory.recorder.disconnect()
        self.file.restart_after_a_kill() if kind == "killed" else self.file.recorder.disconnect()
        self._send(messages)
        for recording in self.both:
            if kind == "new session":
                ms.Client(recording.url, client_id=recording.name, persistent=False).close()
            recording.connect()
        self._catch_up(self.retained)

    def set_clock(self, offset):
        for recording in self.both:
            recording.clock = offset
            recording.recorder.set_clock(offset)
