"""Who may use the explorer's server, and what it says to wrong requests."""

import http.client
import json
from urllib.parse import urlsplit

import pytest

import mqttstash as ms
from support import until
from support.processes import command, python, run


class Caller:
    def __init__(self, address):
        self.url = urlsplit(address)

    def request(self, path, body=None, query=None, **headers):
        connection = http.client.HTTPConnection(self.url.hostname, self.url.port, timeout=60)
        try:
            target = f"{path}?{self.url.query if query is None else query}"
            connection.request("GET" if body is None else "POST", target, body, headers)
            reply = connection.getresponse()
            return reply.status, reply.read().decode()
        finally:
            connection.close()

    def ask(self, method, **arguments):
        return json.loads(self.request("/ask", json.dumps({"method": method, "arguments": arguments}))[1])


def test_it_wants_its_token_host_and_origin(serve, plant):
    caller, info = Caller(serve(plant).address), '{"method": "info", "arguments": {"stash": null}}'
    assert caller.url.hostname == "127.0.0.1"
    for path, body in [("/", None), ("/page.js", None), ("/ask", info)]:
        assert caller.request(path, body, Origin=f"http://{caller.url.netloc}")[0] == 200
        for wrong in [
            {"query": ""},
            {"query": "token=%ff"},
            {"Host": "evil.example"},
            {"Origin": "http://evil.example"},
            {"Origin": "null"},
        ]:
            assert caller.request(path, body, **wrong)[0] == 403, wrong
    assert caller.request("/exports/..%2fplant.duckdb")[0] == 404
    assert Caller(serve(plant, "--allow-publish").address).request("/", query=caller.url.query)[0] == 403


def test_it_only_reads_and_names_what_is_wrong(serve, plant, broker, stash):
    before, server = plant.read_bytes(), serve(plant)
    caller = Caller(server.address)
    publish = {"url": broker.url, "topic": "a", "payload": "", "qos": 0, "retain": False}
    for answer, cause in [
        (caller.ask("prepare_publish", **publish), "need --allow-publish"),
        (caller.ask("topics", stash="other", filter=None, after=None), "no stash named"),
        (caller.ask("topics", stash="plant", filter="a/#/b", after=None), "last level"),
        (caller.ask("topics", stash="plant"), "reload"),
        (caller.ask("export", stash="plant", view={}, format="../x"), "format"),
        (caller.ask("newest", stash="plant", view={"where": "1; DROP TABLE notes"}, limit=1), "where"),
        (caller.ask("count", stash="plant", view={}, options={"decode": {"#": "a.proto:B"}}), "is a file"),
        (caller.ask("state", stash="plant", topics=["a"] * 501, at=None, likely_since=None), "at most 500"),
    ]:
        assert cause in answer["error"]
    assert caller.request("/ask", "[" * 100_000)[0] == 400
    server.terminate()
    assert (server.finish(), plant.read_bytes() == before, len(stash)) == (0, True, 0)


def test_a_broker_is_kept_in_bounded_memory_or_in_a_store(serve, mosquitto, paho, path):
    bounded, kept = serve(mosquitto.url, "--max-messages", 100), serve(mosquitto.url, "--store", path)
    paho(mosquitto).publish_all([("rare", b"1")] + [("often", b"%d" % n) for n in range(1000)], 1)

    def counts(server):
        found = Caller(server.address).ask("topics", stash="messages", filter=None, after=None)["result"]
        return found["through"], dict(zip(found["topics"], found["counts"], strict=True))

    until(lambda: counts(bounded) == (1001, {"often": 100, "rare": 1}))
    until(lambda: counts(kept)[0] == 1001)
    kept.terminate()
    assert kept.finish() == 0
    with ms.Store(path) as store:
        assert len(store["messages"]) == 1001


@pytest.mark.parametrize(
    ("sabotage", "said"),
    [
        ("sys.modules['aiohttp'] = None", "pip install 'mqttstash[explore]'"),
        ("from mqttstash.explorer import bundle; bundle._FOLDER /= 'absent'", "Node.js"),
    ],
)
def test_it_says_what_is_not_installed(plant, sabotage, said):
    done = run(python(f"{sabotage}; from mqttstash.cli import main; sys.exit(main())", "explore", plant))
    assert (done.returncode, said in done.stderr, "Traceback" in done.stderr) == (1, True, False)


def test_deleting_the_secret_revokes_a_running_servers_token(serve, plant, tmp_path):
    caller = Caller(serve(plant).address)
    assert caller.request("/")[0] == 200
    (tmp_path / "state" / "mqttstash" / "explorer-secret").unlink()
    assert (caller.request("/")[0], caller.request("/api/v1/stashes")[0]) == (403, 401)


def test_a_missing_file_is_not_created(path):
    done = run(command("explore", path))
    assert ("write a broker as mqtt://host" in done.stderr, path.exists()) == (True, False)
