"""Counts words by the minute, and gives each minute's counts once, when it is over."""

from datetime import timedelta

from tailrace import StreamsBuilder, TimeWindows

builder = StreamsBuilder()

(
    builder.stream("text-input", value=str, idle=timedelta(seconds=30))
    .drop_nulls()
    .flat_map_values(lambda line: line.lower().split())
    .group_by(lambda _key, word: word)
    .windowed_by(TimeWindows(timedelta(minutes=1), grace=timedelta(seconds=10)))
    .count(name="words-per-minute", emit="close")
    .to_stream()
    .map(lambda window, count: (window.key, {"minute": window.start, "count": count}))
    .to("words-per-minute")
)
