"""Arrow data that comes from other libraries, whose producer may be any Python code."""

import signal
import struct
import sys

import pyarrow
import pytest

import mqttstash as ms
from support.processes import output, python

SCHEMA = pyarrow.schema([("topic", pyarrow.string()), ("payload", pyarrow.string())])

WHILE_RECORDING = """
    import pyarrow
    store = ms.Store(sys.argv[1])
    broker = ms.Broker(store=store, rules=[ms.Rule("#", stash="live")])
    client = ms.Client(broker.url)
    schema = pyarrow.schema([("topic", pyarrow.string()), ("payload", pyarrow.string())])
    copy = store.stash("copy")
"""


def test_a_generator_may_use_the_store_that_it_is_appended_to(path):
    script = """
    def batches():
        for _ in range(3):
            client.publish("a", "x", qos=1)
            yield pyarrow.record_batch([["count"], [str(len(store["live"]))]], schema=schema)
    copy.append(pyarrow.RecordBatchReader.from_batches(schema, batches()))
    print(copy.read()["payload"])
    """
    assert output(python(WHILE_RECORDING + script, path)) == "[b'1', b'2', b'3']\n"


@pytest.mark.skipif(sys.platform == "win32", reason="needs POSIX")
def test_ctrl_c_ends_the_append_of_an_endless_generator(path, spawn):
    script = """
    def batches():
        batch = pyarrow.record_batch([["a"], ["x"]], schema=schema)
        print("generating")
        while True:
            yield batch
    try:
        copy.append(pyarrow.RecordBatchReader.from_batches(schema, batches()))
    except BaseException:
        print("ended with", len(copy), "rows")
    """
    child = spawn(python(WHILE_RECORDING + script, path))
    child.said("generating")
    child.send_signal(signal.SIGINT)
    child.said("ended with 0 rows")
    assert child.finish() == 0


@pytest.mark.parametrize(
    ("offsets", "content"),
    [((0, 1, 2), b"\xff\xfe"), ((0, 900_000, 2), b"ab"), ((1, 0, 2), b"ab")],
    ids=["not UTF-8", "past the end", "backwards"],
)
def test_invalid_arrow_data_is_refused(stash, offsets, content):
    buffers = [None, pyarrow.py_buffer(struct.pack("3i", *offsets)), pyarrow.py_buffer(content)]
    topics = pyarrow.Array.from_buffers(pyarrow.string(), 2, buffers)
    with pytest.raises(ms.InvalidInput, match="the column topic is not valid Arrow data"):
        stash.append(pyarrow.table([topics, ["x", "y"]], schema=SCHEMA))
    assert len(stash) == 0


def test_a_generator_that_fails_adds_no_rows(stash):
    def batches():
        yield pyarrow.record_batch([["a"], ["x"]], schema=SCHEMA)
        raise ValueError("the sensor log ended early")

    with pytest.raises(ms.Error, match="the sensor log ended early"):
        stash.append(pyarrow.RecordBatchReader.from_batches(SCHEMA, batches()))
    assert stash.append("a", "later") == len(stash) == 1
