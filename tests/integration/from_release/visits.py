"""Each value is its record's time. The filter drops a wrong one, though not before the release has believed it."""

import os
from datetime import timedelta

from tailrace import StreamsBuilder, serdes

ID = os.environ["SHOP_ID"]
IN_2099 = 4_070_908_800_000

builder = StreamsBuilder()
visits = builder.stream(f"{ID}.orders", timestamp=lambda record: record.value).filter(lambda _key, at: at < IN_2099)
visits.group_by_key().count(ttl=timedelta(days=30), name="totals").to_stream().to(f"{ID}.totals", value=serdes.Long)
visits.deduplicate(within=timedelta(hours=1), name="seen").to(f"{ID}.paid")
