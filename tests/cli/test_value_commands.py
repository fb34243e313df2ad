"""The commands for values, through a process that owns the store."""

import json

import cbor2
import pytest

from mqttstash import config
from support.processes import command, output, run
from support.values import add, at


@pytest.fixture
def filled(file_store):
    rows = [(seconds, "oven", {"t": seconds, "note": "x" * 11_000}) for seconds in (0, 10, 20, 70)]
    add(file_store.stash("a"), *rows, (70, "lora/1", cbor2.dumps({"t": -18})))
    return file_store.path


def rows(*arguments):
    return [json.loads(line) for line in output(command(*arguments, "-f", "jsonl")).splitlines()]


def test_each_command(filled):
    assert [row["oven"] for row in rows("series", filled, "-t", "oven", "t", "--every", "1m")] == [10, 70]
    assert [row["t"] for row in rows("read", filled, "--where", "t > 10", "--field", "t")] == [20, 70]
    assert [
        row["t"] for row in rows("tail", filled, "--where", "t = 10", "--field", "t", "--timeout", 0)
    ] == [10]
    assert rows("diff", filled, at(0), at(15)) == [
        {"topic": "oven", "field": "t", "before": "0", "after": "10"}
    ]
    assert [
        (row["topic"], row["silent_for"])
        for row in rows("silent", filled, "--at", at(1070), "-t", "oven", "--longer-than", "5m")
    ] == [("oven", 1000)]
    assert [row["topic"] for row in rows("topics", filled, "--depth", 1, "--sort", "count")] == [
        "oven",
        "lora/#",
    ]


def test_the_advice_of_fields_can_be_followed_and_saved(filled, file_store):
    assert "try --decode 'lora/1=cbor'" in run(command("fields", filled)).stderr
    assert "skipped 1: the payload is binary" in run(command("read", filled, "--where", "t > 0")).stderr
    assert rows("fields", filled, "--decode", "lora/1=cbor")[1]["min"] == -18
    file_store.close()
    assert "lora/#=cbor" in output(command("settings", filled, "--decode", "lora/#=cbor"))
    printed = output(command("tail", filled, "--timeout", 0))
    assert 'cbor: {"t":-18}' in printed
    assert len(printed) < 2500


def test_decoders_in_the_configuration_file(tmp_path, store):
    (tmp_path / "m.proto").write_text('syntax = "proto3"; message M { int32 a = 1; }')
    (tmp_path / "a.toml").write_text('[stashes.a]\ndecode = ["z/#=m.proto:M", "f=<hH:a, b", "#=cbor"]')
    stash = store.stash("a", **config.load(tmp_path / "a.toml")["stashes"]["a"])
    assert list(stash.decoders.items()) == [("z/#", "protobuf"), ("f", "struct"), ("#", "cbor")]
