"""A `mqttstash record` process with a configuration file."""

import json
import textwrap

from support.processes import command, run
from support.recorder import command_with_clock


class Service:
    def __init__(self, spawn, folder):
        self._spawn, self.file, self.store = spawn, folder / "plant.toml", folder / "plant.duckdb"

    def write(self, text):
        self.file.write_text('store = "plant.duckdb"\n' + textwrap.dedent(text))

    def start(self, text=None, *options, clock=None, **keywords):
        """With a `clock`, which is an offset in seconds, it needs `env=with_faults`."""
        if text is not None:
            self.write(text)
        arguments = ["record", "--config", self.file, *options]
        line = command(*arguments) if clock is None else command_with_clock(clock, *arguments)
        self.process = self._spawn(line, **keywords)
        self.process.said("ready")
        return self

    @property
    def port(self):
        """Of its own broker."""
        return int(self.process.said("listening on").rpartition(":")[2])

    def command(self, name, *arguments):
        return run(command(name, self.store, *arguments))

    def reload(self, text):
        self.write(text)
        return self.command("reload")

    def status(self):
        done = self.command("status", "--format", "json")
        status = json.loads(done.stdout or "null")
        assert status, done.stderr
        assert done.returncode == (0 if status["healthy"] else 1)
        return status

    def stop(self):
        self.process.terminate()
        assert self.process.finish() == 0, self.process.lines


def first_arrivals(numbers):
    return list(dict.fromkeys(numbers))
