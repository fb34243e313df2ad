"""A `mqttstash record` process with a configuration file."""

import json
import textwrap

from support.processes import command, run


class Service:
    def __init__(self, spawn, folder):
        self._spawn, self.file, self.store = spawn, folder / "plant.toml", folder / "plant.duckdb"

    def write(self, text):
        self.file.write_text('store = "plant.duckdb"\n' + textwrap.dedent(text))

    def start(self, text=None, *options, **keywords):
        if text is not None:
            self.write(text)
        self.process = self._spawn(command("record", "--config", self.file, *options), **keywords)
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
