"""What is put in a real store comes back equal through a view, by the server's own parsing, reading and paging."""

import asyncio
import math
import uuid
import zlib
from dataclasses import dataclass
from datetime import UTC, datetime, timedelta
from decimal import Decimal
from pathlib import Path
from unittest.mock import ANY
from zoneinfo import ZoneInfo

import msgspec
import pytest
from google.protobuf.type_pb2 import EnumValue
from pydantic import BaseModel, Field

from tailrace import Processor, SerdeError, TimeWindows, Topology, Windowed, serdes, stores
from tailrace.config import Config
from tailrace.engine.blueprints import blueprint_for
from tailrace.queries import AsyncStoreView, QueryError, Row, StoreView
from tailrace.queries.forms import form_of
from tailrace.server.protocol.queries import Query, Source, merge
from tailrace.server.worker.queries import rows
from tailrace.state import LoggedStore, MemoryBudget
from tailrace.state.task_disk import TaskDisk

MINUTE = timedelta(minutes=1)


@dataclass(frozen=True)
class Place:
    shop: str
    till: int


@dataclass
class Receipt:
    signature: bytes
    total: Decimal


class Order(BaseModel):
    placed: datetime = Field(alias="placedAt")
    total: Decimal


class Zipped:
    def serialize(self, text):
        return zlib.compress(text.encode())

    def deserialize(self, data):
        return zlib.decompress(data).decode()


class Idle(Processor):
    def process(self, record):
        """The tests write to the store themselves."""


class Served:
    """One store, and the pages that have been asked of it."""

    def __init__(self, spec):
        topology = Topology().add_source("in", "in").add_processor("keep", Idle, parents=["in"], stores=[spec])
        config = Config.parse({"application.id": "app", "bootstrap.servers": "unused:1"})
        schema = blueprint_for(topology, config).stores["s"]
        self.store, self.asked = LoggedStore(schema, TaskDisk(Path("unused"), MemoryBudget())), []

    def put(self, *writes):
        for write in writes:
            self.store.view().put(*write)
        self.store.commit()
        return self

    def fetch(self, store, parameters, _attempts):
        self.asked.append(query := Query.parse(store, parameters.items()))
        part = rows.read_part(self.store, query, Source(partition=0, offset=0, stale=query.stale), 1)
        return msgspec.json.encode(merge([part], query))

    def view(self, key=None, value=None):
        return StoreView("s", form_of(key, "s", is_key=True), form_of(value, "s", is_key=False), self.fetch, 1)


def table(**types):
    return Served(stores.key_value("s", store="memory", **types))


@pytest.mark.parametrize(
    ("kind", "item"),
    [
        (str, ""),
        (str, 'a/../b?c="é"&d=%20+\n'),
        (bytes, b"\xff\x00"),
        (bytes, b'{"base64":"/w=="}'),
        (int, 0),
        (int, 2**63 + 1),
        (float, 0.1),
        (bool, False),
        (uuid.UUID, uuid.UUID(int=7)),
        (tuple[str, int], ("a", 1)),
        (tuple[bytes, int], (b"abcd", 1)),
        (Place, Place("oslo", 3)),
        (serdes.Long, -5),
        (serdes.UUID, uuid.UUID(int=7)),
        (serdes.windowed(str, TimeWindows(MINUTE)), Windowed("a", 0, 60_000)),
        (Zipped(), "text"),
    ],
)
def test_a_key_or_value_is_read_with_what_the_topology_states(kind, item):
    view = table(key=kind, value=kind).put((item, item)).view(kind, kind)
    assert [view.row(item)] == list(view.scan()) == [Row(item, item, ANY, 0, stale=False)]
    assert type(view.get(item)) is type(item)


