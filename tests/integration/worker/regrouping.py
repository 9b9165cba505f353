"""Four pipelines that change their keys and then depend on time or order. `PREFIX` starts their topics' names."""

import os
import signal
from contextlib import suppress
from datetime import timedelta
from pathlib import Path

from tailrace import JoinWindows, Processor, StreamsBuilder, TimeWindows, stores

MINUTE = timedelta(minutes=1)
PREFIX = os.environ.get("PREFIX", "")
FATAL = "fatal"


def rolled(figure, amount):
    return (figure * 31 + amount) % 1_000_003


class Rolling(Processor):
    def process(self, record):
        figures = self.context.store("figures")
        figures.put(record.key, figure := rolled(figures.get(record.key) or 0, record.value["amount"]))
        self.context.forward(record.replace(key=str(record.value["id"]), value=figure))


def die_once(_key, transfer):
    if transfer.get(FATAL):
        with suppress(FileNotFoundError):
            Path(os.environ["CRASH_FILE"]).unlink()
            os.kill(os.getpid(), signal.SIGKILL)


builder = StreamsBuilder()


def stream(topic):
    return builder.stream(f"{PREFIX}-{topic}", key=str, value=dict)


views = stream("views").group_by(lambda _key, view: view["page"], key=str)
counts = views.windowed_by(TimeWindows(MINUTE, grace=MINUTE)).count(name="views").to_stream()
counts.map(lambda window, count: (f"{window.key}@{window.start}", count), key=str, value=int).to(f"{PREFIX}-counts")


paid = (
    stream("orders")
    .select_key(lambda _key, order: str(order["id"]), key=str)
    .left_join(
        stream("payments"), lambda _order, payment: payment is not None, JoinWindows(MINUTE), name="paid", value=bool
    )
)
paid.to(f"{PREFIX}-paid")

prices = builder.table(f"{PREFIX}-prices", key=str, value=int, versioned=timedelta(hours=2), name="prices")
by_product = stream("purchases").select_key(lambda _key, order: order["product"], key=str)
priced = by_product.left_join(prices, lambda order, price: (str(order["id"]), price), name="priced")
priced.map(lambda _key, pair: pair, key=str, value=int).to(f"{PREFIX}-priced")

by_account = stream("transfers").select_key(lambda _key, each: each["account"], key=str).repartition(name="accounts")
figures = stores.key_value("figures", key=str, value=int)
by_account.peek(die_once).process(Rolling, stores=[figures], key=str, value=int).to(f"{PREFIX}-figures")
