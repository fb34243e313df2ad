"""The configuration file against the types of its keys."""

import pytest

import mqttstash as ms
from mqttstash import config


@pytest.mark.parametrize(
    ("content", "expected"),
    [
        ("Store = 'a'", "unknown key 'Store' at the top level; did you mean 'store'?"),
        ("[mqttbroker]\nx = 1", "unknown key 'x' in mqttbroker; there are maxActionPerTask"),
        ("[broker.users.plc]\npassword = 1234", "broker.users.plc.password must be text"),
        ("[broker]\nport = true", "broker.port must be a whole number"),
        ("store = 2026-12-31", "store must be text"),
        ("[stashes.a]\nmax_age = true", "stashes.a.max_age must be text or a number"),
        ("[stashes.a]\ndecode = 'cbor'", 'stashes.a.decode must be a list, like ["lora/#=cbor"]'),
        ("[stashes.'a.b']\narchive = ''", "stashes.a.b: archive must be a path, not ''"),
        ("stashes = 'secret'", "stashes must be a table"),
        ("[[triggers]]\ntopic = ['a', 1]", "triggers[1].topic must be text or a list of texts"),
        ("[[connections]]\nurl = 'a'\ntls = true", "connections[1].tls must be a table"),
        ("[[connections]]\nurl = 'a'\nwill = {}", "'topic' is missing in connections[1].will"),
        ("[[forward]]\nname = 'a'", "'url' is missing in forward[1]"),
        ("[broker.rules]\ntopic = 'a'", "broker.rules must be a list of tables; write [[broker.rules]]"),
        (
            "[[rules]]\ntopic = 'a'\nwhen = 'x'",
            "rules[1]: when must be one of accepted, denied, not 'x'",
        ),
    ],
)
def test_each_fault_is_named_with_its_place(tmp_path, content, expected):
    (file := tmp_path / "a.toml").write_text(content)
    with pytest.raises(ms.InvalidInput) as raised:
        config.load(file)
    assert str(raised.value) == f"{file}: {expected}"


def test_a_valid_file_gives_objects_and_gains_no_keys(tmp_path):
    (tmp_path / "a.toml").write_text(
        "store = 'a'\n[[connections]]\nurl = 'b'\nprotocol = 5\ntimeout = 2\nwill = {topic = 'c'}\n"
        "rules = [{topic = '#', stash = 'd'}]"
    )
    connection = {"url": "b", "protocol": "5", "timeout": 2, "will": ms.Will("c")}
    assert config.load(tmp_path / "a.toml") == {
        "store": tmp_path / "a",
        "connections": [connection | {"rules": [ms.Rule("#", stash="d")]}],
    }
