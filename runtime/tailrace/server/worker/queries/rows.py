"""Answering a query from one partition's store. The HTTP routes and `tailrace state` both come here."""

import base64
import codecs
from collections.abc import Iterator
from http import HTTPStatus
from typing import Any

import msgspec

from tailrace.errors import MALFORMED, SerdeError
from tailrace.serdes.originals import untyped_json, without_frame
from tailrace.serdes.plain import to_plain
from tailrace.serdes.readable import parse_text
from tailrace.server.protocol.queries import PAGE_BYTES, PASSED_OVER, Part, Query, Source
from tailrace.server.protocol.refusals import Refused, bad_request
from tailrace.server.worker.queries.numbers import BINARY, NumberRange, is_number
from tailrace.state import LoggedStore, StoreSchema
from tailrace.state.browsing import Entry, HistoryExpired, Selection
from tailrace.state.keys import after, after_prefix
from tailrace.times import NEVER
from tailrace.topology import Blueprint

MOST_EXAMINED = 5000
"""Bounds the work for one page, even if few rows match."""

_TIME_PARAMETERS = {"from_time": ("window", "session"), "to_time": ("window", "session"), "as_of": ("versioned",)}
_FIXED_WIDTH = (*BINARY, "Boolean")


class _Base64(msgspec.Struct, forbid_unknown_fields=True):
    base64: bytes


def queryable(blueprint: Blueprint) -> dict[str, StoreSchema]:
    stores = sorted(blueprint.stores.items())
    return {name: store for name, store in stores if store.spec.queryable and store.layout.is_browsable}


def find_store(blueprint: Blueprint, name: str) -> StoreSchema:
    store = blueprint.stores.get(name)
    if store is not None and store.spec.queryable and store.layout.is_browsable:
        return store
    if store is None:
        problem = f"There is no store named {name[:250]!r}."
    else:
        problem = f"Store {name} is only for its step's own use. A table can be queried once it has a name=."
    known = ", ".join(queryable(blueprint)) or "none"
    raise Refused(HTTPStatus.NOT_FOUND, "UnknownStore", f"{problem} Stores that can be queried: {known}.")


def select(schema: StoreSchema, query: Query) -> Selection:
    """The query in the store's own terms. Raises if it does not fit the store."""
    for name, kinds in _TIME_PARAMETERS.items():
        if getattr(query, name) is not None and schema.kind not in kinds:
            message = f"{name} is for {' and '.join(kinds)} stores, and {schema.name} is a {schema.kind} store."
            raise bad_request("InvalidParameter", message)
    low, high = _key_range(schema, query) if _number_range(schema, query) is None else (b"", None)
    if high is not None and low >= high:
        raise bad_request("InvalidRange", "from_key is after to_key, by their bytes. To go backwards, use reverse.")
    latest = query.to_time if query.as_of is None else query.as_of
    return Selection(low, high, query.from_time or 0, NEVER if latest is None else latest)


