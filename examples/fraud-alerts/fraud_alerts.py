"""Alerts on a card that is blocked, or that passes its limits within any ten minutes, then mutes it for an hour."""

from dataclasses import dataclass
from datetime import timedelta
from decimal import Decimal

from tailrace import SlidingWindows, StreamsBuilder


@dataclass
class Payment:
    card: str
    amount: Decimal


@dataclass
class Spending:
    count: int = 0
    total: Decimal = Decimal(0)


USUAL_LIMITS = Spending(count=5, total=Decimal(1000))


def add(_card: str, payment: Payment, spent: Spending) -> Spending:
    return Spending(spent.count + 1, spent.total + payment.amount)


def check(spent: Spending, limits: Spending | None) -> dict[str, object]:
    limits = limits or USUAL_LIMITS
    reason = "too many payments" if spent.count > limits.count else "too much" if spent.total > limits.total else None
    return {"count": spent.count, "total": spent.total, "reason": reason}


builder = StreamsBuilder()
limits = builder.table("card-limits", value=Spending, name="limits", preload=True)
blocklist = builder.global_table("blocked-cards", name="blocklist")

(
    builder.stream("payments", value=Payment)
    .drop_nulls()
    .group_by(lambda _id, payment: payment.card)
    .windowed_by(SlidingWindows(timedelta(minutes=10), grace=timedelta(minutes=1)))
    .aggregate(Spending, add, name="spending")  # ask `tailrace query` why a card was flagged
    .to_stream()
    .select_key(lambda window, _spent: window.key)
    .left_join(limits, check, name="limit-check")
    .left_join(
        blocklist,
        lambda alert, blocked: alert if blocked is None else alert | {"reason": "blocked"},
        on=lambda card, _alert: card,
    )
    .filter(lambda _card, alert: alert["reason"] is not None)
    .deduplicate(within=timedelta(hours=1), name="muted-cards")
    .to("fraud-alerts")
)
