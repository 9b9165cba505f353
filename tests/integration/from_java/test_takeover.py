"""A real Kafka Streams app is stopped in mid-stream, and the Python one carries on from its offsets and its state."""

import time
from collections import Counter
from pathlib import Path

from benchmarks.java import java_command
from tailrace.dev.broker import QUICK_START
from tailrace.dev.child import Child
from tests.harness.waiting import wait_for_value, wait_until
from tests.harness.workers import app  # noqa: F401

HERE = Path(__file__).parent
PARTITIONS = 2
CUSTOMERS = ["ann", "bob", "cy", "dee", "zoë"]
INPUTS = ["customers", "orders", "payments"]
OUTPUTS = ["per-product", "baskets", "per-minute", "visits", "shipments", "paid"]
START = (int(time.time()) // 60 - 10) * 60_000

# What every customer does, and at which second. Windows, sessions and joins all straddle the change of engine.
UNDER_JAVA = {
    "orders": [("tea", 1), ("jam", 20), ("tea", 27), ("bun", 34), ("nut", 44)],
    "payments": [("card", 2), ("voucher", 38)],
}
UNDER_PYTHON = {
    "orders": [("pie", 43), ("jam", 70), ("egg", 200)],
    "payments": [("cash", 38), ("coin", 71)],
}


def test_python_carries_on_where_java_stopped(kafka, app, tmp_path):  # noqa: F811
    shop = kafka.unique("shop")
    for name in [*INPUTS, *OUTPUTS]:
        kafka.create_topic(f"{shop}.{name}", PARTITIONS)

    def send(history):
        for name, events in history.items():
            records = [(who, what, START + second * 1000) for what, second in events for who in CUSTOMERS]
            kafka.produce(f"{shop}.{name}", records)

    def table(name):
        return (
            kafka.latest(f"{shop}.{name}", value=bytes.decode) if name == "baskets" else kafka.counts(f"{shop}.{name}")
        )

    def stream(name):
        return Counter((each.key().decode(), each.value().decode()) for each in kafka.read(f"{shop}.{name}"))

    def each_customer(results):
        return Counter((who, result.format(name=who.title())) for who in CUSTOMERS for result in results)

    kafka.produce(f"{shop}.customers", [(who, who.title(), START) for who in CUSTOMERS])
    send(UNDER_JAVA)
    options = [*QUICK_START, f"-Djava.io.tmpdir={tmp_path}"]
    command = java_command(HERE / "Shop.java", shop, kafka.bootstrap, str(tmp_path / "java"), jvm_options=options)
    java = Child(command, tmp_path / "java.log")
    try:
        wait_for_value(lambda: table("per-product"), {"tea": 10, "jam": 5, "bun": 5, "nut": 5}, timeout=120)
        wait_until(lambda: all(stream("paid")[who, "bun voucher"] for who in CUSTOMERS), "Java's last joins")
        java_topics = {topic for topic in kafka.topics() if topic.startswith(shop)}

        # Started too early, the Python app must say why it waits, and take nothing.
        pod = app("shop", {"application.id": shop}, search_path=[HERE], SHOP_ID=shop).start()
        pod.wait_for(lambda status: any("Kafka Streams" in problem.message for problem in status.problems))
        assert not pod.status().active_tasks
        pod.freeze()  # so that it finds the rest of the input complete, and takes it in time order
    finally:
        java.stop()
        print(*java.last_lines(), sep="\n")

    send(UNDER_PYTHON)
    pod.thaw()

    wait_for_value(lambda: table("per-product"), {"tea": 10, "jam": 10, "bun": 5, "nut": 5, "pie": 5, "egg": 5})
    assert table("baskets") == dict.fromkeys(CUSTOMERS, "tea jam tea bun nut pie jam egg")
    minutes = {0: 6, 60: 1, 180: 1}
    assert table("per-minute") == {f"{who}@{START + s * 1000}": n for who in CUSTOMERS for s, n in minutes.items()}
    visits = {(1, 1): 1, (20, 44): 5, (70, 70): 1, (200, 200): 1}
    assert table("visits") == {
        f"{who}@{START + first * 1000}-{START + last * 1000}": n
        for who in CUSTOMERS
        for (first, last), n in visits.items()
    }
    products = [product for product, _ in UNDER_JAVA["orders"] + UNDER_PYTHON["orders"]]
    assert stream("shipments") == each_customer([f"{product} for {{name}}" for product in products])
    earlier = ["tea card", "jam unpaid", "tea unpaid", "bun voucher"]
    from_javas_stores = ["bun cash", "pie voucher", "nut unpaid"]
    assert stream("paid") == each_customer([*earlier, *from_javas_stores, "pie cash", "jam coin"])
    new_topics = {topic for topic in kafka.topics() if topic.startswith(shop)} - java_topics
    assert new_topics == {f"{shop}-plan", f"{shop}-reports"}
