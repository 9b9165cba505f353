"""Every HTTP route, and who may use it. openapi.json describes them, and a test keeps the two in step."""

import asyncio
import logging
from collections.abc import AsyncIterator
from http import HTTPStatus
from importlib import resources

import msgspec
from aiohttp import web
from aiohttp.typedefs import Handler

from tailrace.errors import MALFORMED
from tailrace.metrics.families import Family
from tailrace.server.protocol.graph import Graph
from tailrace.server.protocol.messages import GetGraph, GetLock, GetUserMetrics, Skip
from tailrace.server.protocol.refusals import Refused, bad_request
from tailrace.server.supervisor import health
from tailrace.server.supervisor.host import Host, WorkerHandle
from tailrace.server.supervisor.http.access import Access
from tailrace.server.supervisor.http.deliveries import delivering
from tailrace.server.supervisor.http.peers import Peers
from tailrace.server.supervisor.http.query_handlers import QueryHandlers
from tailrace.server.supervisor.http.query_routing import PEER_PATH, RAW_PEER_PATH, Router
from tailrace.server.supervisor.http.responses import json_response, refusal_response
from tailrace.spec import status as document

log = logging.getLogger(__name__)

LARGEST_BODY = 64 * 1024
LONGEST_URL = 60_000
QUERIES = web.AppKey("queries", QueryHandlers)

_FILES = {
    "/openapi.json": "openapi.json",
    "/console": "console/index.html",
    **{
        f"/console/{file.name}": f"console/{file.name}"
        for file in resources.files("tailrace.server").joinpath("console").iterdir()
        if file.name != "index.html"
    },
}
_TYPES = {"json": "application/json", "html": "text/html", "css": "text/css", "js": "text/javascript"}
_OPEN = {"/", "/healthz", "/readyz", "/status", "/metrics", *_FILES}
_HEADERS = {
    "Cache-Control": "no-store",
    "X-Content-Type-Options": "nosniff",
    "Content-Security-Policy": "default-src 'self'; base-uri 'none'; form-action 'none'; frame-ancestors 'none'",
}


def make_application(pod: Host) -> web.Application:
    access = Access.from_environment()
    peers = Peers(access)
    queries = QueryHandlers(Router(pod, peers), pod.queries)
    handlers = _Handlers(pod, peers)

    @web.middleware
    async def guard(request: web.Request, handler: Handler) -> web.StreamResponse:
        try:
            if len(request.raw_path) > LONGEST_URL:
                raise Refused(HTTPStatus.REQUEST_URI_TOO_LONG, "UrlTooLong", f"The URL is over {LONGEST_URL} bytes.")
            resource = request.match_info.route.resource  # None if there is no such route
            if resource is not None and request.path not in _OPEN:
                origin, authorization = request.headers.get("Origin"), request.headers.get("Authorization")
                access.check(request.remote, request.host, origin, authorization, resource.canonical)
            return await handler(request)
        except Refused as refused:
            return refusal_response(refused)
        except web.HTTPClientError as error:
            return refusal_response(_explain(error, request))

    async def add_headers(_: web.Request, response: web.StreamResponse) -> None:
        response.headers.update(_HEADERS)

    async def close_peers(_: web.Application) -> AsyncIterator[None]:
        yield
        await peers.close()

    # Room for a URL well over the limit, so that it is refused in our words.
    limits = {"max_line_size": 4 * LONGEST_URL}
    application = web.Application(middlewares=[delivering(), guard], client_max_size=LARGEST_BODY, handler_args=limits)
    application[QUERIES] = queries
    application.on_response_prepare.append(add_headers)
    application.cleanup_ctx.append(close_peers)
    application.add_routes(
        [
            web.get("/healthz", handlers.healthz),
            web.get("/readyz", handlers.readyz),
            web.get("/status", handlers.status),
            web.get("/metrics", handlers.metrics),
            web.get("/pods", handlers.pods),
            web.get("/topology", handlers.topology),
            web.get("/lock", handlers.lock),
            web.get("/stores", handlers.stores),
            web.get("/stores/{store}/keys", queries.keys),
            web.get(r"/stores/{store}/keys/{key:[\s\S]*}", queries.keys),
            web.post("/admin/skip", handlers.skip),
            web.post("/admin/pause", handlers.pause),
            web.post("/admin/resume", handlers.resume),
            web.post("/admin/rebuild", handlers.rebuild),
            web.post(PEER_PATH, queries.peer_read),
            web.post(RAW_PEER_PATH, queries.peer_read),
            web.get("/", _to_console),
            *(web.get(path, _file) for path in _FILES),
        ]
    )
    return application


