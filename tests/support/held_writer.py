"""Holding DuckDB's writer still, which no call of a user does. A small library stands in front of DuckDB meanwhile."""

import contextlib
import ctypes
import importlib.util
import sys
import threading

import pytest

import mqttstash as ms
from support import until
from support.processes import CC, output

# BEGIN, INSERT and COMMIT go through this call.
_SHIM = """
#include <dlfcn.h>
#include <unistd.h>

volatile int holds = 1, is_holding;

long duckdb_execute_prepared(long statement, long result) {
    while (holds) {
        is_holding = 1;
        usleep(1000);
    }
    long (*real)(long, long) = dlsym(dlopen(LIBRARY, RTLD_LAZY), "duckdb_execute_prepared");
    return real(statement, result);
}
"""


@contextlib.contextmanager
def writer_held(stash, folder):
    """Meanwhile no transaction of this process gets on. One appends a message to `stash`."""
    if sys.platform != "linux":
        pytest.skip("links a library as Linux does")
    library, shim = importlib.util.find_spec("_duckdb").origin, folder / "holding.so"
    flags = ["-shared", "-fPIC", f'-DLIBRARY="{library}"', "-Wl,--no-as-needed", library]
    output([CC, "-o", shim, *flags, "-xc", "-"], input=_SHIM)
    holds, is_holding = (ctypes.c_int.in_dll(ctypes.CDLL(shim), name) for name in ("holds", "is_holding"))
    ms._native.bind_duckdb(str(shim))
    (appending := threading.Thread(target=stash.append, args=["held", ""])).start()
    try:
        until(lambda: is_holding.value)
        yield
    finally:
        holds.value = 0
        ms._native.bind_duckdb(library)
        appending.join()
