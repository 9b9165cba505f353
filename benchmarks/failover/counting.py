"""The application under test, as Counting.java is for Kafka Streams. Each result names the process that made it."""

import os

from tailrace import StreamsBuilder

RUN = os.environ["RUN"]

builder = StreamsBuilder()
(
    builder.stream(os.environ["INPUT"], value=bytes)
    .group_by_key()
    .count(name="counts")
    .to_stream()
    .map_values(lambda count: f"{RUN} {count}")
    .to(os.environ["OUTPUT"], value=str)
)