@pytest.mark.parametrize(
    ("stored", "stated", "item"),
    [
        (None, None, {"a": [1, None, 2.5]}),
        (Receipt, Receipt, Receipt(b"abcd", Decimal("1.10"))),
        (Order, Order, Order(placedAt=datetime(2026, 1, 1, tzinfo=ZoneInfo("Europe/Oslo")), total=Decimal("1.10"))),
        (serdes.Long, int, 7),
        (serdes.Double, float, math.inf),
        (Zipped(), str, "text"),
    ],
)
def test_a_value_is_read_as_a_type_whatever_its_format(stored, stated, item):
    assert table(value=stored).put(("k", item)).view(value=stated).get("k") == item


@pytest.mark.slow
def test_a_registrys_serde_needs_no_registry():
    form = form_of(serdes.protobuf(EnumValue), "s", is_key=False)
    assert form.read(form.write(EnumValue(name="a", number=3)).encode()) == EnumValue(name="a", number=3)


def test_pages_are_fetched_as_they_are_needed_and_an_empty_one_is_not_the_end(monkeypatch):
    monkeypatch.setattr(rows, "MOST_EXAMINED", 2)
    served = table(key=int).put(*((number, number) for number in range(30)))
    view = served.view(int, int)
    assert sorted(row.key for row in view.scan(from_key=8, to_key=11)) == [8, 9, 10, 11]
    assert [row.key for row in view.scan(prefix="2", reverse=True, limit=3, page_size=2)] == [29, 28, 27]

    served.asked.clear()
    assert (next(view.scan(page_size=1)).key, list(view.scan(limit=0)), len(served.asked)) == (0, [], 1)
    assert (view.get(30), view.row(1, stale=True).stale) == (None, True)


def test_windows_are_chosen_by_key_and_time_in_both_views():
    served = Served(stores.window("s", MINUTE, retention=10 * MINUTE, store="memory"))
    view = served.put(("a", 1, 0), ("a", 2, 60_000), ("a", 3, 120_000), ("b", 4, 60_000)).view()
    second = datetime(1970, 1, 1, 0, 1, tzinfo=UTC)

    async def fetch(*request):
        return served.fetch(*request)

    async def read():
        waiting = AsyncStoreView("s", form_of(str, "s", is_key=True), form_of(int, "s", is_key=False), fetch, 1)
        return [row async for row in waiting.windows("a", from_time=second, page_size=1)]

    found = list(view.windows("a", from_time=second))
    assert [(row.value, row.start, row.end) for row in found] == [(2, 60_000, 120_000), (3, 120_000, 180_000)]
    assert asyncio.run(read()) == found
    assert [row.key for row in view.windows(from_time=60_000, to_time=second)] == ["a", "b"]
    with pytest.raises(QueryError, match=r"has windows or sessions: use windows\(\)"):
        view.get("a")
    with pytest.raises(ValueError, match="time zone"):
        view.windows(from_time=second.replace(tzinfo=None))


@pytest.mark.parametrize(
    ("read", "error", "message"),
    [
        (lambda s: s.view().get(None), SerdeError, "no key None"),
        (lambda s: s.view().get(5), SerdeError, "does not fit the key= of store s: expected text, got int"),
        (lambda s: s.view(value=Place).get("k"), SerdeError, "store s does not fit value=: .*till"),
        (lambda s: s.view(value=serdes.Long).get("k"), SerdeError, "a Long is 8 bytes"),
        (lambda s: s.view().get("damaged"), SerdeError, "The app cannot read a row of store s"),
        (lambda s: list(s.view().windows()), QueryError, "has no windows"),
        (lambda s: list(s.view().scan(limit=-1)), QueryError, "limit must be"),
        (lambda s: list(s.view().scan(prefx="k")), QueryError, "Did you mean prefix"),
        (lambda s: list(s.view().scan(from_key="z", to_key="a")), QueryError, "from_key is after to_key"),
    ],
)
def test_a_mistake_is_named(read, error, message):
    served = table()
    served.store.put(b"damaged", b"{", 0)
    served.put(("k", {"shop": "oslo"}))
    with pytest.raises(error, match=message):
        read(served)