def read_part(store: LoggedStore, query: Query, source: Source, partitions: int) -> Part:
    """This partition's share of the next page."""
    budget = max(PAGE_BYTES // partitions, 1 << 16)
    rows: list[tuple[bytes, bytes]] = []
    for examined, entry in enumerate(_after_cursor(store, query, source.partition), 1):
        if entry.value is not None:
            if len(rows) == query.limit or budget <= 0:
                return Part(source, rows, more=True)
            rows.append((entry.position, msgspec.json.encode(_row(store.schema, query, entry, source.partition))))
            budget -= len(rows[-1][1])
        elif examined >= MOST_EXAMINED:
            return Part(source, [*rows, (entry.position, PASSED_OVER)], more=True)
    return Part(source, rows)


def _after_cursor(store: LoggedStore, query: Query, partition: int) -> Iterator[Entry]:
    start, end = b"", None
    if query.cursor is not None:
        # Two partitions may hold the same key, and then the partition decides which row comes first.
        position, last = query.cursor
        if query.reverse:
            end = after(position) if partition < last else position
        else:
            start = position if partition > last else after(position)
    selection, numbers = select(store.schema, query), _number_range(store.schema, query)
    spans = [(selection.low, selection.high)] if numbers is None else numbers.spans()
    try:
        for low, high in reversed(spans) if query.reverse else spans:
            span = selection._replace(low=low, high=high)
            for entry in store.browse(span, start=start, end=end, reverse=query.reverse):
                yield entry if numbers is None or numbers.holds(entry.key) else Entry(entry.position)
    except HistoryExpired as error:
        raise bad_request("HistoryExpired", f"{error} Ask as of a later time.") from None


def _number_range(schema: StoreSchema, query: Query) -> NumberRange | None:
    """The query's range, if it has one and its ends are numbers."""
    low, high = (
        None if text is None else schema.keys.decode(_encode(schema, query, name, text))
        for name, text in (("from_key", query.from_key), ("to_key", query.to_key))
    )
    ends = [end for end in (low, high) if end is not None]
    if not ends or not all(map(is_number, ends)):
        return None
    if ends != sorted(ends):
        raise bad_request("InvalidRange", "from_key is above to_key. To go backwards, use reverse.")
    return NumberRange(schema.keys, low, high)


def _key_range(schema: StoreSchema, query: Query) -> tuple[bytes, bytes | None]:
    if query.key is not None:
        key = _encode(schema, query, "key", query.key)
        return key, after(key)
    if query.prefix is not None:
        if schema.keys.format in _FIXED_WIDTH:
            message = f"The keys of {schema.name} are {schema.keys.format}s, so use from_key and to_key, not prefix."
            raise bad_request("InvalidRange", message)
        prefix = _binary(schema, query.prefix) or query.prefix.encode()
        return prefix, None if prefix.rstrip(b"\xff") == b"" else after_prefix(prefix)
    low = b"" if query.from_key is None else _encode(schema, query, "from_key", query.from_key)
    return low, None if query.to_key is None else after(_encode(schema, query, "to_key", query.to_key))


def _binary(schema: StoreSchema, text: str) -> bytes | None:
    """The bytes that a row would show as this text, if they are not UTF-8. All others are shown as their own text."""
    if schema.keys.format != "Bytes":
        return None
    try:
        data = msgspec.json.decode(text, type=_Base64).base64
    except MALFORMED:
        return None
    return None if isinstance(to_plain(data), str) else data


def _from_base64(text: str) -> bytes:
    try:
        return base64.b64decode(text, validate=True)
    except ValueError:
        raise SerdeError("with raw_keys, it must be base64") from None


def _encode(schema: StoreSchema, query: Query, name: str, text: str) -> bytes:
    try:
        if query.raw_keys:  # decoded all the same, since equal keys have one spelling in a store
            key = schema.keys.decode(_from_base64(text))
        else:
            key = _binary(schema, text) or parse_text(schema.keys.serde, text)
        if key is None:
            raise SerdeError("a store has no null key")
        return schema.keys.encode_present(key)
    except SerdeError as error:
        raise bad_request("InvalidKey", f"That {name} does not fit store {schema.name}: {error}.") from None


def _as_stored(data: bytes) -> msgspec.Raw:
    """With all the digits of its numbers, which decoding would round."""
    return msgspec.Raw(msgspec.json.format(without_frame(data).removeprefix(codecs.BOM_UTF8), indent=-1))


def _plain_value(schema: StoreSchema, data: bytes | None) -> Any:
    value = schema.values.decode(data)
    is_untyped = value is not None and untyped_json(schema.values.serde) in ("bare", "framed")
    return _as_stored(data) if is_untyped and data is not None else to_plain(value)


def _row(schema: StoreSchema, query: Query, entry: Entry, partition: int) -> dict[str, Any]:
    """msgspec writes the bytes of a raw key or value as base64."""
    row: dict[str, Any] = {"key": to_plain(entry.key)}
    try:
        row["key"] = entry.key if query.raw_keys else to_plain(schema.keys.decode(entry.key))
        row["value"] = entry.value if query.raw_values else _plain_value(schema, entry.value)
    except SerdeError as error:  # one bad row must not hide the rest
        row |= {"value": to_plain(entry.value), "error": str(error)}
    if entry.window is not None:
        row["window"] = {"start": entry.window[0], "end": entry.window[1]}
    return row | {"timestamp": entry.timestamp, "partition": partition}
