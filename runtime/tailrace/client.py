"""Queries from another service, over HTTP. It needs `pip install 'tailrace[client]'`."""

import os
from collections.abc import Iterator, Mapping, Sequence
from contextlib import contextmanager
from http import HTTPStatus
from pathlib import Path
from typing import Any, Self, TypeVar, overload
from urllib.parse import quote

from tailrace.config.files import read_credential
from tailrace.errors import ConfigError
from tailrace.queries import AsyncStoreView, QueryError, Row, StoreView, WindowRow
from tailrace.queries.forms import form_of
from tailrace.queries.retrying import DEFAULT_TIMEOUT, Attempts, checked_timeout
from tailrace.serdes.choice import SerdeLike
from tailrace.server.protocol.refusals import Refused, unavailable

try:
    import httpx2
except ModuleNotFoundError as error:
    raise ModuleNotFoundError("tailrace.client needs httpx2: pip install 'tailrace[client]'", name=error.name) from None

__all__ = ["AsyncQueryClient", "AsyncStoreView", "QueryClient", "QueryError", "Row", "StoreView", "WindowRow"]

K = TypeVar("K")
V = TypeVar("V")

_CONNECT_SECONDS = 2.0  # a Service can still send a connection to a pod that has gone


class _Requests:
    """What to send to an app, and what its answers mean."""

    def __init__(self, url: str | Sequence[str], token: str | None, token_file: str | os.PathLike[str] | None) -> None:
        self._urls = [_checked_url(each) for each in ([url] if isinstance(url, str) else url)]
        if not self._urls:
            raise ConfigError("Give at least one address of the app.")
        if token is not None and token_file is not None:
            raise ConfigError("Give token or token_file, not both.")
        self._token, self._token_file = token, token_file
        self._authorization()  # so that a wrong path is found when the service starts
        self._url = self._urls[0]

    @contextmanager
    def attempt(self, store: str, parameters: Mapping[str, str], attempts: Attempts) -> Iterator[dict[str, Any]]:
        """Gives the arguments of a request. If that fails, later ones go to the next address."""
        url = self._url
        # A Service chooses a pod for each connection, so one that is kept would lead to the same pod every time.
        closing = {"Connection": "close"} if attempts.failures else {}
        try:
            yield {
                "url": f"{url}/stores/{quote(store, safe='')}/keys",
                "params": parameters,
                "headers": self._authorization() | closing,
                "timeout": httpx2.Timeout(attempts.seconds, connect=min(attempts.seconds, _CONNECT_SECONDS)),
            }
        except httpx2.InvalidURL as error:
            raise QueryError("InvalidParameter", f"The query cannot be sent: {error}.") from None
        except (httpx2.RequestError, Refused) as error:
            self._url = self._urls[(self._urls.index(url) + 1) % len(self._urls)]
            if isinstance(error, Refused):
                raise
            raise unavailable(f"Nothing answers at {url}: {str(error) or type(error).__name__}") from None

    def _authorization(self) -> dict[str, str]:
        """The file is read each time, so that a rotated token needs no restart."""
        token = self._token if self._token_file is None else read_credential(Path(self._token_file))
        if token is None:
            return {}
        if not ((token := token.strip()) and token.isascii() and token.isprintable()):
            raise ConfigError("The token must be one line of ASCII text.")
        return {"Authorization": f"Bearer {token}"}


def _checked_url(text: str) -> str:
    """The message does not quote it, since it may hold a password."""
    wrong = ConfigError("An app's address is like http://shop-queries:8080, with no user, password or parameters.")
    try:
        url = httpx2.URL(text)
    except httpx2.InvalidURL:
        raise wrong from None
    if url.scheme not in ("http", "https") or not url.host or url.userinfo or url.query or url.fragment:
        raise wrong
    if url.port is not None and not 0 < url.port < 65536:
        raise wrong
    return str(url).rstrip("/")


def _body(response: httpx2.Response) -> bytes:
    if response.status_code != HTTPStatus.OK:
        raise Refused.from_response(response.status_code, response.content)
    return response.content


class QueryClient:
    """Reads an app's stores. Threads may share it. As a context manager, it closes on exit.

    `url` is the app's Service, or a list of its pods' addresses. `timeout` is the seconds for which each page is tried.
    It follows no redirect and uses no proxy, so the token goes only where it was told to.
    """

    def __init__(
        self,
        url: str | Sequence[str],
        *,
        token: str | None = None,
        token_file: str | os.PathLike[str] | None = None,
        timeout: float = DEFAULT_TIMEOUT,
    ) -> None:
        self._requests, self._timeout = _Requests(url, token, token_file), checked_timeout(timeout)
        self._http = httpx2.Client(trust_env=False)

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        self.close()

    def close(self) -> None:
        self._http.close()

    @overload
    def store(self, name: str) -> StoreView[str, Any]: ...
    @overload
    def store(self, name: str, *, key: SerdeLike[K]) -> StoreView[K, Any]: ...
    @overload
    def store(self, name: str, *, value: SerdeLike[V]) -> StoreView[str, V]: ...
    @overload
    def store(self, name: str, *, key: SerdeLike[K], value: SerdeLike[V]) -> StoreView[K, V]: ...
    def store(self, name: str, *, key: Any = None, value: Any = None) -> StoreView[Any, Any]:
        """`key` and `value` are types or serdes, as in a topology. Unless stated, they are text and JSON."""
        keys, values = form_of(key, name, is_key=True), form_of(value, name, is_key=False)
        return StoreView(name, keys, values, self._fetch, self._timeout)

    def _fetch(self, store: str, parameters: Mapping[str, str], attempts: Attempts) -> bytes:
        with self._requests.attempt(store, parameters, attempts) as request:
            return _body(self._http.get(**request))


class AsyncQueryClient:
    """`QueryClient`, for asyncio."""

    def __init__(
        self,
        url: str | Sequence[str],
        *,
        token: str | None = None,
        token_file: str | os.PathLike[str] | None = None,
        timeout: float = DEFAULT_TIMEOUT,
    ) -> None:
        self._requests, self._timeout = _Requests(url, token, token_file), checked_timeout(timeout)
        self._http = httpx2.AsyncClient(trust_env=False)

    async def __aenter__(self) -> Self:
        return self

    async def __aexit__(self, *_: object) -> None:
        await self.close()

    async def close(self) -> None:
        await self._http.aclose()

    @overload
    def store(self, name: str) -> AsyncStoreView[str, Any]: ...
    @overload
    def store(self, name: str, *, key: SerdeLike[K]) -> AsyncStoreView[K, Any]: ...
    @overload
    def store(self, name: str, *, value: SerdeLike[V]) -> AsyncStoreView[str, V]: ...
    @overload
    def store(self, name: str, *, key: SerdeLike[K], value: SerdeLike[V]) -> AsyncStoreView[K, V]: ...
    def store(self, name: str, *, key: Any = None, value: Any = None) -> AsyncStoreView[Any, Any]:
        keys, values = form_of(key, name, is_key=True), form_of(value, name, is_key=False)
        return AsyncStoreView(name, keys, values, self._fetch, self._timeout)

    async def _fetch(self, store: str, parameters: Mapping[str, str], attempts: Attempts) -> bytes:
        with self._requests.attempt(store, parameters, attempts) as request:
            return _body(await self._http.get(**request))
