"""A backlog on four partitions, given new keys, has the results that it would have had live."""

import json
import time
from collections import Counter
from pathlib import Path

import pytest

from tailrace.times import DAY_MS
from tests.harness.waiting import wait_until
from tests.integration.worker.regrouping import FATAL, rolled

RECORDS = 12_000
PARTITIONS = 4
HOUR_MS = 3_600_000


class Backlog:
    """A day of each input, in perfect order, and what each output must be."""

    def __init__(self, kafka):
        self.prefix, start = kafka.unique("backlog"), (int(time.time() * 1000) // DAY_MS - 2) * DAY_MS
        times = [start + 1 + number * (DAY_MS // RECORDS) for number in range(RECORDS)]
        views = [(f"user{n}", {"page": f"page{n % 20}"}, at) for n, at in enumerate(times)]
        orders = [(f"user{n}", {"id": n, "product": f"product{n % 20}"}, at) for n, at in enumerate(times)]
        transfers = [
            (f"user{n}", {"id": n, "account": f"account{n % 20}", "amount": n, FATAL: n == RECORDS // 2}, at)
            for n, at in enumerate(times)
        ]
        inputs = {
            "views": views,
            "orders": orders,
            "payments": [(str(n), {}, at + 5000) for n, at in enumerate(times)],
            "purchases": orders,
            "prices": [(f"product{n}", hour, start + hour * HOUR_MS) for hour in range(24) for n in range(20)],
            "transfers": transfers,
        }
        figures, latest = {}, Counter()
        for _, each, _ in transfers:
            figures[str(each["id"])] = latest[each["account"]] = rolled(latest[each["account"]], each["amount"])
        self.expected = {
            "counts": Counter(f"{view['page']}@{at - at % 60_000}" for _, view, at in views),
            "paid": dict.fromkeys(map(str, range(RECORDS)), True),
            "priced": {str(order["id"]): (at - start) // HOUR_MS for _, order, at in orders},
            "figures": figures,
        }
        self.inputs = [f"{self.prefix}-{name}" for name in inputs]
        for name in (*inputs, *self.expected):
            kafka.create_topic(f"{self.prefix}-{name}", PARTITIONS)
        for name, records in inputs.items():
            kafka.produce(f"{self.prefix}-{name}", ((key, json.dumps(value), at) for key, value, at in records))


def has_consumed_everything(kafka, application, inputs):
    """The inputs first, since a repartition topic has all its records only then."""
    repartitions = [name for name in kafka.topics() if name.startswith(application) and name.endswith("-repartition")]
    committed = kafka.committed(application)
    return len(repartitions) == 4 and all(
        committed.get((topic, number)) == end
        for topic in (*inputs, *repartitions)
        for number, end in kafka.end_offsets(topic).items()
    )


@pytest.mark.parametrize(("workers", "killed"), [(1, False), (2, False), (2, True)])
def test_windows_joins_and_processors_behind_a_repartition(kafka, app, tmp_path, workers, killed):
    backlog, crash_file = Backlog(kafka), tmp_path / "crash"
    if killed:
        crash_file.touch()
    properties = {"num.stream.threads": workers, "session.timeout.ms": 3000}
    job = app(
        "regrouping", properties, search_path=[Path(__file__).parent], PREFIX=backlog.prefix, CRASH_FILE=crash_file
    )
    job.start()
    wait_until(lambda: has_consumed_everything(kafka, job.id, backlog.inputs), "the backlog", timeout=180, interval=0.5)

    assert not crash_file.exists()
    wrong = {}
    for name, expected in backlog.expected.items():
        messages = kafka.read(f"{backlog.prefix}-{name}")
        results = {each.key().decode(): each.value() and json.loads(each.value()) for each in messages}
        repeats = 0 if name == "counts" else len(messages) - len(results)
        wrong[name] = sum(results.get(key) != expected.get(key) for key in {*results, *expected}) + repeats
    assert wrong == dict.fromkeys(backlog.expected, 0)
