"""Alerts, once an hour for each user, on more than 100 clicks in that hour."""

from dataclasses import dataclass
from datetime import timedelta

from tailrace import StreamsBuilder, TimeWindows


@dataclass
class Click:
    url: str


builder = StreamsBuilder()

(
    builder.stream("clicks", value=Click)
    .group_by_key()
    .windowed_by(TimeWindows(timedelta(hours=1), grace=timedelta(minutes=2)))
    .count(name="clicks-per-hour")
    .to_stream()
    .filter(lambda _window, clicks: clicks > 100)
    .deduplicate(within=timedelta(hours=2), name="alerted")  # the key is still the user and the hour
    .map(lambda window, clicks: (window.key, {"from": window.start, "clicks": clicks}))
    .to("alerts")
)
