"""Views and unique visitors of each page over the last five minutes, every minute."""

from dataclasses import dataclass, field
from datetime import timedelta

from tailrace import StreamsBuilder, TimeWindows


@dataclass
class View:
    page: str
    visitor: str


@dataclass
class Audience:
    views: int = 0
    visitors: set[str] = field(default_factory=set)


def add(_page: str, view: View, audience: Audience) -> Audience:
    audience.views += 1
    audience.visitors.add(view.visitor)
    return audience


builder = StreamsBuilder()

(
    builder.stream("page-views", value=View)
    .drop_nulls()
    .group_by(lambda _key, view: view.page)
    .windowed_by(TimeWindows(timedelta(minutes=5), advance=timedelta(minutes=1)))
    .aggregate(Audience, add, name="audience")
    .to_stream()
    .map(lambda window, seen: (window.key, {"until": window.end, "views": seen.views, "visitors": len(seen.visitors)}))
    .to("page-audience")
)
