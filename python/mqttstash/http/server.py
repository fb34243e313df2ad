"""Serves the explorer's page and the API, to those who have the token."""

from __future__ import annotations

import asyncio
import contextlib
import errno
import hmac
import logging
import socket
import tempfile
from collections.abc import AsyncIterator, Callable
from pathlib import Path
from urllib.parse import quote

from aiohttp import web
from aiohttp.typedefs import Handler

from mqttstash.errors import ConnectError
from mqttstash.explorer.backend import Backend
from mqttstash.explorer.bundle import bundled
from mqttstash.explorer.subject import Subject
from mqttstash.http import access, failures
from mqttstash.http.api import Api
from mqttstash.http.queries import Status

_FIRST_PORT = 8318
_LARGEST_REQUEST = 16 << 20
_HEADERS = {
    "Content-Security-Policy": "default-src 'none'; script-src 'self'; connect-src 'self'; img-src data:; "
    "base-uri 'none'; form-action 'none'; frame-ancestors 'none'",
    "X-Content-Type-Options": "nosniff",
    "Referrer-Policy": "same-origin",
    "Cache-Control": "no-store",
}
_PAGE = """<!doctype html>
<html lang="en">
<meta charset="utf-8">
<meta name="viewport" content="width=device-width, initial-scale=1">
<meta name="color-scheme" content="light dark">
<link rel="icon" href="data:,">
<title>mqttstash</title>
<script type="module" src="page.js?token={token}"></script>
<noscript>The explorer needs JavaScript.</noscript>
</html>"""


def _listen(host: str, port: int | None) -> socket.socket:
    """Without a port, takes the first that is free."""
    family = socket.AF_INET6 if ":" in host else socket.AF_INET
    ports = [*range(_FIRST_PORT, _FIRST_PORT + 20), 0] if port is None else [port]
    while True:
        try:
            return socket.create_server((host, ports[0]), family=family)
        except (OSError, OverflowError) as error:
            if getattr(error, "errno", None) != errno.EADDRINUSE or not ports[1:]:
                raise ConnectError(f"cannot listen on {host}, port {ports[0]}: {error}") from None
            del ports[0]


def _application(
    backend: Backend, api: Api, host: str, token: Callable[[], str], exports: Path
) -> web.Application:
    @web.middleware
    async def guard(request: web.Request, handler: Handler) -> web.StreamResponse:
        scheme, _, bearer = request.headers.get("Authorization", "").partition(" ")
        given = bearer.strip() if scheme.lower() == "bearer" else request.query.get("token", "")
        has_token = hmac.compare_digest(given.encode(errors="replace"), token().encode())
        try:
            is_own_host = access.is_own_host(request.url.host, host)
        except ValueError:
            is_own_host = False
        # A program that sends the token may know this machine by any name, as Grafana in a container does.
        if not is_own_host and not (has_token and request.path.startswith(failures.API)):
            raise web.HTTPForbidden(text="The explorer does not answer under this host name.")
        if request.headers.get("Origin") not in (None, f"http://{request.host}", f"https://{request.host}"):
            raise web.HTTPForbidden(text="The explorer does not answer other sites.")
        if not has_token and request.path.startswith(failures.API):
            advice = "the token is missing or wrong; send it as `Authorization: Bearer TOKEN`"
            raise web.HTTPUnauthorized(text=advice, headers={"WWW-Authenticate": "Bearer"})
        if not has_token:
            raise web.HTTPForbidden(
                text="Open the address that mqttstash printed, with its ?token=. "
                "If that was revoked, start mqttstash again."
            )
        return await handler(request)

    async def add_headers(_: web.Request, response: web.StreamResponse) -> None:
        response.headers.update(_HEADERS)

    async def page(_: web.Request) -> web.Response:
        return web.Response(text=_PAGE.format(token=quote(token(), "")), content_type="text/html")

    async def page_script(_: web.Request) -> web.Response:
        return web.Response(text=bundled("page.js"), content_type="text/javascript")

    async def ask(request: web.Request) -> web.Response:
        try:
            question = await request.json()
        except (ValueError, RecursionError):
            raise web.HTTPBadRequest(text="The request is not JSON.") from None
        return web.json_response(await backend.answer(question))

    async def download(request: web.Request) -> web.StreamResponse:
        """Sends an export once, and deletes it."""
        name = request.match_info["name"]
        if not (path := exports / name).exists():
            raise web.HTTPNotFound(text="This export has been downloaded already.")
        response = web.StreamResponse(headers={"Content-Disposition": f'attachment; filename="{name}"'})
        response.content_length = path.stat().st_size
        try:
            with path.open("rb") as file:
                await response.prepare(request)
                while chunk := await asyncio.to_thread(file.read, 1 << 20):
                    await response.write(chunk)
        finally:
            path.unlink(missing_ok=True)
        return response

    application = web.Application(middlewares=[failures.as_json, guard], client_max_size=_LARGEST_REQUEST)
    application.on_response_prepare.append(add_headers)
    application.router.add_get("/", page)
    application.router.add_get("/page.js", page_script)
    application.router.add_post("/ask", ask)
    application.router.add_get(r"/exports/{name:messages-\d+\.[a-z]+}", download, allow_head=False)
    api.add_routes(application.router)
    return application


@contextlib.asynccontextmanager
async def serving(
    subject: Subject, listening: access.Listening, status: Status, allow_publish: bool = False
) -> AsyncIterator[tuple[str, str]]:
    """Yields its address and its token."""
    host, tls = listening.host, listening.tls_context()
    with _listen(host, listening.port) as listener, tempfile.TemporaryDirectory() as folder:
        port = listener.getsockname()[1]

        def token() -> str:
            """Worked out for each request, so that deleting the secret revokes it at once."""
            return listening.token or access.token_for(subject.title, host, port, allow_publish)

        backend, api = Backend(subject, Path(folder), allow_publish), Api(subject.origin, status)
        runner = web.AppRunner(
            _application(backend, api, host, token, Path(folder)),
            # aiohttp would log a malformed request, with the token in it.
            logger=logging.Logger("unheard", logging.CRITICAL + 1),
            access_log=None,
            # A request that its client has given up, as when the cursor moves on, cancels its query.
            handler_cancellation=True,
            shutdown_timeout=0.5,
        )
        await runner.setup()
        try:
            await web.SockSite(runner, listener, ssl_context=tls).start()
            name = socket.gethostname() if host in ("0.0.0.0", "::") else f"[{host}]" if ":" in host else host
            yield f"{'https' if tls else 'http'}://{name}:{port}", token()
        finally:
            await runner.cleanup()
