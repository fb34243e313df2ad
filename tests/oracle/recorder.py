"""A store that a history is played into, here or in a process whose clock the test sets."""

import multiprocessing.connection
import os
import subprocess
import sys

import mqttstash as ms
from oracle import questions
from oracle.model import FOREVER, SECOND, Gap, micros, moment
from support import EVERYTHING

COLUMNS = ["seq", "time", "topic", "payload", "qos", "delivery", "connection"]


def gaps_of(store):
    found = []
    for gap in store.gaps():
        start, end = micros(gap.start), micros(gap.end) if gap.end else FOREVER
        latest_start = min(start + 5 * SECOND, end) if gap.cause == "killed" else start
        found.append(Gap(gap.connection, start, latest_start, end, gap.kept))
    return found


class Recorder:
    store = client = None

    def open(self, path):
        self.store = ms.Store(path)
        self.stash = self.store.stash("all")

    def close(self):
        self.disconnect()
        self.store.close()

    def connect(self, url, name, persistent):
        self.client = ms.Client(
            url, store=self.store, rules=EVERYTHING, name=name, client_id=name, persistent=persistent
        )

    def disconnect(self):
        if self.client:
            self.client.close()
        self.client = None

    def wait_for(self, topic, payload):
        self.stash.wait_for(topic, include=[("payload", "matches", payload)], after=0, timeout=60)

    def set_clock(self, offset):
        from support import faults

        faults.step_clock(offset)

    def append(self, messages):
        self.stash.append([row | {"time": moment(row["time"])} if "time" in row else row for row in messages])

    def add_noise(self, count, start):
        query = """SELECT 'p/noise' AS topic, '{"n":0}' AS payload, make_timestamp(? + range)::TIMESTAMPTZ AS time,
            'imported' AS connection FROM range(?)"""
        self.stash.append(self.store.sql(query, [start, count]))

    def delete(self, topic, since):
        self.stash.delete(topic, since=since and moment(since))

    def trim(self, count):
        len(self.store.stash("all", max_messages=count, keep_latest=True))
        self.store.stash("all", max_messages=ms.UNLIMITED)

    def index(self):
        self.stash.index()

    def archive(self, folder):
        self.stash.archive(folder)

    def rows_after(self, seq):
        found = self.stash.read(after=seq)
        columns = [list(map(micros, found[name])) if name == "time" else found[name] for name in COLUMNS]
        return list(zip(*columns, strict=True))

    def seqs(self):
        return self.store.sql("SELECT seq FROM messages")["seq"]

    def gaps(self):
        return gaps_of(self.store)

    def ask(self, call, arguments):
        return questions.ask(self.stash, call, arguments)


class RecorderProcess:
    """A Recorder in another process. `environment` is the fixture `with_faults`."""

    def __init__(self, environment):
        self._environment = environment
        self.start()

    def start(self):
        self._pipe, theirs = multiprocessing.Pipe()
        with theirs:
            command = [sys.executable, "-m", __name__, str(theirs.fileno())]
            self._process = subprocess.Popen(
                command, env=os.environ | self._environment, pass_fds=[theirs.fileno()]
            )

    def kill(self):
        self._process.kill()
        self._process.wait()
        self._pipe.close()

    def __getattr__(self, method):
        def call(*arguments):
            self._pipe.send((method, arguments))
            return self._pipe.recv()

        return call


if __name__ == "__main__":
    pipe, recorder = multiprocessing.connection.Connection(int(sys.argv[1])), Recorder()
    while True:
        method, arguments = pipe.recv()
        pipe.send(getattr(recorder, method)(*arguments))
