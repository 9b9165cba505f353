"""A query, its answers, and the messages that carry them. Those that pass between pods only ever gain fields."""

import base64
import binascii
import difflib
from collections.abc import Iterable
from datetime import datetime
from typing import Any, NamedTuple

import msgspec
from msgspec import Struct

from tailrace.server.protocol.refusals import bad_request
from tailrace.times import NEVER, instant_ms

DEFAULT_LIMIT = 100
LARGEST_LIMIT = 1000
PAGE_BYTES = 1 << 20
LONGEST_KEY = 4096
PASSED_OVER = b""
"""In place of a row's JSON: the scan got this far, through rows that did not match."""


class Cursor(NamedTuple):
    """The last row of a page. Rows are ordered by this, so the next page starts right after it."""

    position: bytes
    partition: int

    def __str__(self) -> str:
        return base64.urlsafe_b64encode(msgspec.msgpack.encode(self)).decode().rstrip("=")

    @staticmethod
    def parse(text: str) -> "Cursor":
        try:
            return msgspec.msgpack.decode(base64.urlsafe_b64decode(f"{text}=="), type=Cursor)
        except (binascii.Error, ValueError, msgspec.DecodeError):
            raise ValueError("must be the `next` of an earlier page") from None


class Query(Struct, kw_only=True, frozen=True, omit_defaults=True):
    """Keys stay text until they reach a worker, since only a worker has the serdes."""

    store: str
    key: str | None = None
    from_key: str | None = None
    to_key: str | None = None
    prefix: str | None = None
    from_time: int | None = None
    to_time: int | None = None
    as_of: int | None = None
    reverse: bool = False
    limit: int = DEFAULT_LIMIT
    cursor: Cursor | None = None
    partition: int | None = None
    stale: bool = False
    raw_keys: bool = False  # keys, in the query and in its rows, are the store's bytes in base64
    raw_values: bool = False

    @staticmethod
    def parse(store: str, parameters: Iterable[tuple[str, str]]) -> "Query":
        fields: dict[str, Any] = {}
        for name, text in parameters:
            if name not in PARAMETERS:
                guess = "".join(f" Did you mean {close}?" for close in difflib.get_close_matches(name, PARAMETERS, 1))
                raise bad_request("InvalidParameter", f"There is no parameter {name[:40]!r}.{guess}")
            if name in fields:
                raise bad_request("InvalidParameter", f"{name} is given twice.")
            try:
                fields[name] = PARAMETERS[name](text)
            except ValueError as wanted:
                raise bad_request("InvalidParameter", f"{name} {wanted}.") from None
        query = Query(store=store, **fields)
        is_range = query.from_key is not None or query.to_key is not None
        if (query.key is not None) + (query.prefix is not None) + is_range > 1:
            raise bad_request("InvalidRange", "Give only one of a key, a prefix, or from_key and to_key.")
        if query.from_time is not None and query.to_time is not None and query.from_time > query.to_time:
            raise bad_request("InvalidRange", "from_time is after to_time. For the latest first, use reverse=true.")
        return query


def _key(text: str) -> str:
    if len(text) > LONGEST_KEY:
        raise ValueError(f"is longer than {LONGEST_KEY} characters")
    return text


def _flag(text: str) -> bool:
    if text not in ("true", "false"):
        raise ValueError("must be true or false")
    return text == "true"


def _number(text: str, least: int, most: int) -> int:
    if not (text.isdecimal() and len(text) < 20 and least <= int(text) <= most):
        raise ValueError(f"must be a whole number from {least} to {most}")
    return int(text)


def _time(text: str) -> int:
    text = text.strip()
    try:
        if text.isdecimal():
            return _number(text, 0, NEVER)
        # An unescaped "+" in a URL arrives as a space.
        return max(0, instant_ms(datetime.fromisoformat(text[:11] + text[11:].replace(" ", "+"))))
    except ValueError:
        raise ValueError("must be epoch milliseconds, or a time with its zone, like 2026-01-31T12:00:00Z") from None


PARAMETERS: dict[str, Any] = {
    "key": _key,
    "from_key": _key,
    "to_key": _key,
    "prefix": _key,
    "from_time": _time,
    "to_time": _time,
    "as_of": _time,
    "reverse": _flag,
    "limit": lambda text: _number(text, 1, LARGEST_LIMIT),
    "cursor": Cursor.parse,
    "partition": lambda text: _number(text, 0, 2**31 - 1),
    "stale": _flag,
    "raw_keys": _flag,
    "raw_values": _flag,
}


class Source(Struct, kw_only=True):
    """The copy of a partition that answered."""

    partition: int
    offset: int | None  # it reflects its changelog up to, but not including, this offset
    stale: bool = False  # it is a standby, and may be behind
    pod: str = ""


class Part(Struct):
    """One partition's rows, in the order asked for. Each is its place in that order, and its JSON."""

    source: Source
    rows: list[tuple[bytes, bytes]]
    more: bool = False


class Locate(Struct, tag=True):
    """Asks any worker where a query's answer lies. Answered with a `Location`."""

    query: Query


class Location(Struct, kw_only=True):
    subtopology: int | None  # None for a global store, of which every worker has all
    partitions: int
    single: bool  # the answer is at most one row
    home: int | None = None  # the partition that the key hashes to
    only_home: bool = False  # the app itself partitioned the store's input, so the key can be nowhere else
    part: Part | None = None  # the home partition's answer, if the worker that was asked could give it


class Read(Struct, tag=True):
    """Asks for one partition's answer. Answered with a `Part`, or refused as unavailable."""

    query: Query
    partition: int
    application_id: str  # a pod's address may have passed to another app
    task: str  # only a hint: two versions of a topology may number their tasks differently
    allow_stale: bool = False


class Page(Struct):
    rows: list[msgspec.Raw]
    next: str | None
    sources: list[Source]


def merge(parts: Iterable[Part], query: Query) -> Page:
    """The first page of the partitions' rows, in one order."""
    parts = sorted(parts, key=lambda part: part.source.partition)
    rows = [
        (Cursor(position, part.source.partition), row, part.more and index == len(part.rows) - 1)
        for part in parts
        for index, (position, row) in enumerate(part.rows)
    ]
    rows.sort(key=lambda row: row[0], reverse=query.reverse)
    page: list[msgspec.Raw] = []
    size = 0
    for taken, (cursor, row, cut_short) in enumerate(rows, 1):
        if row != PASSED_OVER:
            page.append(msgspec.Raw(row))
            size += len(row)
        # Past the last row of a partition that has more, its unread rows may come before anyone else's.
        if cut_short or (taken < len(rows) and (len(page) == query.limit or size >= PAGE_BYTES)):
            return Page(page, str(cursor), [part.source for part in parts])
    return Page(page, None, [part.source for part in parts])
