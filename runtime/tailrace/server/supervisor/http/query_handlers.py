"""The routes under /stores."""

import time
from collections import Counter
from collections.abc import Iterable, Iterator
from contextlib import contextmanager
from http import HTTPStatus

import msgspec
from aiohttp import web

from tailrace.errors import MALFORMED
from tailrace.server.protocol.queries import Part, Query, Read, merge
from tailrace.server.protocol.refusals import Refused, bad_request
from tailrace.server.supervisor.host import QueryCounts
from tailrace.server.supervisor.http.query_routing import Router
from tailrace.server.supervisor.http.responses import json_response, refusal_response

MOST_LOOKUPS = 512
MOST_SCANS = 16  # each may hold a few megabytes


class QueryHandlers:
    def __init__(self, router: Router, counts: QueryCounts) -> None:
        self._router = router
        self._counts = counts
        self._under_way: Counter[str] = Counter()

    async def keys(self, request: web.Request) -> web.Response:
        """Serves /stores/{store}/keys, and /stores/{store}/keys/{key}."""
        in_path = [("key", request.match_info["key"])] if "key" in request.match_info else []
        return await self.answer(request.match_info["store"], [*in_path, *request.query.items()], bare=bool(in_path))

    async def answer(self, store: str, parameters: Iterable[tuple[str, str]], *, bare: bool = False) -> web.Response:
        """With `bare`, a key's one row is not put in a page."""
        started = time.monotonic()
        try:
            query = Query.parse(store, parameters)
            with self._admitted(query):
                response = await self._gather(query, bare=bare)
        except Refused as refused:
            response = refusal_response(refused)
        self._counts.by_status[response.status] += 1
        self._counts.latency.observe(time.monotonic() - started)
        return response

    async def peer_read(self, request: web.Request) -> web.Response:
        try:
            read = msgspec.msgpack.decode(await request.read(), type=Read)
        except MALFORMED:
            raise bad_request("InvalidBody", "This route is for the app's other pods.") from None
        part = await self._router.read_here(read)
        return web.Response(body=msgspec.msgpack.encode(part), content_type="application/vnd.msgpack")

    async def _gather(self, query: Query, *, bare: bool) -> web.Response:
        location = await self._router.locate(query)
        parts = await self._router.gather(query, location)
        if bare and location.single:
            return _one_row(query, parts)
        return json_response(merge(parts, query))

    @contextmanager
    def _admitted(self, query: Query) -> Iterator[None]:
        kind, most = ("scans", MOST_SCANS) if query.key is None else ("lookups", MOST_LOOKUPS)
        if self._under_way[kind] >= most:
            message = f"This pod is already answering {most} {kind}. Ask again shortly, or ask fewer at once."
            raise Refused(HTTPStatus.TOO_MANY_REQUESTS, "TooManyQueries", message)
        self._under_way[kind] += 1
        try:
            yield
        finally:
            self._under_way[kind] -= 1


def _one_row(query: Query, parts: list[Part]) -> web.Response:
    found = min((part for part in parts if part.rows), key=lambda part: part.source.partition, default=None)
    if found is not None:
        row = msgspec.json.decode(found.rows[0][1], type=dict[str, msgspec.Raw])
        return json_response(row | msgspec.structs.asdict(found.source))
    when = "" if query.as_of is None else f" as of {query.as_of}"
    refused = Refused(HTTPStatus.NOT_FOUND, "KeyNotFound", f"Store {query.store} has no such key{when}.")
    sources = sorted((part.source for part in parts), key=lambda source: source.partition)
    return json_response(msgspec.structs.asdict(refused.body) | {"sources": sources}, refused.status)
