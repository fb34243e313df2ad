"""The index must change no answer, to the last bit. The oracle checks the scan's answers themselves."""

import random
import shutil
from collections import Counter
from itertools import pairwise

import pytest

import mqttstash as ms
from oracle.comparing import compare
from oracle.long_histories import HOURS, Plant

pytestmark = pytest.mark.soak


def play(store, plant, chance):
    """Stores the history in parts, of which one comes late, with deletions and indexing in between."""
    fields = {
        "p/1/steady": {"v": ms.Field(valid=(-4.99, None), scale=2)},
        "p/2/mode": {"v": ms.Field(type="text")},
    }
    stash = store.stash("all", decode={"lines/#": "line-protocol"}, fields=chance.choice([{}, fields]))
    cuts = [0, *sorted(chance.sample(range(HOURS * 3600), chance.choice([1, 5]))), HOURS * 3600]
    parts = list(pairwise(cuts))
    parts.append(parts.pop(chance.choice([-1, chance.randrange(len(parts))])))
    for number, part in enumerate(parts):
        stash.append(plant.messages(*part))
        if chance.random() < 0.3:
            stash.append([("p/1/steady", f'{{"v": {value}}}') for value in range(chance.choice([2, 400]))])
        if chance.random() < 0.1:
            stash.delete("p/2/#", since=plant.at(part[0]), until=plant.at(part[0] + 600))
        if number == 0 or chance.random() < 0.7:
            stash.index()
    if chance.random() < 0.4:
        store.stash("all", max_messages=len(stash) * 9 // 10, keep_latest=True)
        store.stash("all", max_messages=ms.UNLIMITED)


@pytest.mark.parametrize("seed", range(4))
def test_long_histories(seed, tmp_path, rounds):
    answers = Counter()
    for round_ in range(rounds // 8):
        chance, path = random.Random(seed * 1000 + round_), tmp_path / f"{round_}.duckdb"
        plant = Plant(chance)
        with ms.Store(path) as store, ms.Broker(store=ms.Store(), rules=[]) as broker:
            # The gaps lie within the history.
            for _ in range(seed % 2 * 3):
                ms.Client(broker.url, store=store, rules=[ms.Rule("#", stash="other")], name="plant").close()
            play(store, plant, chance)
        copy = shutil.copy(path, tmp_path / "without-index.duckdb")
        with ms.Store(path, read_only=True) as indexed, ms.Store(copy, read_only=True) as scanned:
            for question in (plant.question() for _ in range(160)):
                answers[question[0]] += not isinstance(
                    compare(indexed["all"], scanned["all"], question), type
                )
    assert len(+answers) == 9, answers
    assert answers["series"] > 25, answers
