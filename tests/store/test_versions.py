"""A reader and a recorder of different versions of mqttstash."""

import json
import socket
import sys
import threading
from pathlib import Path

import pytest

import mqttstash as ms
from support.processes import python

pytestmark = pytest.mark.skipif(sys.platform == "win32", reason="needs Unix sockets in Python")

OWNER = 'store = ms.Store(sys.argv[1]); store.stash("all").append("a", "x"); print("owning"); input()'


def test_a_recorder_of_another_version_is_to_be_restarted(path, spawn, cleanup, monkeypatch):
    """A relay in front of a real recorder changes the version in each request."""
    spawn(python(OWNER, path)).said("owning")
    monkeypatch.chdir(f"{path}.live")
    Path("socket").rename("recorder")
    listener = cleanup.enter_context(socket.socket(socket.AF_UNIX))
    listener.bind("socket")
    listener.listen()

    def relay():
        with listener.accept()[0] as reader, socket.socket(socket.AF_UNIX) as recorder:
            recorder.connect("recorder")
            with reader.makefile("rb") as requests, recorder.makefile("rb") as replies:
                request = json.loads(requests.readline()) | {"version": "0.0.1/1"}
                recorder.sendall(json.dumps(request).encode() + b"\n")
                reader.sendall(replies.readline())

    threading.Thread(target=relay, daemon=True).start()
    with pytest.raises(ms.StoreError, match="another version of mqttstash; restart it"):
        ms.Store(path, read_only=True).stashes()
