"""Running a measurement several times beside its peers, and printing the ratios."""

import contextlib
import logging
import math
import multiprocessing
import re
import statistics
import tempfile
import time
from pathlib import Path

# Each source hangs up on its recorder at the end.
logging.getLogger("mqttstash").setLevel(logging.ERROR)

CONTEXT = multiprocessing.get_context("spawn")


@contextlib.contextmanager
def process(function, *arguments):
    """Runs `function(pipe, *arguments)` in another process, and yields our end of the pipe."""
    ours, theirs = CONTEXT.Pipe()
    child = CONTEXT.Process(target=function, args=[theirs, *arguments])
    child.start()
    theirs.close()
    try:
        yield ours
    finally:
        child.kill()
        child.join()


def _reply(pipe, function, arguments):
    pipe.send(function(*arguments))


def apart(function, *arguments):
    """Calls a function in a fresh process."""
    with process(_reply, function, arguments) as pipe:
        return pipe.recv()


@contextlib.contextmanager
def folder():
    """On the checkout's disk, because /tmp may be memory."""
    with tempfile.TemporaryDirectory(dir=Path(__file__).parents[1] / "target") as name:
        yield Path(name)


def timed(ask, runs):
    """The first call's seconds, the median of the others', and the answer."""
    taken = []
    while len(taken) <= runs or sum(taken) < 0.5:
        started, answer = time.perf_counter(), ask()
        taken.append(time.perf_counter() - started)
    return taken[0], statistics.median(taken[1:]), answer


def milliseconds(seconds):
    return f"{seconds * 1000:,.{max(0, 1 - math.floor(math.log10(seconds * 1000)))}f} ms"


def peak_megabytes():
    """Of the whole process. Not from getrusage, whose figure a process inherits from its parent."""
    return int(re.search(r"VmHWM:\s*(\d+)", Path("/proc/self/status").read_text())[1]) * 1024 / 1e6


class Report:
    def __init__(self, runs):
        self.runs, self.rows, self.misses = runs, [], []

    def medians(self, *contenders):
        """Takes turns, so that a slow moment of the machine hits all alike."""
        rounds = [[contender() for contender in contenders] for _ in range(self.runs)]
        return [statistics.median(results) for results in zip(*rounds, strict=True)]

    def line(self, work, ours, peer="", ratio="", target="", met=None):
        print(f"| {work} | {ours} | {peer} | {ratio} |", flush=True)
        if met is False:
            self.misses.append(f"Missed {target}: {work}, {ours}. {peer}")

    def rates(self, work, ours, peer_name, peer, at_least=None):
        self.rows.append((work, ours, peer_name, peer))
        target, met = (f"≥ {at_least} ×", ours / peer >= at_least) if at_least else ("", None)
        self.line(
            work, f"{rounded(ours)}/s", f"{peer_name}: {rounded(peer)}/s", f"{ours / peer:.2f} ×", target, met
        )


def rounded(number):
    return f"{float(f'{number:.3g}'):,.0f}"
