"""The server on a thread of its own, as the service runs it."""

from __future__ import annotations

import asyncio
import threading
from concurrent.futures import Future

from mqttstash._base.runtime import log
from mqttstash.errors import InvalidInput
from mqttstash.explorer.subject import Subject
from mqttstash.http import access
from mqttstash.http.queries import Status
from mqttstash.http.server import serving


class BackgroundServer:
    def __init__(self, subject: Subject, listening: access.Listening, status: Status) -> None:
        self.listening = listening
        started, self._stopped = Future[tuple[str, str]](), Future[None]()

        async def serve() -> None:
            try:
                async with serving(subject, listening, status) as address_and_token:
                    started.set_result(address_and_token)
                    await asyncio.wrap_future(self._stopped)
            except Exception as error:
                started.set_exception(error)

        self._thread = threading.Thread(
            target=asyncio.run, args=(serve(),), name="mqttstash-http", daemon=True
        )
        self._thread.start()
        self.address, token = started.result()
        log.info(
            "the explorer and the API are at %s%s", self.address, "" if listening.token else self._save(token)
        )
        if not access.is_loopback(listening.host) and not listening.tls:
            log.warning("other machines can reach the API, and without http_tls its traffic is not encrypted")

    def _save(self, token: str) -> str:
        """A log is no place for it."""
        try:
            path = access.save_private(f"token-{self.address.rpartition(':')[2]}", token.encode())
        except (OSError, RuntimeError) as error:
            self.close()
            raise InvalidInput(
                f"http needs http_token_env, as there is no home to keep a token in: {error}"
            ) from None
        return f", and the token is in {path}"

    def close(self) -> None:
        self._stopped.set_result(None)
        self._thread.join()
