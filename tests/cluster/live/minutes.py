"""Views of each page by the minute: an app with an ordered repartition, and a step that goes by time."""

import os
from datetime import timedelta

from tailrace import StreamsBuilder, TimeWindows, serdes


def page_of(_key, line):
    if line == "!poison":
        raise ValueError(line)
    return line


builder = StreamsBuilder()

(
    builder.stream(os.environ["INPUT"], value=str)
    .group_by(page_of)
    .windowed_by(TimeWindows(timedelta(minutes=1)))
    .count(name="views")
    .to_stream()
    .select_key(lambda window, _count: f"{window.key}@{window.start}")
    .to(os.environ["OUTPUT"], value=serdes.Long)
)
