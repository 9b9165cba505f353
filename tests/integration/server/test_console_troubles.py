"""The console never shows an old or unknown figure as live, nor "nothing" where there is something."""

import re
import shlex
from contextlib import contextmanager
from types import SimpleNamespace

import psutil
import pytest
from playwright.sync_api import expect

from tailrace.dev.broker import Broker
from tests.harness.browser import console
from tests.harness.kafka import TEST_BROKER_PROPERTIES, Kafka
from tests.harness.waiting import wait_until
from tests.harness.web import call
from tests.harness.workers import App

PAYMENTS = """
    import os, time
    from datetime import timedelta
    from tailrace import Processor, StreamsBuilder, Windowed, serdes, stores

    class Fill(Processor):
        def process(self, record):
            store = self.context.store
            for number in range(12_000):
                key, start = f"k{number:05}", 60_000 * (number == 11_990)
                store("windows").put(key, number, start)
                store("sessions").put(Windowed(key, start, start + 1), number)
            for number in range(-9, 10):
                store("longs").put(number, float(number))
            store("binary").put(b"\\xff\\x00", "1")
            for key in ("", "ann", "ann "):
                store("texts").put(key, "text")

    def call(_currency, amount):
        while amount == "hangs" and not os.path.exists(os.environ["RELEASE"]):
            time.sleep(0.05)
        if amount in ("poison", "bad"):
            raise {"poison": ValueError, "bad": KeyError}[amount]

    builder = StreamsBuilder(on_error=lambda failure: "dead_letter" if type(failure.error) is KeyError else "fail")
    builder.stream("fill").process(Fill, stores=[
        stores.window("windows", timedelta(minutes=1), retention=timedelta(hours=1)),
        stores.session("sessions", retention=timedelta(hours=1)),
        stores.key_value("longs", key=serdes.Long),
        stores.key_value("binary", key=bytes),
        stores.key_value("texts", value=str),
    ])
    payments = builder.stream("payments", value=str).peek(call, name="call")
    converted = payments.join(builder.global_table("rates", name="rates"), lambda amount, _: amount, name="convert")
    converted.to("out", name="every")
    converted.filter(lambda _, amount: amount == "large").to("out", name="large")
"""
UNKNOWN = re.compile("^unknown$")


@pytest.fixture(scope="module")
def payments(tmp_path_factory):
    """One pod, on a broker of its own that may be frozen."""
    directory = tmp_path_factory.mktemp("payments")
    with Broker(properties=TEST_BROKER_PROPERTIES) as broker:
        kafka = Kafka(broker.bootstrap)
        for topic in ("fill", "payments", "rates", "out"):
            kafka.create_topic(topic)
        kafka.produce("fill", [("once", "1")])
        kafka.produce("rates", [("usd", "1")])
        with App(broker.bootstrap, directory, PAYMENTS, RELEASE=directory / "release") as app:
            pod = app.start()
            pod.wait_for(lambda status: status.commits > 0 and status.lag == 0, timeout=120)
            yield SimpleNamespace(broker=broker, kafka=kafka, app=app, pod=pod, release=directory / "release")


@pytest.fixture
def page(browser, payments):
    with console(browser, payments.pod.address) as page:
        expect(tile(page, "Lag")).to_have_text("0")
        yield page


def tile(page, name):
    return page.locator(f"[data-tile={name}] .figure")


def node(page, name):
    return page.locator(f"[data-node={name}]")


def query(page, store, mode="all", **fields):
    page.locator("[name=store]").select_option(store)
    page.locator("[name=mode]").select_option(mode)
    for name, text in fields.items():
        page.locator(f"[name={name}]").fill(text)
    page.get_by_role("button", name="Query").click()
    return page.locator("#rows .data")


@contextmanager
def frozen(*processes):
    for process in processes:
        process.suspend()
    try:
        yield
    finally:
        for process in processes:
            process.resume()


def test_rows_are_found_however_rare_and_by_what_is_shown(page):
    for store in ("windows", "sessions"):
        expect(query(page, store, from_time=" 1970-01-01T00:01Z ", to_time=" ")).to_have_text(["k11990", "11990"])
    expect(query(page, "sessions", from_time="70000")).to_have_count(0)
    expect(page.locator("#rows")).to_have_text("Nothing matches")

    numbers = [*range(8), *range(-5, 0)]
    longs = query(page, "longs", "range", from_key="-5", to_key="7")
    expect(longs).to_have_text([text for number in numbers for text in (str(number), f"{number}.0")])

    expect(query(page, "binary")).to_have_count(2)
    shown = page.locator("#rows .data").first.inner_text()
    query(page, "binary", "key", key="other")
    expect(page.locator("#rows")).to_have_text("Nothing matches")
    expect(query(page, "binary", "key", key=shown)).to_have_text([shown, '"1"'])

    expect(query(page, "texts")).to_have_count(6)
    drawn = "marks => marks.map(mark => getComputedStyle(mark, '::before').content)"
    assert page.locator("#rows .unseen").evaluate_all(drawn) == ['"empty"', '"·"']
    assert page.locator("#rows .key").all_text_contents() == ["Key", "", "ann", "ann "]
    expect(query(page, "texts", "key", key="")).to_have_text(["", "text"])


