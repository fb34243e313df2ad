"""Other Python processes."""

import os
import subprocess
import sys
import textwrap
import threading

from support import until

CC = os.environ.get("CC", "cc")


def python(script, *arguments):
    return [
        sys.executable,
        "-c",
        "import sys\nimport mqttstash as ms\n" + textwrap.dedent(script),
        *map(str, arguments),
    ]


def command(*arguments):
    return [sys.executable, "-m", "mqttstash", *map(str, arguments)]


def run(arguments, env=None, **options):
    environment = os.environ | (env or {})
    return subprocess.run(
        arguments, capture_output=True, encoding="utf-8", timeout=100, env=environment, **options
    )


def output(arguments, **options):
    done = run(arguments, **options)
    assert done.returncode == 0, done.stderr
    return done.stdout


class Process(subprocess.Popen):
    """Collects its output as it comes, and is killed at the end of the test."""

    def __init__(self, arguments, env=None):
        environment = os.environ | {"PYTHONUNBUFFERED": "1"} | (env or {})
        pipes = {"stdin": subprocess.PIPE, "stdout": subprocess.PIPE, "stderr": subprocess.STDOUT}
        super().__init__(arguments, encoding="utf-8", env=environment, **pipes)
        self.lines = []
        self._collector = threading.Thread(
            target=lambda: [self.lines.append(line.rstrip("\n")) for line in self.stdout]
        )
        self._collector.start()

    def said(self, text):
        def found():
            running = self._collector.is_alive()
            line = next((line for line in self.lines if text in line), None)
            assert line or running, "\n".join(self.lines)
            return line

        return until(found, 60)

    def tell(self, line=""):
        print(line, file=self.stdin, flush=True)

    def finish(self):
        status = self.wait(60)
        self._collector.join()
        return status

    def end(self):
        self.kill()
        self.finish()
        self.stdin.close()
        self.stdout.close()

    def __exit__(self, *exception):
        self.end()
