"""The shapes of HTTP responses."""

import asyncio
import contextlib

import msgspec
from aiohttp import web

from tailrace.server.refusals import Refused

_SLOWEST_READER_SECONDS = 10.0


def json_response(body: object, status: int = 200) -> web.Response:
    return web.Response(body=msgspec.json.encode(body), status=status, content_type="application/json")


def refusal_response(refused: Refused) -> web.Response:
    response = json_response(refused.body, refused.status)
    if refused.retryable:
        response.headers["Retry-After"] = "1"
    if refused.status == web.HTTPUnauthorized.status_code:
        response.headers["WWW-Authenticate"] = "Bearer"
    return response


async def deliver(request: web.Request, response: web.Response) -> None:
    """Send a response now, and hang up on a client that does not take it, so that its memory is given back."""
    with contextlib.suppress(ConnectionError):
        try:
            async with asyncio.timeout(_SLOWEST_READER_SECONDS):
                await response.prepare(request)
                await response.write_eof()
        except TimeoutError:
            if request.transport is not None:
                request.transport.abort()
