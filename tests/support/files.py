"""A store's files."""

import hashlib
from pathlib import Path


def checksums(folder):
    return {file: hashlib.sha1(file.read_bytes()).digest() for file in folder.rglob("*") if file.is_file()}


def segments(path):
    return sorted(Path(f"{path}.journal").iterdir())
