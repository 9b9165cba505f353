"""A bad version dead-letters 500 records. After the fix, a replay that is killed and run again puts them right."""

import json
from collections import Counter
from contextlib import contextmanager

from tailrace.dev.ports import free_port
from tests.harness.commands import in_background, tailrace
from tests.harness.waiting import wait_for_value, wait_until

APP = """
from datetime import timedelta
from pathlib import Path

from tailrace import StreamsBuilder, TimeWindows, UnavailableError, serdes

IS_BAD, SOURCE, NAME = {settings!r}


def checked(cents):
    if IS_BAD and cents % 10 < 2:
        raise ValueError("refused")
    if cents == 500 and Path("outage").exists():
        raise UnavailableError("the bank is down")
    return cents


def booked(cents):
    if IS_BAD and cents % 10 < 5:
        raise KeyError("no account")
    return cents


builder = StreamsBuilder(on_error="dead_letter")
payments = builder.stream(SOURCE, value=int).map_values(checked, name="check")
payments.to(f"{{NAME}}-checked")
by_shop = payments.select_key(lambda _key, cents: f"shop{{cents % 7}}", key=str).repartition(name="shops")
by_shop = by_shop.map_values(booked, name="book")
by_shop.to(f"{{NAME}}-booked")
shops = by_shop.group_by_key()
shops.reduce(lambda a, b: a + b, name="totals").to_stream().to(f"{{NAME}}-totals", value=serdes.Long)
minutes = shops.windowed_by(TimeWindows(timedelta(minutes=1), grace=timedelta(minutes=10))).count(name="minutes")
by_minute = minutes.to_stream().select_key(lambda at, _: f"{{at.key}} {{at.start}}", key=str)
by_minute.to(f"{{NAME}}-minutes", value=serdes.Long)
"""
START = 1_700_000_040_000
PAYMENTS = [(f"customer{n % 23}", str(n), START + 1000 * n, [("trace", b"%d" % n)]) for n in range(1000)]


class Shop:
    """One application, with outputs of its own."""

    def __init__(self, kafka, folder, source):
        self.kafka, self.folder, self.source, self.name = kafka, folder, source, kafka.unique("shop")
        for output in ("checked", "booked", "totals", "minutes"):
            kafka.create_topic(f"{self.name}-{output}", partitions=2)
        spec = {
            "topology": "pay",
            "applicationId": self.name,
            "image": "pay:1",
            "kafka": {"bootstrapServers": "127.0.0.1:1"},
        }
        manifest = {"apiVersion": "tailrace.dev/v1", "kind": "StreamApp", "metadata": {"name": "pay"}, "spec": spec}
        folder.mkdir()
        (folder / "streamapp.yaml").write_text(json.dumps(manifest))

    @contextmanager
    def running(self, *, is_bad):
        (self.folder / "pay.py").write_text(APP.format(settings=(is_bad, self.source, self.name)))
        listen = f"127.0.0.1:{free_port()}"
        with self.started("run", "streamapp.yaml", "--state-dir", "state", "--workers", 1, "--listen", listen):
            yield

    def started(self, *arguments):
        return in_background(*arguments, "-b", self.kafka.bootstrap, cwd=self.folder, log=self.folder / arguments[0])

    def dlq(self, *arguments, status=0):
        done = tailrace("dlq", *arguments, "--json", "-b", self.kafka.bootstrap, cwd=self.folder, status=status)
        return json.loads(done.stdout)

    def records(self, output):
        messages = self.kafka.read(f"{self.name}-{output}")
        return Counter((each.key(), each.value(), each.timestamp()[1], *(each.headers() or ())) for each in messages)

    def counts(self, output):
        return Counter(self.kafka.counts(f"{self.name}-{output}"))


def test_a_replay_that_is_killed_and_run_again_gives_what_a_good_version_would_have(kafka, tmp_path):
    source = kafka.create_topic(partitions=3)
    kafka.produce(source, PAYMENTS)
    good, shop = Shop(kafka, tmp_path / "good", source), Shop(kafka, tmp_path / "shop", source)
    with good.running(is_bad=False), shop.running(is_bad=True):
        wait_for_value(lambda: good.counts("minutes").total(), 1000, timeout=120)
        wait_for_value(lambda: shop.records("dead-letters").total(), 500, timeout=120)
        wait_for_value(lambda: shop.counts("minutes").total(), 500)

    with shop.running(is_bad=False):
        groups = shop.dlq("list")["groups"]
        assert [(each["step"], each["exception"], each["states"]) for each in groups] == [
            ("book", "KeyError", {"waiting": 300}),
            ("check", "ValueError", {"waiting": 200}),
        ]
        foreseen = shop.dlq("replay", "--dry-run", status=3)
        assert (shop.records("booked").total(), shop.records("dead-letters").total()) == (500, 500)

        (shop.folder / "outage").touch()  # which holds one task half way through its letters
        with shop.started("dlq", "replay", "--yes") as command:
            wait_until(lambda: shop.records("booked").total() > 500 and "bank" in (shop.folder / "run").read_text())
            assert command.poll() is None
            command.kill()
        assert 800 < shop.records("checked").total() < 1000
        (shop.folder / "outage").unlink()
        outcome = shop.dlq("replay", "--yes", status=3)

        late = outcome["letters"]
        assert outcome["states"] == {"replayed": 500 - len(late), "late": len(late)}
        assert 100 < len(late) < 200 and {each["topic"] for each in late} == {source, f"{shop.name}-shops-repartition"}
        assert foreseen["letters"] == late
        assert shop.dlq("replay", "--yes")["count"] == 0

    for output in ("checked", "booked"):
        assert shop.records(output) == good.records(output)
    assert shop.counts("totals") == good.counts("totals")
    missed = Counter(f"shop{each['value'] % 7} {each['timestamp'] // 60_000 * 60_000}" for each in late)
    assert shop.counts("minutes") + missed == good.counts("minutes")
    assert len(kafka.read(source)) == 1000
