"""Passes each webhook event once, however often it is retried within seven days."""

from datetime import timedelta

from tailrace import StreamsBuilder

builder = StreamsBuilder()

(
    builder.stream("webhooks")
    .drop_nulls()
    .deduplicate(within=timedelta(days=7), by=lambda _sender, event: event["id"], name="seen-events")
    .to("events")
)
