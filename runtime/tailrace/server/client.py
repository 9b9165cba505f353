"""A running app's HTTP routes, for the commands."""

import http.client
import time
from collections.abc import Iterator, Mapping
from http import HTTPStatus
from typing import Any, TypeVar
from urllib.parse import quote, urlencode, urlsplit

import msgspec

from tailrace.errors import MALFORMED, ConfigError, TailraceError
from tailrace.serdes.plain import exact_number
from tailrace.server.protocol.queries import LARGEST_LIMIT, Source
from tailrace.server.protocol.refusals import Refused
from tailrace.spec.status import PodStatus

T = TypeVar("T")


class Unreachable(TailraceError):
    """Nothing at the address answers as an app does."""


class Pods(msgspec.Struct):
    pods: list[PodStatus]  # the one that was asked comes first
    unreachable: list[str] = []


class Page(msgspec.Struct):
    rows: list[dict[str, Any]]
    next: str | None
    sources: list[Source]


class _Done(msgspec.Struct):
    message: str


class Client:
    """Follows no redirect and uses no proxy, so the token goes only where it was told to."""

    def __init__(self, url: str, token: str | None = None, *, timeout: float = 30.0) -> None:
        try:
            self._url = urlsplit(url if "://" in url else f"http://{url}")
            if self._url.scheme not in ("http", "https") or not self._url.hostname or self._url.port == 0 or " " in url:
                raise ValueError(url)
        except ValueError:
            raise ConfigError(f"{url!r} is not an app's address. Write it like http://127.0.0.1:8080.") from None
        if token is not None and not (token.isascii() and token.isprintable()):
            raise ConfigError("The token must be one line of ASCII text.")
        self._headers = {} if token is None else {"Authorization": f"Bearer {token}"}
        self._timeout = timeout

    def status(self) -> PodStatus:
        return self._call("/status", PodStatus)

    def pods(self) -> Pods:
        """The status of every pod that holds a task."""
        return self._call("/pods", Pods)

    def lock(self) -> dict[str, Any]:
        return self._call("/lock", dict[str, Any])

    def stores(self) -> list[dict[str, Any]]:
        return self._call("/stores", dict[str, list[dict[str, Any]]])["stores"]

    def pages(self, store: str, parameters: Mapping[str, object], *, limit: int | None = None) -> Iterator[Page]:
        """A query's pages, up to `limit` rows in all. While tasks move, it waits for up to the client's timeout."""
        given = {name: str(v).lower() if isinstance(v, bool) else v for name, v in parameters.items() if v is not None}
        while limit is None or limit > 0:
            given["limit"] = min(limit or LARGEST_LIMIT, LARGEST_LIMIT)
            page = self._patiently(f"/stores/{quote(store, safe='')}/keys?{urlencode(given, errors='replace')}", Page)
            yield page
            if page.next is None:
                return
            given["cursor"] = page.next
            limit = None if limit is None else limit - len(page.rows)

    def skip(self, topic: str, partition: int, offset: int) -> str:
        return self._order("skip", topic=topic, partition=partition, offset=offset)

    def rebuild(self) -> str:
        return self._order("rebuild")

    def _order(self, name: str, **body: object) -> str:
        return self._call(f"/admin/{name}", _Done, msgspec.json.encode(body)).message

    def _patiently(self, path: str, expected: type[T]) -> T:
        deadline = time.monotonic() + self._timeout
        while True:
            try:
                return self._call(path, expected)
            except Refused as refused:
                if not refused.retryable or time.monotonic() > deadline:
                    raise
            time.sleep(0.5)

    def _call(self, path: str, expected: type[T], body: bytes | None = None) -> T:
        url = self._url
        address = f"{url.scheme}://{url.netloc.rpartition('@')[2]}"
        kind = http.client.HTTPSConnection if url.scheme == "https" else http.client.HTTPConnection
        connection = kind(url.hostname or "", url.port, timeout=self._timeout)
        try:
            connection.request("GET" if body is None else "POST", url.path.rstrip("/") + path, body, self._headers)
            response = connection.getresponse()
            status, answer = response.status, response.read()
        except (OSError, http.client.HTTPException) as error:
            cause = getattr(error, "strerror", None) or type(error).__name__
            raise Unreachable(f"No app answers at {address}: {cause}. Is it running, and listening there?") from None
        finally:
            connection.close()
        if status not in (HTTPStatus.OK, HTTPStatus.ACCEPTED):
            raise Refused.from_response(status, answer)
        try:
            return msgspec.json.Decoder(expected, float_hook=exact_number if expected is Page else None).decode(answer)
        except MALFORMED:
            raise Unreachable(f"What answers at {address} is not a Tailrace app.") from None