class _Handlers:
    def __init__(self, pod: Host, peers: Peers) -> None:
        self._pod = pod
        self._peers = peers

    async def healthz(self, _: web.Request) -> web.Response:
        status = await self._pod.status()
        return _verdict(status.alive, "not alive", list(filter(health.is_deadly, status.problems)))

    async def readyz(self, _: web.Request) -> web.Response:
        status = await self._pod.status()
        return _verdict(status.ready, f"not ready: {status.state}", status.problems)

    async def status(self, _: web.Request) -> web.Response:
        return json_response(await self._pod.status())

    async def metrics(self, _: web.Request) -> web.Response:
        from tailrace.metrics.exposition import CONTENT_TYPE  # a pod that nobody scrapes is spared prometheus_client

        async def users_own(slot: WorkerHandle) -> list[Family]:
            try:
                return await slot.ask(GetUserMetrics(), list[Family])
            except Refused:
                return []

        by_worker = await asyncio.gather(*map(users_own, self._pod.slots))
        await self._pod.refresh()
        return web.Response(body=self._pod.metrics(by_worker), headers={"Content-Type": CONTENT_TYPE})

    async def pods(self, _: web.Request) -> web.Response:
        own = await self._pod.status()
        held = {where for each in self._pod.placement().values() for where in (each.active, *each.standbys)}
        endpoints = sorted(where for where in held if where is not None and where != own.endpoint)

        async def fetch(endpoint: str) -> document.PodStatus | None:
            try:
                status = document.decode(await self._peers.request(endpoint, "/status", timeout=1.5))
            except (Refused, *MALFORMED):
                return None
            return status if status.application_id == own.application_id else None

        found = dict(zip(endpoints, await asyncio.gather(*map(fetch, endpoints)), strict=True))
        pods = [own, *(status for status in found.values() if status is not None)]
        return json_response({"pods": pods, "unreachable": [where for where in found if found[where] is None]})

    async def topology(self, _: web.Request) -> web.Response:
        return json_response(await self._pod.ask_any(GetGraph(), Graph))

    async def lock(self, _: web.Request) -> web.Response:
        return json_response(await self._pod.ask_any(GetLock(), dict[str, object]))

    async def stores(self, _: web.Request) -> web.Response:
        return json_response({"stores": (await self._pod.ask_any(GetGraph(), Graph)).stores})

    async def skip(self, request: web.Request) -> web.Response:
        try:
            skip = msgspec.json.decode(await request.read(), type=Skip)
        except MALFORMED as error:
            message = f'The body must be like {{"topic": "orders", "partition": 0, "offset": 17}}: {error}.'
            raise bad_request("InvalidBody", message) from None
        await self._pod.ask_any(skip, bool, timeout=60)
        return json_response({"message": f"{skip.topic}/{skip.partition}@{skip.offset} will be skipped."})

    async def pause(self, _: web.Request) -> web.Response:
        await self._pod.set_paused(True)
        return json_response({"message": f"{self._pod.name} is paused."})

    async def resume(self, _: web.Request) -> web.Response:
        await self._pod.set_paused(False)
        return json_response({"message": f"{self._pod.name} has resumed."})

    async def rebuild(self, _: web.Request) -> web.Response:
        await self._pod.rebuild()
        message = f"{self._pod.name} is handing its tasks over, and will then rebuild its state."
        return json_response({"message": message}, HTTPStatus.ACCEPTED)


def _verdict(passed: bool, headline: str, problems: list[document.Problem]) -> web.Response:
    if passed:
        return web.Response(text="ok\n")
    lines = [headline, *(f"{problem.reason}: {problem.message}" for problem in problems)]
    return web.Response(text="\n".join(lines) + "\n", status=HTTPStatus.SERVICE_UNAVAILABLE)


async def _to_console(_: web.Request) -> web.Response:
    return web.Response(status=HTTPStatus.FOUND, headers={"Location": "console"})


async def _file(request: web.Request) -> web.Response:
    name = _FILES[request.path]
    body = resources.files("tailrace.server").joinpath(name).read_bytes()
    return web.Response(body=body, content_type=_TYPES.get(name.rpartition(".")[2], "image/svg+xml"), charset="utf-8")


def _explain(error: web.HTTPClientError, request: web.Request) -> Refused:
    if isinstance(error, web.HTTPRequestEntityTooLarge):
        return Refused(error.status, "BodyTooLarge", f"The body is over {LARGEST_BODY} bytes.")
    if isinstance(error, web.HTTPMethodNotAllowed):
        methods = " or ".join(sorted(error.allowed_methods))
        return Refused(error.status, "MethodNotAllowed", f"This route takes {methods}, not {request.method}.")
    return Refused(error.status, "UnknownRoute", "There is no such route. /openapi.json lists them.")
