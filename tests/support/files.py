"""A store's files, and an import from a pipe."""

import contextlib
import hashlib
import json
import os
import threading
from pathlib import Path


def checksums(folder):
    return {file: hashlib.sha1(file.read_bytes()).digest() for file in folder.rglob("*") if file.is_file()}


def segments(path):
    return sorted(Path(f"{path}.journal").iterdir())


@contextlib.contextmanager
def import_under_way(stash, folder):
    """Yields the file that it reads, and ends with that."""
    os.mkfifo(pipe := folder / "pipe")
    importer = threading.Thread(target=stash.import_file, args=[pipe])
    importer.start()
    with pipe.open("w") as file:
        yield file
    importer.join()


def sidecar(archive, kind):
    """The JSON in an archive's one file of this kind."""
    [content] = [file.read_bytes() for file in archive.glob(f"*/*/_{kind}-*")]
    return json.loads(content[12:][: int.from_bytes(content[4:12], "little")])
