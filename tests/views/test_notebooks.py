"""Text and HTML forms, plots, and the notebooks in a real kernel."""

import shutil
from pathlib import Path

import duckdb
import matplotlib
import nbformat
import pytest
from matplotlib import pyplot
from nbclient import NotebookClient

import mqttstash as ms

matplotlib.use("agg")
EVIL = "<script>alert(1)</script>\x1b"


@pytest.fixture(autouse=True)
def no_open_figures():
    yield
    pyplot.close("all")


def test_users_text_stays_text_and_forms_are_bounded(store):
    stash = store.stash(EVIL[:-1], EVIL)
    stash.append([(f"t/{number % 70}/{number}", "x" * 1000) for number in range(20_000)])
    stash.append([(EVIL, f'{{"{EVIL[:-1]}": 1}}'), ("binary", b"\xff\xd8" * 100_000)])
    with ms.Broker(name=EVIL) as broker, ms.Client(broker.url) as client:
        action = ms.Action(client, on_error="continue")
        results = [
            stash.read(unpack=True),
            stash.topics(),
            action.run(topic=EVIL + "#"),
            ms.Task().branch(action).run(),
        ]
        for thing in [store, stash, broker, client, client.stats(), stash.replay(client, limit=1), *results]:
            html, text = thing._repr_html_(), repr(thing)
            assert ("<script" in html, "\x1b" in html + text) == (False, False)
            assert (len(html) < 400_000, len(text) < 5000) == (True, True)
    assert all(part in results[0]._repr_html_() for part in ("&lt;script&gt;", "0x ff d8", "20,002 messages"))
    assert "<details" in results[1]._repr_html_()


def test_closed_things_still_show(store, stash, broker):
    store.close()
    assert all("closed" in repr(thing) for thing in (store, stash, broker))


def test_a_plot_has_a_line_per_topic_and_keeps_spikes(stash):
    stash.append(duckdb.sql("""
        SELECT '$t_/' || range % 2 || '$' AS topic, to_timestamp(1.8e9 + range) AS time,
            '{"a": {"b": ' || CASE range WHEN 77777 THEN 500 WHEN 12346 THEN -9 ELSE range % 7 END || '}}' AS payload
        FROM range(200000)"""))  # fmt: skip
    stash.append([("$t_/0$", b"\xff"), ("$t_/0$", '{"a": "text"}')])
    ax = stash.plot(field="a.b")
    ax.figure.canvas.draw()
    assert [(min(line.get_ydata()), max(line.get_ydata())) for line in ax.lines] == [(-9, 6), (0, 500)]
    assert all(len(line.get_ydata()) <= 2000 for line in ax.lines)
    assert [text.get_text() for text in ax.get_legend().texts] == ["$t_/0$", "$t_/1$"]
    rate = stash.plot(include=("payload", "contains", '"b"'), tz="Asia/Tokyo")
    assert rate.collections[0].get_paths()[0].vertices[:, 1].max() == pytest.approx(1, 0.01)
    with pytest.raises(ms.NoData, match="name a JSON field"):
        stash.plot("$t_/#")


def execute(cells, folder):
    notebook = nbformat.v4.new_notebook(cells=[nbformat.v4.new_code_cell(source) for source in cells])
    return NotebookClient(notebook, timeout=60, resources={"metadata": {"path": folder}}).execute()


kernel = pytest.mark.filterwarnings(
    "ignore::DeprecationWarning", "ignore::ResourceWarning", "ignore::pytest.PytestUnraisableExceptionWarning"
)


@kernel
@pytest.mark.parametrize("name", ["tour", "incident", "rules-and-actions", "values", "month"])
def test_each_cell_of_a_notebook_can_be_run_twice(name, tmp_path):
    notebook = nbformat.read(Path(__file__).parents[2] / "notebooks" / f"{name}.ipynb", 4)
    for needed in ("mixed-feed.parquet", "simulated_month.py"):
        shutil.copy(Path(__file__).parents[2] / "notebooks" / needed, tmp_path)
    sources = [cell.source for cell in notebook.cells if cell.cell_type == "code"]
    done = execute([source for source in sources for _ in range(2)], tmp_path)
    assert sum("text/html" in output.get("data", {}) for cell in done.cells for output in cell.outputs) >= 6


@kernel
def test_watching_keeps_the_newest_through_a_backfill(tmp_path):
    done = execute(
        [
            "import time, mqttstash as ms\nstash = ms.Store().stash('all')\nstash.append('oven', 'hot')",
            "watch = stash.watch(every=0.05)",
            "stash.append('oven', 'cold', time='2020-01-01T00:00Z')",
            "while watch._seen < 2: time.sleep(0.01)\nwatch.close()",
        ],
        tmp_path,
    )
    [table] = done.cells[1].outputs
    assert ("hot" in table.data["text/plain"], "cold" in table.data["text/plain"]) == (True, False)


@kernel
def test_recording_and_watching_go_on_between_cells(tmp_path):
    recorder = "client = ms.Client(broker.url, store=store, rules=[ms.Rule('#', stash='all')])"
    done = execute(
        [
            "import time, mqttstash as ms\nstore, broker = ms.Store(), ms.Broker()",
            "broker = ms.Broker(broker.port)",
            recorder,
            recorder,
            "watch = store['all'].watch(every=0.05)\nwatch",
            "ms.Client(broker.url).publish('seen/live', '<b>', qos=1)",
            "while watch._seen < 1: time.sleep(0.01)\nwatch.close()\nclient.flush()\nlen(store['all'])",
        ],
        tmp_path,
    )
    [table] = done.cells[4].outputs
    assert all(text in table.data["text/html"] for text in ("seen/live", "&lt;b&gt;"))
    assert done.cells[-1].outputs[0].data["text/plain"] == "1"
