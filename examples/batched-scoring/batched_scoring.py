"""Scores orders by a model, many at a call, with features from a table. A row that the model refuses is set aside."""

import math
from collections.abc import Callable
from dataclasses import dataclass
from datetime import timedelta
from functools import cache

from tailrace import StreamsBuilder


@dataclass
class Features:
    amount: float
    past_orders: int


@cache
def model() -> Callable[[list[Features]], list[float]]:
    """Loaded once for each process. Put NumPy, a GPU or a model server here; for a server, see `map_async`."""
    return lambda rows: [1 / (1 + math.exp(row.past_orders - math.log10(row.amount))) for row in rows]


builder = StreamsBuilder(on_error="dead_letter")
history = builder.table("order-counts", value=int, name="history", preload=True)

(
    builder.stream("order-amounts", value=float)
    .left_join(history, lambda amount, past_orders: Features(amount, past_orders or 0))
    .map_batch(lambda rows: model()(rows), size=256, wait=timedelta(milliseconds=50), name="score")
    .map_values(lambda risk: round(risk, 3))
    .to("order-risk")
)
