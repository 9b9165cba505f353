"""Views.java, in Python, with the same names."""

import os
from datetime import timedelta

from tailrace import StreamsBuilder, TimeWindows, serdes

ID = os.environ["VIEWS_ID"]

builder = StreamsBuilder()
(
    builder.stream(f"{ID}.views", value=str)
    .select_key(lambda _visitor, page: page)
    .repartition(name="by-page")
    .merge(builder.stream(f"{ID}.previews", value=str))
    .group_by_key()
    .windowed_by(TimeWindows(timedelta(seconds=10), grace=timedelta(seconds=20)))
    .count(name="per-window")
    .to_stream()
    .select_key(lambda window, _count: f"{window.key}@{window.start}")
    .to(f"{ID}.per-window", value=serdes.Long)
)
