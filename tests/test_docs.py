"""The examples in the README and the manual run, and their links lead somewhere."""

import re
import shlex
from pathlib import Path

import pytest

import mqttstash as ms
from mqttstash import config
from mqttstash.cli.arguments import parser
from support.processes import command, output, python

ROOT = Path(__file__).parents[1]
PAGES = [ROOT / "README.md", *sorted((ROOT / "docs").rglob("*.md"))]
RECIPES = ROOT / "docs" / "recipes"


def blocks(page, language):
    return re.findall(rf"(?s)```{language}\n(.*?)```", page.read_text("utf-8"))


def pages_with(*languages):
    pages = [page for page in PAGES if any(blocks(page, language) for language in languages)]
    return pytest.mark.parametrize("page", pages, ids=lambda page: str(page.relative_to(ROOT)))


@pages_with("python", "console")
def test_examples_run(page, tmp_path):
    if page.parent == RECIPES:
        output(command("demo", "plant.duckdb"), cwd=tmp_path)
    for line in "".join(blocks(page, "console")).splitlines():
        output(command(*shlex.split(line)[2:]), cwd=tmp_path)
    output(python("\n".join(blocks(page, "python"))), cwd=tmp_path, env={"MPLBACKEND": "agg"})


@pages_with("sh")
def test_commands_that_do_not_end_have_valid_options(page):
    commands = [shlex.split(line, comments=True) for line in "".join(blocks(page, "sh")).splitlines()]
    ours = [words[1:] for words in commands if words[0] == "mqttstash"]
    assert ours
    for words in ours:
        parser().parse_args(words)


@pages_with("toml")
def test_configuration_files_load(page, tmp_path):
    (tmp_path / "plant.toml").write_text(blocks(page, "toml")[0])
    assert config.load(tmp_path / "plant.toml")["connections"]


def test_the_api_reference_has_every_public_name():
    listed = re.findall(r":: (\w+)", (ROOT / "docs" / "api.rst").read_text("utf-8"))
    assert {*ms.__all__} - {*listed, *vars(ms.errors)} == {"__version__"}


def test_the_recipe_for_pytest(pytester):
    pytester.makepyfile("\n".join(blocks(RECIPES / "test.md", "python")))
    pytester.runpytest_subprocess().assert_outcomes(passed=2)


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


def test_paths_in_the_configuration_count_from_its_folder(tmp_path):
    (tmp_path / "plant.toml").write_text(blocks(ROOT / "docs" / "command-line.md", "toml")[0])
    assert config.load(tmp_path / "plant.toml")["connections"][0]["tls"].ca == tmp_path / "ca.pem"


def test_links():
    links = [
        (page, target) for page in PAGES for target in re.findall(r"\]\(([^)#]+)", page.read_text("utf-8"))
    ]
    assert links
    assert [link for link in links if not (link[0].parent / link[1]).exists()] == []
