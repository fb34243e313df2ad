"""The `mqttstash` command in a process whose clock the test sets."""

import shutil
import time

import mqttstash as ms
from support.processes import python

HOUR, DAY = 3600, 86_400

_SCRIPT = """
    import os, threading
    from mqttstash.cli import main
    from support import faults

    def follow_orders():
        while order := os.read(0, 100):
            faults.step_clock(int(order))
            print(f"clock {int(order)}.")

    faults.step_clock(int(sys.argv.pop(1)))
    threading.Thread(target=follow_orders, daemon=True).start()
    sys.exit(main())
"""


def at_1970():
    """The offset of a clock that was never set."""
    return 100 - int(time.time())


def command_with_clock(offset, *arguments):
    """It needs the environment `with_faults`."""
    return python(_SCRIPT, offset, *arguments)


def set_clock(process, offset):
    process.lines.clear()
    process.tell(offset)
    process.said(f"clock {offset}.")


class Recorder:
    """`mqttstash record` on a Mosquitto, into the stash `all`, and a publisher of numbered messages."""

    def __init__(self, spawn, environment, broker, publisher, path):
        self._spawn, self._environment, self.broker, self.path = spawn, environment, broker, path
        self.publisher, self.sent = publisher, 0

    def start(self, *options, clock=0):
        arguments = ["record", self.path, "--url", self.broker.url, "--stash", "all", *options]
        self.process = self._spawn(command_with_clock(clock, *arguments), env=self._environment)
        self.process.said("ready")
        return self

    def record(self, count=1):
        """Returns the numbers once they are stored."""
        numbers = list(range(self.sent, self.sent + count))
        self.sent += count
        self.publisher.publish_all([("count", b"%d" % number) for number in numbers], 2)
        with ms.Store(self.path, read_only=True) as store:
            store["all"].wait_for(where=f"value = {numbers[-1]}", after=0, timeout=60)
        return numbers

    def set_clock(self, offset):
        set_clock(self.process, offset)

    def stop(self, kill=False):
        self.process.kill() if kill else self.process.terminate()
        assert self.process.finish() == 0 or kill, self.process.lines


def restore(backup, path):
    """As `docs/recipes/backup.md` says."""
    path.with_name(path.name + ".wal").unlink(missing_ok=True)
    shutil.rmtree(path.with_name(path.name + ".journal"), ignore_errors=True)
    shutil.copy(backup, path)
