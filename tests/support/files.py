"""A store's files, and an import from a pipe."""

import contextlib
import hashlib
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
