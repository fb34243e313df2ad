"""DuckDB calls that fail without an error text.

No input makes the real DuckDB do that. So a small library stands in front of it, and fails one chosen call.
"""

import importlib.util
import json
import sys

import pytest

from support.processes import CC, output, python

pytestmark = pytest.mark.skipif(sys.platform != "linux", reason="links a library as Linux does")

SHIM = """
#include <dlfcn.h>

/* The call fails when this reaches zero. */
int countdown = 0;

long CALL(long a, long b, long c, long d) {
    if (__atomic_sub_fetch(&countdown, 1, __ATOMIC_SEQ_CST) == 0) return FAILURE;
    long (*real)(long, long, long, long) = dlsym(dlopen(LIBRARY, RTLD_LAZY), NAME);
    return real(a, b, c, d);
}
"""

# Fails the first use of the call, then the second, and so on, until there is no further use.
SCRIPT = """
    import ctypes, itertools, json

    ms._native.bind_duckdb(sys.argv[1])
    countdown = ctypes.c_int.in_dll(ctypes.CDLL(sys.argv[1]), "countdown")
    for use in itertools.count(1):
        countdown.value, outcome = use if sys.argv[2] == "opening" else 0, "no error"
        try:
            with ms.Store() as store:
                stash = store.stash("all")
                if sys.argv[2] == "working":
                    countdown.value = use
                stash.append("a", b"1", user_properties=[("k", "v")])
                assert stash.read()["payload"] == [b"1"], "the row is lost"
                failed, countdown.value = countdown.value <= 0, 0
        except ms.Error as error:
            failed, outcome = True, str(error)
        if not failed:
            break
        print(json.dumps(outcome))
"""

ERROR_STATE, NULL = 1, 0


@pytest.mark.parametrize(
    ("call", "failure", "stage"),
    [
        ("duckdb_create_config", ERROR_STATE, "opening"),
        ("duckdb_open_ext", ERROR_STATE, "opening"),
        ("duckdb_prepare_extracted_statement", ERROR_STATE, "working"),
        ("duckdb_pending_prepared_streaming", ERROR_STATE, "working"),
        # BEGIN, INSERT and COMMIT go through this one.
        ("duckdb_execute_prepared", ERROR_STATE, "working"),
        ("duckdb_execute_pending", ERROR_STATE, "working"),
        ("duckdb_list_vector_set_size", ERROR_STATE, "working"),
        ("duckdb_result_get_arrow_options", NULL, "working"),
        ("duckdb_create_list_type", NULL, "opening"),
        ("duckdb_list_vector_get_child", NULL, "working"),
    ],
)
def test_every_use_of_a_call_that_fails_is_an_error(tmp_path, call, failure, stage):
    library, shim = importlib.util.find_spec("_duckdb").origin, tmp_path / "shim.so"
    macros = {"CALL": call, "NAME": f'"{call}"', "LIBRARY": f'"{library}"', "FAILURE": failure}
    flags = [f"-D{name}={value}" for name, value in macros.items()]
    output(
        [CC, "-shared", "-fPIC", *flags, "-o", shim, "-Wl,--no-as-needed", library, "-xc", "-"], input=SHIM
    )
    outcomes = [json.loads(line) for line in output(python(SCRIPT, shim, stage)).splitlines()]
    assert outcomes
    assert [outcome for outcome in outcomes if "gave no reason" not in outcome] == []
