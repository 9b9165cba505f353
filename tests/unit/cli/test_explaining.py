"""What `tailrace explain` says of a record, and the test that it writes, on an application in memory."""

import runpy

import pytest

from tailrace.cli.explaining.as_test_source import driver_test
from tailrace.cli.explaining.explanation import Explanation
from tailrace.cli.explaining.view import as_lines
from tailrace.coordination import administration
from tailrace.errors import ProcessingError, TailraceError
from tailrace.sandbox import Sandbox
from tailrace.testing.memory import MemoryKafka
from tests.harness.stepped import START_MS

pytestmark = pytest.mark.slow

THEN = START_MS - 3_600_000
PROGRAM = """
from datetime import timedelta
from tailrace import StreamsBuilder, TimeWindows

builder = StreamsBuilder()
rates = builder.table("rates", value=int, name="rates", versioned=timedelta(days=1))
fees = builder.global_table("fees", value=int, name="fees")
paid = builder.stream("in", value=str, name="paid").map_values(int, name="parse")
charged = paid.join(rates, lambda cents, rate: cents * rate, name="rate").left_join(
    fees, lambda cents, fee: cents + (fee or 0), on=lambda key, _: key, name="fee", value=int
)
minutes = charged.group_by(lambda *_: "all").windowed_by(TimeWindows(timedelta(minutes=1), grace=timedelta(0)))
minutes.reduce(lambda a, b: a + b, name="totals").to_stream().map(lambda w, n: (w.key, n), name="plain").to("out")
"""


@pytest.fixture
def app(stepped, here):
    (here / "pay.py").write_text(PROGRAM)
    app = stepped(runpy.run_path("pay.py")["builder"], partitions=2)
    for topic, key, value, at in (("rates", "ann", 2, -9), ("rates", "bob", 7, -9), ("fees", "ann", 1, -9)):
        app.send(topic, key, value, THEN + at)
    app.send("in", "ann", 10, THEN)
    app.send("rates", "ann", 3, THEN + 5000)
    app.start()
    app.settle()
    return app


def explain(app, message, **environment):
    with Sandbox(app.blueprint, MemoryKafka(app.cluster, app.config), clock=app.cluster.clock) as sandbox:
        explanation = Explanation.of(app.blueprint, sandbox, message)
        text = "\n".join(" ".join(line.plain.split()) for line in as_lines(explanation))
        return text, driver_test(explanation, "pay:builder", app.config, environment)


def run_test(source, directory, *fixtures):
    (directory / "written.py").write_text(source)
    (test,) = (each for name, each in runpy.run_path(directory / "written.py").items() if name.startswith("test_"))
    test(*fixtures)


def test_it_says_how_the_state_stands_to_the_record(app):
    taken = app.cluster.topics["in"].history[0]
    upcoming, later = app.send("in", "ann", 5, THEN + 1), app.send("in", "ann", "\x1b[2J", THEN + 2)

    text, _ = explain(app, taken)
    assert "The state is newer than this record: the app has already taken it." in text
    assert 'read "ann": 3 in rates (of 2027-01-15T07:00:05Z, later than the record)' in text

    text, _ = explain(app, upcoming)
    assert 'rate gave "ann": 10' in text and 'plain gave "all": 32' in text
    assert text.endswith("It sends 1 record to out.")

    text, _ = explain(app, later)
    assert "It fails in step parse. The app parks its task at this record." in text and "\x1b" not in text
    assert text.endswith("The state is older than this record: the app has yet to take 1 offset before it.")

    with pytest.raises(TailraceError, match="does not read out"):
        explain(app, app.cluster.topics["out"].history[0])


def test_it_says_where_its_run_differs_from_the_apps(app):
    app.cluster.topics["out"].settings["max.message.bytes"] = "1"
    refused = app.send("in", "ann", 5, THEN + 1)
    (parked,) = app.run_until(lambda: administration.parked(app.config, ports=app.ports))
    text, _ = explain(app, app.cluster.log(parked[:2]).read(parked.offset)[0])
    assert "The app is parked at this record by RecordRejected" in text and "lost records" not in text

    app.cluster.log(("app-rates-changelog", refused.partition())).delete_before(1)
    assert "these stores may lack rows: rates." in explain(app, refused)[0]


@pytest.mark.parametrize(
    ("key", "at", "expected"),
    [("ann", 1, "[(b'all', b'32')]"), ("ann", -5, "({'late': 1}, {})"), ("eve", 1, "({}, {'rate': 1})")],
)
def test_the_written_test_gives_the_same_from_only_the_rows_that_were_read(app, here, key, at, expected):
    _, source = explain(app, app.send("in", key, 5, THEN + at, headers=[("note", b'"""\n')]))
    assert expected in source and "bob" not in source
    run_test(source, here)
    if key == "ann":
        with pytest.raises(AssertionError):
            run_test(source.replace("(ROWS, CLOCKS)", "({}, {})"), here)


def test_the_written_test_sets_the_manifests_variables_as_text(app, here, monkeypatch):
    awkward = "it's \\ {x}\n"
    _, source = explain(app, app.send("in", "ann", 5, THEN + 1), PAY_NOTE=awkward)
    (here / "reading.py").write_text(f"import os\nassert os.environ['PAY_NOTE'] == {awkward!r}\n{PROGRAM}")
    run_test(source.replace("pay:builder", "reading:builder"), here, monkeypatch)


def test_the_test_of_a_failure_fails_until_the_code_is_mended(app, here):
    _, source = explain(app, app.send("in", "ann", "5.0", THEN + 1))
    with pytest.raises(ProcessingError, match="step parse"):
        run_test(source, here)
    (here / "mended.py").write_text(PROGRAM.replace("map_values(int", "map_values(lambda text: int(float(text))"))
    run_test(source.replace("pay:builder", "mended:builder"), here)
