"""Scores orders by a model, many at a call, with features from a table. A row that the model refuses is set aside."""

import math
from dataclasses import dataclass
from datetime import timedelta
from functools import cache

from tailrace import StreamsBuilder


@dataclass
class Features:
    amount: float
    past_orders: int


@cache
def weights() -> tuple[float, float]:
    """Stands for a model that is slow to load, and so is loaded once for each process."""
    return 1.0, -1.0


def score(rows: list[Features]) -> list[float]:
    """One call for the whole batch, as NumPy or a GPU would want. For a model server, see `map_async`."""
    by_amount, by_history = weights()
    return [1 / (1 + math.exp(-by_amount * math.log10(row.amount) - by_history * row.past_orders)) for row in rows]


builder = StreamsBuilder(on_error="dead_letter")
history = builder.table("order-counts", value=int, name="history", preload=True)

(
    builder.stream("order-amounts", value=float)
    .left_join(history, lambda amount, past_orders: Features(amount, past_orders or 0))
    .map_batch(score, size=256, wait=timedelta(milliseconds=50), name="score")
    .map_values(lambda risk: round(risk, 3))
    .to("order-risk")
)
