"""An error as the API tells it: Python's message, and the status that fits."""

from __future__ import annotations

from aiohttp import web
from aiohttp.typedefs import Handler

from mqttstash import errors
from mqttstash._base.runtime import log
from mqttstash.http.wire import API as API
from mqttstash.http.wire import describe

STATUSES: dict[type[Exception], int] = {
    errors.InvalidInput: 400,
    errors.QueryError: 400,
    errors.NotFound: 404,
    errors.NoData: 404,
    errors.CursorOvertaken: 409,
    errors.Timeout: 504,
    errors.StoreError: 503,
    errors.FileError: 503,
    errors.Closed: 503,
}


@web.middleware
async def as_json(request: web.Request, handler: Handler) -> web.StreamResponse:
    try:
        return await handler(request)
    except web.HTTPException as refusal:
        if not request.path.startswith(API):
            raise
        kind = {404: "NotFound", 405: "InvalidInput", 413: "InvalidInput"}.get(refusal.status, "ConnectError")
        advice = (
            f"there is no such path; {API}openapi.json lists them" if refusal.status == 404 else refusal.text
        )
        headers = {
            name: refusal.headers[name]
            for name in ("Allow", "WWW-Authenticate", "Retry-After")
            if name in refusal.headers
        }
        return web.json_response({"error": kind, "message": advice}, status=refusal.status, headers=headers)
    except errors.Error as error:
        status = next((status for kind, status in STATUSES.items() if isinstance(error, kind)), 500)
        return web.json_response(describe(error), status=status)
    except ConnectionError:
        raise
    except Exception as error:
        log.error("the server could not answer %s: %r", request.path, error)
        return web.json_response(describe(errors.InternalError(f"mqttstash failed: {error!r}")), status=500)
