"""Keeps the sum of the even numbers: the smallest stateful application."""

from tailrace import StreamsBuilder

builder = StreamsBuilder()

(
    builder.stream("numbers", value=int)
    .drop_nulls()
    .filter(lambda _key, number: number % 2 == 0)
    .group_by(lambda _key, _number: "sum")
    .reduce(lambda total, number: total + number, name="sum")
    .to_stream()
    .to("even-sum")
)
