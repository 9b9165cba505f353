"""Checked by mypy, never run. A `type: ignore` here says that the line must be an error."""

from dataclasses import dataclass
from datetime import timedelta
from typing import Any, assert_type

from tailrace import GlobalKTable, JoinWindows, KStream, KTable, StreamsBuilder, TimeWindows, Windowed, serdes
from tailrace.client import AsyncQueryClient, QueryClient, Row, WindowRow


@dataclass
class Click:
    page: int


builder = StreamsBuilder()
minute = timedelta(minutes=1)

assert_type(builder.stream("plain"), KStream[str, Any])
assert_type(builder.stream("numbers", key=serdes.Long, value=bytes), KStream[int, bytes])
clicks = assert_type(builder.stream("clicks", value=Click), KStream[str, Click])
titles = assert_type(builder.table("titles", key=serdes.Long, value=str), KTable[int, str])
owners = assert_type(builder.global_table("owners", key=serdes.Long, value=str), GlobalKTable[int, str])

by_page = assert_type(clicks.map(lambda user, click: (click.page, user)), KStream[int, str])
assert_type(by_page.flat_map_values(lambda user: user.encode()), KStream[int, int])
assert_type(clicks.map_values(lambda click: click.page or None).drop_nulls(), KStream[str, int])
assert_type(by_page.group_by_key().count(), KTable[int, int])
assert_type(by_page.group_by_key().windowed_by(TimeWindows(minute)).count().to_stream(), KStream[Windowed[int], int])
assert_type(clicks.group_by(lambda _user, click: click.page).reduce(lambda first, _click: first), KTable[int, Click])
assert_type(clicks.group_by_key().aggregate(float, lambda _user, click, total: total + click.page), KTable[str, float])
assert_type(by_page.left_join(titles, lambda user, title: (user, title)), KStream[int, tuple[str, str | None]])
assert_type(clicks.join(owners, lambda _click, owner: owner, on=lambda _user, c: c.page), KStream[str, str])
assert_type(clicks.join(clicks, lambda a, b: a.page - b.page, window=JoinWindows(minute)), KStream[str, int])
assert_type(titles.map_values(len), KTable[int, int])
homes = assert_type(clicks.to_table().filter(lambda _user, click: click.page).suppress(minute), KTable[str, Click])
assert_type(
    homes.left_join(titles, lambda _c, title: [title], on=lambda _user, c: c.page), KTable[str, list[str | None]]
)
assert_type(titles.outer_join(titles, lambda a, b: (a, b)), KTable[int, tuple[str | None, str | None]])
assert_type(homes.group_by(lambda user, click: (click.page, user)).reduce(max, subtractor=min), KTable[int, str])

clicks.map_values(lambda click: click.url)  # type: ignore[attr-defined]
by_page.filter(lambda page, _user: page.startswith("/"))  # type: ignore[attr-defined]
clicks.join(titles, lambda _click, title: title)  # type: ignore[arg-type]
clicks.merge(by_page)  # type: ignore[arg-type]
clicks.group_by_key().count(nmae="typo")  # type: ignore[call-arg]

pages = QueryClient("http://shop-queries:8080").store("pages", key=serdes.Long, value=Click)
assert_type(pages.get(1), Click | None)
assert_type(next(pages.scan(from_key=1)), Row[int, Click])
pages.scan(from_key="1")  # type: ignore[arg-type]


async def read_windows(client: AsyncQueryClient) -> None:
    assert_type(await anext(client.store("views", value=int).windows("home")), WindowRow[str, int])
