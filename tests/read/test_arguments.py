"""What follows from the one declaration of each argument of a read."""

import pytest

import mqttstash as ms
from mqttstash.cli.arguments import parser
from mqttstash.cli.commands import selection
from mqttstash.read.selection import ARGUMENTS, ReadOptions


@pytest.fixture
def stash(store):
    stash = store.stash("a")
    stash.append([("a/1", '{"n": 1}'), ("a/1", '{"n": 2}'), ("a/2", '{"n": 3}')])
    return stash


@pytest.mark.parametrize("name", ReadOptions.__annotations__)
def test_each_argument_is_checked_described_and_an_option(stash, name):
    with pytest.raises(ms.InvalidInput, match=name):
        stash.read(**{name: object()})
    assert f"\n    {name}: {ARGUMENTS[name].description}" in ms.Reader.__doc__
    assert name in vars(parser().parse_args(["read", "a.duckdb"]))


def test_the_core_takes_what_the_command_passes(stash):
    assert len(stash.read(**selection(parser().parse_args(["read", "a.duckdb"])))) == 3


def test_a_reader_refuses_an_unknown_argument(stash):
    with pytest.raises(TypeError, match=r"^Reader\(\) does not take 'sicne'; did you mean 'since'"):
        ms.Reader(stash, sicne="1h")


@pytest.mark.parametrize(
    "arguments",
    [
        {"newest_first": True, "tz": "UTC", "on_empty": "abort"},
        {"unpack": True, "levels": "_/n", "decode": {"#": "json"}},
        {"verdict": "any", "after": 0, "include": [], "latest": False, "since": None},
    ],
)
def test_arguments_that_leave_no_message_out_delete_nothing(stash, arguments):
    with pytest.raises(ms.InvalidInput, match="needs a selection"):
        stash.delete(**arguments)
    assert len(stash) == 3


@pytest.mark.parametrize(
    ("arguments", "count"),
    [
        ({"topic": "a/1"}, 2),
        ({"topic": []}, 0),
        ({"connection": "other"}, 0),
        ({"verdict": "deny"}, 0),
        ({"include": ("payload", "contains", b"3")}, 1),
        ({"exclude": ("topic", "matches", "a/2")}, 2),
        ({"where": ("n > ?", [1.5])}, 2),
        ({"since": "2999-01-01"}, 0),
        ({"until": "1d"}, 0),
        ({"after": 2}, 1),
        ({"latest": True}, 2),
        ({"limit": 1}, 1),
    ],
)
def test_each_criterion_alone_deletes_what_it_reads(stash, arguments, count):
    assert (len(stash.read(**arguments)), stash.delete(**arguments), len(stash)) == (count, count, 3 - count)


def test_unpack_refuses_a_dict_whose_values_it_would_ignore(stash):
    with pytest.raises(ms.InvalidInput, match="fields="):
        stash.read(unpack={"n": float})
