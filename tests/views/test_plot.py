import math
from datetime import UTC, datetime

import matplotlib
import pytest
from matplotlib import dates, pyplot

import mqttstash as ms
from support import EVERYTHING
from support.values import add, at, change, declare, millis, session, sparkplug

matplotlib.use("agg")


@pytest.fixture(autouse=True)
def drawn_and_closed():
    yield
    for number in pyplot.get_fignums():
        pyplot.figure(number).canvas.draw()
    pyplot.close("all")


def pieces(line):
    """The first and the last time of each unbroken part."""
    parts = [[]]
    for time, value in zip(line.get_xdata(), line.get_ydata(), strict=True):
        parts.append([]) if math.isnan(value) else parts[-1].append(time)
    return [(part[0], part[-1]) for part in parts]


def test_a_silence_breaks_the_line_and_a_setpoint_steps(stash):
    add(
        stash,
        *((seconds, "oven", seconds % 70) for seconds in [*range(0, 600, 10), *range(22200, 22800, 10)]),
        (0, "set", 20),
        (9000, "set", 80),
    )
    oven, setpoint = stash.plot("#").lines
    assert (oven.get_drawstyle(), pieces(oven)) == ("default", [(at(0), at(590)), (at(22200), at(22790))])
    assert (setpoint.get_drawstyle(), pieces(setpoint)) == ("steps-post", [(at(0), at(22790))])
    assert stash.plot("set", style="line").lines[0].get_drawstyle() == "default"


def test_states_and_fields_get_panels_of_their_own(stash):
    add(
        stash,
        *(
            (500, "a", {"t": n, "pump": state, "at": millis(n)})
            for n, state in enumerate(["ON", "OFF", "ON"])
        ),
    )
    top, bottom = stash.plot("a", ["t", "pump"], time="at").figure.axes
    assert (top.get_ylabel(), list(top.lines[0].get_xdata())) == ("t", [at(0), at(1), at(2)])
    assert ([label.get_text() for label in bottom.get_yticklabels()], list(bottom.lines[0].get_ydata())) == (
        ["OFF", "ON"],
        [1, 0, 1],
    )


def test_a_death_ends_a_step(stash):
    add(
        stash,
        sparkplug(0, "NBIRTH/e", declare("bar", 1, 2), session(1)),
        sparkplug(5, "NDEATH/e", session(1)),
    )
    add(
        stash,
        sparkplug(9, "NBIRTH/e", declare("bar", 1, 3), session(2)),
        sparkplug(12, "NDATA/e", change(1, 4)),
    )
    assert [pieces(line) for line in stash.plot("#", "bar").lines] == [[(at(0), at(5)), (at(9), at(12))]]


def test_a_gap_is_shaded_and_not_bridged(stash, mosquitto):
    for value in ("1", "2"):
        with ms.Client(
            mosquitto.url, store=stash.store, rules=EVERYTHING, persistent=False, name="plant"
        ) as client:
            client.publish("t", value, qos=1)
    gap = stash.store.gaps(until=datetime.now(UTC))[0]
    ax = stash.plot("t")
    assert pieces(ax.lines[0])[0][1] == gap.start
    for shaded in (ax, stash.plot()):
        [shade] = shaded.patches
        left = shade.get_patch_transform().transform(shade.get_path().vertices)[:, 0].min()
        assert (left, shade.get_label()) == (dates.date2num(gap.start), "not recording")


def test_labels_can_be_told_apart(stash):
    start = "_site/" + "very-long-level/" * 5
    add(
        stash,
        *(
            (0, f"{start}{number}/{'shared/' * 9}temp", number)
            for number in range(12)
            for _ in range(number + 1)
        ),
    )
    ax = stash.plot("#", max_topics=3)
    assert [text.get_text() for text in ax.get_legend().texts] == ["…/10/…/temp", "…/11/…/temp", "…/9/…/temp"]
    assert ax.get_title("left") == "the 3 busiest of 12 topics"


def bars(collection):
    return [
        tuple(dates.num2date(edge(path.vertices[:, 0])) for edge in (min, max))
        for path in collection.get_paths()
    ]


def test_episodes_are_bands_and_a_unit_labels_the_axis(stash):
    add(stash, *((60 * minute, "oven", {"c": c}) for minute, c in enumerate([200, 260, 255, 210, 270, 280])))
    hot = stash.episodes("oven", where="c > 250")
    ax = stash.plot("oven", "c", episodes=hot, fields={"#": {"c": ms.Field(unit="°C")}})
    assert (bars(ax.collections[0]), ax.get_ylabel()) == ([(at(60), at(180)), (at(240), at(300))], "c (°C)")
    assert ax.get_ylim()[0] > 190
    with pytest.raises(ms.InvalidInput, match="a result of episodes"):
        stash.plot("oven", "c", episodes=stash.read())


def test_a_strip_has_a_bar_for_each_state_and_none_for_unknown_time(stash):
    add(
        stash,
        *(
            (60 * minute, "a", state)
            for minute, state in enumerate(["run", "run", "$jam$", "", "run", "run"])
        ),
    )
    ax = stash.plot("a", style="strip")
    assert [text.get_text() for text in ax.get_legend().texts] == ["$jam$", "run"]
    assert list(map(bars, ax.collections)) == [[(at(120), at(180))], [(at(0), at(120)), (at(240), at(300))]]
