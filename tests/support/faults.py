"""The controls of `faults.c`, for a process into which it is preloaded."""

import ctypes

_library = ctypes.CDLL(None)


def _affect(pattern):
    (ctypes.c_char * 4096).in_dll(_library, "pattern").value = pattern.encode()


def kill_at(step, pattern):
    _affect(pattern)
    ctypes.c_int.in_dll(_library, "kill_countdown").value = step


def fail(pattern, errno):
    """An `errno` of 0 ends the failures."""
    _affect(pattern)
    ctypes.c_int.in_dll(_library, "failure").value = errno


def hold(pattern):
    """Operations wait until `release`."""
    _affect(pattern)
    ctypes.c_int.in_dll(_library, "holds").value = 1


def is_holding():
    return ctypes.c_int.in_dll(_library, "is_holding").value


def release():
    ctypes.c_int.in_dll(_library, "holds").value = 0


def step_clock(seconds):
    """To this far from the right time."""
    ctypes.c_long.in_dll(_library, "clock_offset_seconds").value = seconds


def count_syncs():
    return ctypes.c_int.in_dll(_library, "syncs").value


def slow_syncs(seconds):
    ctypes.c_int.in_dll(_library, "sync_microseconds").value = round(seconds * 1e6)