def test_each_sink_and_a_global_table_has_its_rate_and_a_selection_stops_nothing(page, payments):
    page.locator("[data-tile=Input] .caption").select_text()
    rates = page.locator(".lane", has_text="Global stores").locator(".flow")
    expect(rates).to_have_text("0/s")

    def flowing():
        payments.kafka.produce("payments", [("usd", "small")])
        payments.kafka.produce("rates", [("gbp", "2")])
        figures = (tile(page, "Input"), node(page, "every").locator(".flow"), rates)
        return all(re.fullmatch(r"(?!0/)[\d.,]+/s", figure.inner_text()) for figure in figures)

    wait_until(flowing)
    expect(node(page, "large").locator(".flow")).to_have_text("0/s")
    assert page.evaluate("getSelection().toString()").lower() == "input"


def test_a_step_that_blocks_is_named_and_the_lag_goes_on(page, payments):
    payments.kafka.produce("payments", [("usd", "hangs"), *[("usd", "small")] * 1000])
    try:
        expect(page.locator("#verdict")).to_have_text("Held up")
        expect(page.locator("#problems")).to_contain_text(re.compile(r"topology.py:\d+ in step call"))
        expect(node(page, "call").locator(".mark")).to_have_text("held up")
        expect(tile(page, "Lag")).to_have_text("1,001")
        expect(tile(page, "Input")).to_have_text(UNKNOWN)

        page.locator("#problems strong").select_text()
        how_long = page.locator("#problems .note")
        expect(how_long).not_to_have_text(how_long.inner_text())
        assert page.evaluate("getSelection().toString()") == "Held up"
    finally:
        payments.release.touch()
    expect(page.locator("#verdict")).to_have_text(re.compile("Healthy|with warnings"))


@pytest.mark.parametrize(
    ("what", "verdict"), [("pod", "Disconnected"), ("worker", "Needs attention"), ("broker", "Waiting for Kafka")]
)
def test_nothing_passes_for_live_once_something_is_frozen(page, payments, what, verdict):
    pod = payments.pod.processes()
    with frozen(*{"pod": pod, "worker": pod[1:], "broker": [psutil.Process(payments.broker.nodes[0].pid)]}[what]):
        expect(page.locator("#verdict")).to_have_text(verdict)
        for name in ("Input", "Lag", "Busy"):
            expect(tile(page, name)).to_have_text(UNKNOWN)
        assert set(page.locator(".node .flow").all_inner_texts()) == {"unknown"}
        assert page.locator(".good").count() == 0
        assert "caught up" not in page.locator("main").inner_text()
        if what != "pod":
            status = payments.pod.status()
            assert (status.lag, status.input_rate) == (None, None)
    expect(tile(page, "Lag")).to_have_text("0")


def test_what_has_gone_wrong_is_named_and_all_of_it_fits_a_phone(page, payments):
    kafka, problems = payments.kafka, page.locator("#problems .bad")
    kafka.produce("rates", [("eur", "{not json")])
    wait_until(lambda: b"cannot read" in payments.pod.get("/stores/rates/keys?prefix=eur"))
    kafka.produce("payments", [("eur", "good")])
    expect(problems).to_contain_text("a record of the global topic rates")
    expect(problems).not_to_contain_text(re.compile("payments|skip"))
    expect(page.locator(".node.failed .title")).to_have_text(["convert"])

    kafka.produce("rates", [("eur", "2")])
    kafka.produce("payments", [("chf", "1"), ("chf", "2"), *[("usd", "bad")] * 3, ("usd", "poison")])
    parked = f"payments/0@{kafka.end_offsets('payments')[0] - 1}"
    expect(page.locator(".node.failed .title")).to_have_text(["call"])
    expect(node(page, "convert").locator(".unmatched")).to_have_text("2 unmatched")
    expect(page.locator("#drops tr", has_text="convert").locator("td")).to_contain_text(["unmatched", "2"])

    expect(query(page, "windows")).to_have_count(40)
    page.set_viewport_size({"width": 390, "height": 844})
    spills = "all => all.filter(each => each.scrollWidth > each.clientWidth).map(each => each.id || each.className)"
    assert page.locator("html, .card, .problem, .scrolling").evaluate_all(spills) == []

    problems.locator(".command").click()
    command = shlex.split(page.evaluate("getSelection().toString()"))
    assert command == ["tailrace", "skip", parked, "--application-id", payments.app.id, "-b", kafka.bootstrap]
    assert (
        call(payments.pod, "/admin/skip", {"topic": "payments", "partition": 0, "offset": int(parked[11:])}).status
        == 200
    )
    expect(page.locator(".node.failed")).to_have_count(0)


def test_the_rows_of_a_store_go_when_it_is_renamed(page, payments):
    expect(query(page, "longs")).to_have_count(38)
    payments.pod.kill()
    source = payments.app.directory / "topology.py"
    source.write_text(source.read_text().replace('"longs"', '"numbers"'))
    payments.app.properties["application.id"] += "-afresh"  # as `tailrace dev` leaves no state behind
    payments.pod.start()
    expect(page.locator("#rows")).to_have_text("The app has no store named longs")
    expect(page.locator("[name=store] option")).to_contain_text(["numbers"])
