"""One query, page by page: what to ask next, and the rows in each answer. No I/O."""

from collections.abc import Iterator, Mapping
from typing import Any

import msgspec

from tailrace.errors import MALFORMED, SerdeError
from tailrace.queries.forms import Form
from tailrace.queries.retrying import QueryError
from tailrace.queries.rows import Row, WindowRow
from tailrace.server.protocol.queries import LARGEST_LIMIT, Source
from tailrace.times import instant_ms


class _Window(msgspec.Struct):
    start: int
    end: int


class _Row(msgspec.Struct):
    key: msgspec.Raw
    value: msgspec.Raw
    timestamp: int
    partition: int
    window: _Window | None = None
    error: str | None = None


class _Page(msgspec.Struct):
    rows: list[_Row]
    next: str | None
    sources: list[Source]


class Pager:
    """A cursor is a place among the keys, and not on a pod, so each page may come from another one."""

    def __init__(self, store: str, keys: Form, values: Form, options: Mapping[str, Any], *, windowed: bool) -> None:
        self._store, self._keys, self._values, self._windowed = store, keys, values, windowed
        given = {name: value for name, value in options.items() if value is not None}
        self._rows_left: int | None = given.pop("limit", None)
        self._page_size: int = given.pop("page_size", LARGEST_LIMIT)
        self._parameters = {name: self._spell(name, value) for name, value in given.items()}
        self._parameters |= {name: "true" for name, form in (("raw_keys", keys), ("raw_values", values)) if form.is_raw}
        self.is_done = self._rows_left == 0

    @property
    def parameters(self) -> dict[str, str]:
        """Those of the next page."""
        limit = self._page_size if self._rows_left is None else min(self._rows_left, self._page_size)
        return {**self._parameters, "limit": str(limit)}

    def take(self, answer: bytes) -> Iterator[Any]:
        """The page's rows. There may be none, though later pages have some."""
        try:
            page = msgspec.json.decode(answer, type=_Page)
        except MALFORMED:
            raise QueryError("UnexpectedResponse", "The answer is not from a Tailrace app.") from None
        if self._rows_left is not None:
            self._rows_left -= len(page.rows)
        self.is_done = page.next is None or self._rows_left == 0
        if page.next is not None:
            self._parameters["cursor"] = page.next
        stale = {source.partition for source in page.sources if source.stale}
        return (self._decode(row, stale=row.partition in stale) for row in page.rows)

    def _spell(self, name: str, value: Any) -> str:
        if name in ("key", "from_key", "to_key"):
            try:
                return self._keys.write(value)
            except SerdeError as error:
                raise SerdeError(f"That {name} does not fit the key= of store {self._store}: {error}.") from None
        if name in ("from_time", "to_time", "as_of"):
            return str(instant_ms(value))
        return str(value).lower() if isinstance(value, bool) else str(value)

    def _decode(self, row: _Row, *, stale: bool) -> Row[Any, Any]:
        if self._windowed != (row.window is not None):
            advice = "no windows: use get() or scan()" if self._windowed else "windows or sessions: use windows()"
            raise QueryError("WrongKindOfStore", f"Store {self._store} has {advice}.")
        if row.error is not None:
            raise SerdeError(f"The app cannot read a row of store {self._store}: {row.error}.")
        key, value = self._read("key", self._keys, row.key), self._read("value", self._values, row.value)
        if row.window is None:
            return Row(key, value, row.timestamp, row.partition, stale)
        return WindowRow(key, value, row.timestamp, row.partition, stale, row.window.start, row.window.end)

    def _read(self, half: str, form: Form, json: msgspec.Raw) -> Any:
        try:
            return form.read(bytes(json))
        except SerdeError as error:
            raise SerdeError(f"A row of store {self._store} does not fit {half}=: {error}.") from None
