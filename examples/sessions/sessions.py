"""Turns clicks into visits, each of which ends after 30 quiet minutes, and gives one row for each visit."""

from dataclasses import dataclass
from datetime import timedelta

from tailrace import SessionWindows, StreamsBuilder, Windowed


@dataclass
class Click:
    kind: str  # "search", or "result" for a click on one


@dataclass
class Visit:
    searches: int = 0
    results: int = 0


def add(_visitor: str, click: Click, visit: Visit) -> Visit:
    return Visit(visit.searches + (click.kind == "search"), visit.results + (click.kind == "result"))


def merge(_visitor: str, one: Visit, other: Visit) -> Visit:
    return Visit(one.searches + other.searches, one.results + other.results)


def summary(window: Windowed[str], visit: Visit) -> tuple[str, dict[str, float | None]]:
    rate = visit.results / visit.searches if visit.searches else None
    return window.key, {"minutes": (window.end - window.start) / 60_000, "click_through": rate}


# A late click may still bridge two visits, and a bot's endless visit is cut every four hours.
visits = SessionWindows(timedelta(minutes=30), grace=timedelta(minutes=30), max_length=timedelta(hours=4))

builder = StreamsBuilder()

(
    builder.stream("clicks", value=Click, idle=timedelta(minutes=1))  # so that the night's last visit ends too
    .drop_nulls()
    .group_by_key()
    .windowed_by(visits)
    .aggregate(Visit, add, merger=merge, name="visits", emit="close")
    .to_stream()
    .map(summary)
    .to("visits")
)
