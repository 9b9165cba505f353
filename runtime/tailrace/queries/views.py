"""The methods of a store's view. The two classes differ only in how they wait."""

import asyncio
import time
from collections.abc import AsyncIterator, Awaitable, Callable, Iterator, Mapping
from datetime import datetime
from typing import Any, Generic, TypeAlias, TypedDict, TypeVar, Unpack

from tailrace.errors import SerdeError
from tailrace.queries.forms import Form
from tailrace.queries.paging import Pager
from tailrace.queries.retrying import Attempts, checked_timeout
from tailrace.queries.rows import Row, WindowRow
from tailrace.server.protocol.refusals import Refused

K = TypeVar("K")
V = TypeVar("V")
Answer = TypeVar("Answer")

Fetch: TypeAlias = Callable[[str, Mapping[str, str], Attempts], Answer]
"""Makes one attempt at a page of a store, with these parameters. It gives the page's JSON, or raises `Refused`."""


class _Options(TypedDict, total=False):
    partition: int | None
    stale: bool


class LookupOptions(_Options, total=False):
    as_of: datetime | int | None


class _RangeOptions(_Options, Generic[K], total=False):
    from_key: K | None
    to_key: K | None
    prefix: str | None
    reverse: bool
    limit: int | None
    page_size: int


class ScanOptions(_RangeOptions[K], total=False):
    as_of: datetime | int | None


class WindowOptions(_RangeOptions[K], total=False):
    from_time: datetime | int | None
    to_time: datetime | int | None


class _View(Generic[Answer]):
    def __init__(self, name: str, keys: Form, values: Form, fetch: Fetch[Answer], timeout: float) -> None:
        self.name = name
        self._keys, self._values, self._fetch, self._timeout = keys, values, fetch, checked_timeout(timeout)

    def _pager(self, options: Mapping[str, object], *, windowed: bool = False) -> Pager:
        return Pager(self.name, self._keys, self._values, options, windowed=windowed)

    def _lookup(self, key: object, options: LookupOptions) -> Pager:
        if key is None:  # or the query would be a scan, and give some other key's row
            raise SerdeError(f"Store {self.name} has no key None.")
        return self._pager({**options, "key": key, "limit": 1})


class StoreView(_View[bytes], Generic[K, V]):
    """A whole store's committed rows. Threads may share it.

    A read waits out a hand-over, and raises `UnavailableError` if a page has not come within the timeout.
    """

    def get(self, key: K, **options: Unpack[LookupOptions]) -> V | None:
        """The key's value, or None if the store is sure not to have it."""
        row = self.row(key, **options)
        return None if row is None else row.value

    def row(self, key: K, **options: Unpack[LookupOptions]) -> Row[K, V] | None:
        """As `get`, with the value's timestamp and whether it is stale."""
        return next(self._rows(self._lookup(key, options)), None)

    def scan(self, **options: Unpack[ScanOptions[K]]) -> Iterator[Row[K, V]]:
        """Rows in the order of their keys' bytes. A page is fetched when the one before it is used up."""
        return self._rows(self._pager(options))

    def windows(self, key: K | None = None, **options: Unpack[WindowOptions[K]]) -> Iterator[WindowRow[K, V]]:
        """The windows or sessions of one key, or of many, by key and then by time."""
        return self._rows(self._pager({**options, "key": key}, windowed=True))

    def _rows(self, pager: Pager) -> Iterator[Any]:
        while not pager.is_done:
            yield from pager.take(self._page(pager.parameters))

    def _page(self, parameters: Mapping[str, str]) -> bytes:
        attempts = Attempts(self.name, self._timeout)
        while True:
            try:
                return self._fetch(self.name, parameters, attempts)
            except Refused as refused:
                time.sleep(attempts.pause_after(refused))


class AsyncStoreView(_View[Awaitable[bytes]], Generic[K, V]):
    """`StoreView`, for asyncio."""

    async def get(self, key: K, **options: Unpack[LookupOptions]) -> V | None:
        row = await self.row(key, **options)
        return None if row is None else row.value

    async def row(self, key: K, **options: Unpack[LookupOptions]) -> Row[K, V] | None:
        return next(iter([row async for row in self._rows(self._lookup(key, options))]), None)

    def scan(self, **options: Unpack[ScanOptions[K]]) -> AsyncIterator[Row[K, V]]:
        return self._rows(self._pager(options))

    def windows(self, key: K | None = None, **options: Unpack[WindowOptions[K]]) -> AsyncIterator[WindowRow[K, V]]:
        return self._rows(self._pager({**options, "key": key}, windowed=True))

    async def _rows(self, pager: Pager) -> AsyncIterator[Any]:
        while not pager.is_done:
            for row in pager.take(await self._page(pager.parameters)):
                yield row

    async def _page(self, parameters: Mapping[str, str]) -> bytes:
        attempts = Attempts(self.name, self._timeout)
        while True:
            try:
                return await self._fetch(self.name, parameters, attempts)
            except Refused as refused:
                await asyncio.sleep(attempts.pause_after(refused))
