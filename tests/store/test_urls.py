"""A URL is never taken for a local path."""

import os
import re
from pathlib import Path

import pytest

import mqttstash as ms
from support.processes import command, run

URL = "ftp://host/x"
REFUSAL = "must be a local path, not a URL|must be a folder, or a text like s3://"


@pytest.fixture(autouse=True)
def in_an_empty_folder(tmp_path, monkeypatch):
    (tmp_path / "here").mkdir()
    monkeypatch.chdir(tmp_path / "here")


@pytest.mark.parametrize(
    "url", [URL, Path("s3://bucket/x"), "file:///x.jsonl", "abfs+x://me:secret@host/x", "cache::s3://bucket"]
)
def test_in_python(file_store, url):
    stash = file_store.stash("all")
    stash.append("a", "")
    for call in (stash.archive, stash.export, stash.import_file, file_store.backup, ms.Archive, ms.Store):
        with pytest.raises(ms.InvalidInput, match=REFUSAL) as raised:
            call(url)
        assert "secret" not in str(raised.value)
    assert os.listdir() == []


def test_on_the_command_line_and_in_the_configuration(file_store, path, tmp_path):
    file_store.stash("all").append("a", "")
    (archiving := tmp_path / "a.toml").write_text(f'store = "a"\nstashes.a.archive = "{URL}"\n[broker]')
    (storing := tmp_path / "b.toml").write_text(f'store = "{URL}"\n[broker]')
    for arguments in [
        *([name, path, URL] for name in ("archive", "backup", "export", "import")),
        *([name, URL] for name in ("ls", "topics", "status", "compact")),
        ["serve", "new.duckdb", "--port", 0, "--archive", URL],
        *(["serve", "--port", 0, "--config", file] for file in (archiving, storing, URL)),
    ]:
        done = run(command(*arguments))
        assert (done.returncode, bool(re.search(REFUSAL, done.stderr))) == (1, True), arguments
    assert os.listdir() == []


@pytest.mark.skipif(os.name == "nt", reason="no name there has a colon")
@pytest.mark.parametrize("remedy", ["move", "forget"])
def test_a_folder_that_an_earlier_version_made_of_a_url(store, remedy, bucket):
    url = bucket.url
    stash, made = store.stash("all"), Path(url).absolute()
    stash.append("a", "1")
    stash.archive(made)
    store.stash("all", max_messages=1).append([("a", "2"), ("a", "3")])
    with pytest.raises(ms.InvalidInput, match=f"lies in {made}; move it"):
        stash.archive(url)
    assert len(stash) == 2
    if remedy == "move":
        stash.archive(made.rename("archive"))
        assert ms.Archive("archive").read()["payload"] == [b"1", b"2", b"3"]
    else:
        stash.forget_archive(url)
    assert len(stash) == 1
