"""The shapes of HTTP responses."""

import msgspec
from aiohttp import web

from tailrace.server.protocol.refusals import Refused


def json_response(body: object, status: int = 200) -> web.Response:
    return web.Response(body=msgspec.json.encode(body), status=status, content_type="application/json")


def refusal_response(refused: Refused) -> web.Response:
    response = json_response(refused.body, refused.status)
    if refused.retryable:
        response.headers["Retry-After"] = "1"
    if refused.status == web.HTTPUnauthorized.status_code:
        response.headers["WWW-Authenticate"] = "Bearer"
    return response
