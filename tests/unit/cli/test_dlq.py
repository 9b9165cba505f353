"""The `dlq` commands and `explain` of a letter, on an application in memory."""

import json
import runpy
from functools import partial

import pytest

from tailrace.cli.letters.unwrapping import record_in_letter
from tailrace.coordination.replays import DeadLetters
from tailrace.errors import TailraceError
from tailrace.sandbox import Sandbox
from tailrace.testing.memory import MemoryKafka
from tests.harness.letters import replay, standings
from tests.harness.stepped import START_MS

pytestmark = pytest.mark.slow

LETTERS = "app-dead-letters"
PROGRAM = """
from datetime import timedelta
from pathlib import Path
from tailrace import StreamsBuilder, TimeWindows

def unless_fixed(error, *values):
    def check(value):
        if value in values and not (Path("fixed").exists() and value < 100):
            raise error(f"bad \\x1b[2J[bold]{value}")
        return value
    return check

builder = StreamsBuilder(on_error="dead_letter")
paid = builder.stream("in", value=int).map_values(unless_fixed(ValueError, 1, 2, 3, 100), name="check")
paid.foreach(lambda _key, _value: Path("charged").touch(), name="charge")
booked = paid.repartition(name="again").map_values(unless_fixed(KeyError, 4, 101), name="book")
booked = booked.map_values(lambda value: value // (value - 3), name="share")
booked.group_by_key().windowed_by(TimeWindows(timedelta(seconds=1), grace=timedelta(0))).count(name="seconds")
builder.table("rows", value=int, name="rows").map_values(unless_fixed(OSError, 5), name="row").to_stream().to("out")
"""


@pytest.fixture
def app(stepped, here, monkeypatch):
    (here / "pay.py").write_text(PROGRAM)
    app = stepped(runpy.run_path("pay.py")["builder"], partitions=2)
    for key, value, time in [("a", 1, 1000), ("a", 9, 9000), ("a", 2, 9001), ("b", 3, 9002), ("b", 100, 9003)]:
        app.send("in", key, value, time)
    for key, value in (("old", 5), ("old", 6)):
        app.send("rows", key, value, 1)
    app.start()
    app.settle()
    app.cluster.clock.advance(3_600_000 - (app.cluster.clock.wall_ms() - START_MS))
    app.send("in", "b", 4, 9004)
    app.settle()
    (here / "charged").unlink()
    monkeypatch.setattr(DeadLetters, "of", partial(DeadLetters.of, ports=app.ports))
    return app


@pytest.fixture
def dlq(app, tailrace):
    def run(command, *arguments, status=0):
        return tailrace("dlq", command, "pay", "--application-id=app", "-b127.0.0.1:1", *arguments, status=status)

    return run


def test_the_list_is_by_cause_and_can_be_filtered(app, dlq):
    def values(*filters):
        groups = json.loads(dlq("list", "--json", "--show=9", *filters).out)["groups"]
        return sorted(letter["value"] for group in groups for letter in group["letters"])

    shown = dlq("list", "--show=1").out
    assert shown.startswith("ValueError at ") and "pay.py:9 in step check\n4 letters, from 2027-01-15T08:00:0" in shown
    assert shown.count("bad \\x1b[2J[bold]") == 3 and "\x1b" not in shown
    assert shown.endswith("6 dead letters: 6 waiting.\n")
    assert values() == [1, 2, 3, 4, 5, 100]
    assert values("--cause=KeyError") == values("--cause=step book") == values("--since=2027-01-15T08:30:00Z") == [4]
    assert values("--key=b", "--key=old", "--until=2027-01-15T08:30:00Z") == [3, 5, 100]
    assert values("--state=late") == []
    assert "not one of" in dlq("list", "--state=lost", status=2).err
    assert "earlier than" in dlq("list", "--since=latest", status=2).err


def test_a_dry_run_changes_nothing_and_says_what_the_replay_then_does(app, dlq, here):
    (here / "fixed").touch()
    before = {name: len(topic.history) for name, topic in app.cluster.topics.items()}

    tried = dlq("replay", "--dry-run", "--yes", status=3)
    foreseen = json.loads(dlq("replay", "--dry-run", "--json", status=3).out)

    assert "2 would pass, 1 would be late, 1 would be superseded, 2 would fail again." in " ".join(tried.out.split())
    assert "were not tried: charge" in " ".join(tried.err.split()) and not (here / "charged").exists()
    assert dlq("replay", "--dry-run", "--cause=KeyError").out == "Of 1 letter: 1 would pass. Nothing was changed.\n"
    assert "pass --yes" in " ".join(dlq("replay", status=1).err.split())
    assert {name: len(topic.history) for name, topic in app.cluster.topics.items()} == before

    replay(app)
    happened = {str(each.letter.id): each.state for each in standings(app) if each.state not in ("replayed", "waiting")}
    assert {each["letter"]: each["state"] for each in foreseen["letters"]} == happened


def test_a_letter_is_explained_as_the_record_that_it_holds(app, here):
    (letter,) = (each for each in app.cluster.topics[LETTERS].history if each.value() == b"4")
    with Sandbox(app.blueprint, MemoryKafka(app.cluster, app.config), clock=app.cluster.clock) as sandbox:
        outcome = sandbox.run(record_in_letter(letter, "app"))

    assert [(each.step, each.topic) for each in outcome.failures] == [("book", "app-again-repartition")]
    with pytest.raises(TailraceError, match="no dead letter of other"):
        record_in_letter(letter, "other")
