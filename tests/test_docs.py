"""The examples in the README and the manual run, and their links lead somewhere."""

import re
import shlex
from pathlib import Path

import pytest

from mqttstash import config
from support.processes import command, output, python

ROOT = Path(__file__).parents[1]
PAGES = [ROOT / "README.md", *sorted((ROOT / "docs").glob("*.md"))]


def blocks(page, language):
    return re.findall(rf"(?s)```{language}\n(.*?)```", page.read_text("utf-8"))


@pytest.mark.parametrize(
    "page",
    [page for page in PAGES if blocks(page, "python") and page.stem != "testing"],
    ids=lambda page: page.name,
)
def test_python_examples(page, tmp_path):
    output(python("\n".join(blocks(page, "python"))), cwd=tmp_path, env={"MPLBACKEND": "agg"})


def test_pytest_examples(pytester):
    *tests, hook = blocks(ROOT / "docs" / "testing.md", "python")
    # Stands in for the code under test, which would subscribe.
    pytester.makeconftest(f"""import mqttstash as ms, pytest\n{hook}
@pytest.fixture(autouse=True)
def service(mqtt_broker):
    with ms.Store() as store, ms.Client(mqtt_broker.url, store=store, rules=[ms.Rule("home/#", stash="a")]):
        yield
""")
    pytester.makepyfile("\n".join(tests))
    for mode in ("once", "none"):
        pytester.runpytest_subprocess(f"--mqtt-record={mode}").assert_outcomes(passed=2)


def test_command_line_examples(tmp_path):
    page = ROOT / "docs" / "command-line.md"
    for line in blocks(page, "console")[0].splitlines():
        output(command(*shlex.split(line)[2:]), cwd=tmp_path)
    (tmp_path / "plant.toml").write_text(blocks(page, "toml")[0])
    assert config.load(tmp_path / "plant.toml")["connections"][0]["tls"].ca == tmp_path / "ca.pem"


def test_links():
    links = [
        (page, target) for page in PAGES for target in re.findall(r"\]\(([^)#]+)", page.read_text("utf-8"))
    ]
    assert links
    assert [link for link in links if not (link[0].parent / link[1]).exists()] == []
