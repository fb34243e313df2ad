"""The HTTP API, served in this process and asked as any program would."""

import contextlib
import json
import re
import urllib.error
import urllib.parse
import urllib.request
from pathlib import Path

from mqttstash.http.access import Listening
from mqttstash.http.background import BackgroundServer

TOKEN = "0123456789abcdef-token"
DASHBOARD = Path(__file__).parents[2] / "docs" / "recipes" / "grafana-dashboard.json"


@contextlib.contextmanager
def served(subject, tls=None):
    """Yields its address."""
    server = BackgroundServer(subject, Listening("127.0.0.1", 0, TOKEN, tls), lambda: {"healthy": True})
    with contextlib.closing(server):
        yield server.address


def fetch(address, path, headers=None, body=None, **parameters):
    """The status, the headers and the body."""
    url = f"{address}{path if path[0] == '/' else '/api/v1/' + path}?{urllib.parse.urlencode(parameters, doseq=True)}"
    request = urllib.request.Request(
        url, body, {"Authorization": f"Bearer {TOKEN}"} if headers is None else headers
    )
    try:
        response = urllib.request.build_opener(urllib.request.ProxyHandler({})).open(request, timeout=60)
    except urllib.error.HTTPError as error:
        response = error
    with response:
        return response.status, response.headers, response.read()


def rows(address, path, **parameters):
    status, _, body = fetch(address, path, **parameters)
    assert status == 200, body
    return json.loads(body)


def dashboards_answers(address, **variables):
    """Makes each request of the Grafana dashboard as its Infinity source would, and keeps the columns that it names."""
    formats = {None: str, "json": json.dumps, "percentencode": lambda text: urllib.parse.quote(text, "")}

    def filled(text):
        return re.sub(r"\$\{(\w+)(?::(\w+))?}", lambda found: formats[found[2]](variables[found[1]]), text)

    def answer(query):
        parameters = {one["key"]: filled(one["value"]) for one in query["url_options"]["params"]}
        found = rows(address, filled(query["url"]), **parameters)
        return [{column["text"]: row[column["selector"]] for column in query["columns"]} for row in found]

    dashboard = json.loads(DASHBOARD.read_text())
    queries = {
        one["name"]: one["query"]["infinityQuery"]
        for one in dashboard["templating"]["list"]
        if one["type"] == "query"
    }
    queries |= {panel["type"]: panel["targets"][0] for panel in dashboard["panels"]}
    queries["annotations"] = dashboard["annotations"]["list"][0]["target"]
    return {name: answer(query) for name, query in queries.items()}
