"""What a scan leaves out or folds in the store must change no answer, to the last bit."""

import random
from collections import Counter
from pathlib import Path

import pytest

import mqttstash as ms
from oracle.comparing import compare
from oracle.long_histories import HOURS, Plant
from support.processes import python

pytestmark = pytest.mark.soak

OWNER = """
    store = ms.Store(sys.argv[1])
    broker = ms.Broker(store=store, rules=[ms.Rule("#", stash="other")])
    print("owning")
    input()
"""
# Messages stay whole on topics for which a Field changes a value.
STASHES = {"all": {}, "whole": {"#": {"absent": ms.Field(scale=2)}}}


def fill(path, messages):
    # A file takes the place of the index's folder.
    Path(f"{path}.index").touch()
    with ms.Store(path) as store, ms.Broker(store=ms.Store(), rules=[]) as broker:
        # The gaps lie within the history.
        for _ in range(3):
            ms.Client(broker.url, store=store, rules=[ms.Rule("#", stash="other")], name="plant").close()
        for name, fields in STASHES.items():
            store.stash(name, decode={"lines/#": "line-protocol"}, fields=fields).append(messages)


@pytest.mark.parametrize("is_through_a_recorder", [False, True])
def test_long_histories_without_an_index(is_through_a_recorder, tmp_path, rounds, spawn):
    answers = Counter()
    for round_ in range(rounds // 8):
        chance, path = random.Random(round_ * 2 + is_through_a_recorder), tmp_path / f"{round_}.duckdb"
        plant = Plant(chance)
        messages, late = plant.messages(0, HOURS * 3600), 20_000 * ((round_ + is_through_a_recorder) % 2)
        fill(path, messages[late:] + messages[:late])
        if is_through_a_recorder:
            owner = spawn(python(OWNER, path))
            owner.said("owning")
        orders = [
            {"newest_first": True},
            {"limit": 30},
            {"limit": 30, "newest_first": True},
            {"latest": True},
        ]
        questions = [("read", {"where": "v > 89.5"} | order) for order in orders]
        # Two topics share a column, so their folded messages must be put in order.
        ovens = {"topic": ["p/1/oven", "p/2/oven"], "field": "v", "by": None, "every": "7m"}
        questions += [("series", ovens | {"agg": agg}) for agg in ("last", "time_mean")]
        with ms.Store(path, read_only=True) as store:
            for question in questions + [plant.question() for _ in range(120)]:
                answers[question[0]] += not isinstance(compare(store["all"], store["whole"], question), type)
        if is_through_a_recorder:
            owner.end()
    assert answers["series"] > 20, answers
    assert answers["read"] > 4, answers


def test_large_payloads_among_many_small_ones(path):
    Path(f"{path}.index").touch()
    padding = dict.fromkeys(range(25_000, 400_000, 50_000), "x" * 6_000_000)
    with ms.Store(path) as store:
        stash = store.stash("all")
        stash.append(
            [("a", f'{{"v":{number},"p":"{padding.get(number, "")}"}}') for number in range(400_000)]
        )
        assert stash.series("a", "v", every="all", agg="sum").to_arrow()[1].to_pylist() == [
            sum(range(400_000))
        ]
        assert stash.read(where="v % 25000 = 0")["seq"] == list(range(1, 400_001, 25_000))
