"""A record that kills its worker is named, and only a person skips it."""

from datetime import timedelta

import pytest

from tailrace import StreamsBuilder, serdes
from tailrace.coordination import administration
from tailrace.engine.deaths.evidence import Evidence, Suspect, after_death
from tailrace.testing.memory import SteppedWorker
from tailrace.testing.memory.faults import Killed
from tests.harness.stepped import START_MS, running

VALUES = [*map(str, range(40)), "poison", *map(str, range(40, 60))]
POISON_AT = VALUES.index("poison")


def fatal(value):
    if "poison" in value:
        raise Killed
    return value


def in_a_step(builder):
    builder.stream("in", value=str).map_values(str.lower).map_values(fatal, name="fatal").to("out", value=str)


def after_a_folded_total(builder):
    latest = builder.stream("in", value=str).group_by_key().reduce(lambda _, value: value, name="latest", cache=True)
    latest.to_stream().map_values(fatal, name="fatal").to("out", value=str)


def in_a_batch(builder):
    records = builder.stream("in", value=str)
    records.map_batch(lambda batch: list(map(fatal, batch)), name="fatal", wait=timedelta(seconds=9)).to(
        "out", value=str
    )


def in_a_look_ahead(builder):
    records = builder.stream("in", value=str, timestamp=lambda record: fatal(record.value) and START_MS, name="fatal")
    records.merge(builder.stream("other", value=str)).filter(lambda key, _: key != "other").to("out", value=str)


def after_a_preload(builder):
    table = builder.table("other", value=str, name="rows", preload=True)
    joined = builder.stream("in", value=str).left_join(table, lambda value, _row: value)
    joined.map_values(fatal, name="fatal").to("out", value=str)


class Fleet:
    """Workers that are started again whenever they die, as a supervisor or a kubelet does."""

    def __init__(self, stepped, tmp_path, program, workers=1, values=VALUES):
        builder = StreamsBuilder(on_error="dead_letter")
        program(builder)
        self.app = app = stepped(builder, partitions=2)
        self.deaths = 0
        for number, value in enumerate(values):
            app.send("in", f"key-{number}", value, START_MS, partition=1)
            if "other" in app.cluster.topics:
                app.send("other", "other", "row", START_MS + 1, partition=1)
        for number in range(workers):
            config = app.config.with_properties({"state.dir": tmp_path / f"disk-{number}"})
            app.workers.append(SteppedWorker(app.cluster, builder.build(), config))
            app.workers[-1].leaves_trail = True
            app.workers[-1].start()

    def run_until(self, condition, *, moving=False):
        def revive_and_check():
            for worker in (each for each in self.app.workers if not each.is_alive):
                self.deaths += 1
                if moving:
                    worker.kill(noticed=True)
                    others = [each for each in self.app.workers if each.is_alive]
                    self.app.run_until(lambda them=others: any("0_1" in running(w) or not w.is_alive for w in them))
                worker.start()
            return condition()

        return self.app.run_until(revive_and_check)

    def parked_at(self):
        problems = (problem for worker in self.app.workers for problem in worker.worker.status().problems)
        return next((problem.failure for problem in problems if problem.reason == "RecordFailed"), None)

    def results(self):
        return [value for _, value in self.app.read()]


@pytest.mark.slow
@pytest.mark.parametrize("program", [in_a_step, after_a_folded_total, in_a_batch, in_a_look_ahead, after_a_preload])
def test_the_task_parks_at_the_record_while_the_others_go_on_and_a_skip_loses_only_it(stepped, tmp_path, program):
    fleet = Fleet(stepped, tmp_path, program)
    app, failure = fleet.app, fleet.run_until(fleet.parked_at)
    assert (failure.type, failure.topic, failure.partition, failure.offset) == ("WorkerDied", "in", 1, POISON_AT)
    assert (failure.step, failure.file) == ("fatal", __file__)
    assert 2 <= fleet.deaths <= 3

    app.send("in", "another", "task", START_MS, partition=0)
    app.run_until(lambda: "task" in fleet.results())
    assert fleet.results() == [*VALUES[:POISON_AT], "task"]

    administration.skip(app.config, "in", 1, POISON_AT, ports=app.ports)
    app.settle()
    assert fleet.results() == [*VALUES[:POISON_AT], "task", *VALUES[POISON_AT + 1 :]]
    assert (app.read("app-dead-letters"), fleet.parked_at()) == ([(f"key-{POISON_AT}", "poison")], None)


def test_a_task_that_moves_after_each_death_comes_to_rest(stepped, tmp_path):
    fleet = Fleet(stepped, tmp_path, in_a_step, workers=3)
    assert fleet.run_until(fleet.parked_at, moving=True).offset == POISON_AT
    assert 2 < fleet.deaths <= 6
    assert fleet.results() == VALUES[:POISON_AT]


def test_deaths_that_fall_on_one_record_after_another_park_nothing_and_lose_nothing(stepped, tmp_path):
    doomed = {"5", "6", "7", "30"}

    def once(value):
        if value in doomed:
            doomed.remove(value)
            raise Killed
        return value

    def program(builder):
        builder.stream("in", value=str).map_values(once).to("out", value=str)

    fleet = Fleet(stepped, tmp_path, program)
    fleet.run_until(lambda: fleet.results() == VALUES)
    assert (fleet.deaths, fleet.parked_at()) == (4, None)


@pytest.mark.slow
def test_a_record_that_was_in_hand_at_one_death_keeps_its_place_among_the_other_inputs(stepped, tmp_path):
    kills = [Killed]

    def once(_value, row):
        if kills:
            raise kills.pop()
        return row

    def program(builder):
        records = builder.stream("in", value=str, timestamp=lambda record: START_MS + int(record.value))
        records.join(builder.table("other", value=str, name="rows"), once).to("out", value=str)

    fleet = Fleet(stepped, tmp_path, program, values=[])
    for time, row in enumerate(["earlier", "current", "later"]):
        fleet.app.send("other", "key", row, START_MS + 10 * time, partition=1)
    fleet.app.send("in", "key", "15", START_MS, partition=1)
    assert (fleet.run_until(fleet.results), fleet.deaths) == (["current"], 1)


def test_a_record_that_was_blamed_wrongly_is_kept_and_a_clean_restart_takes_it(stepped, tmp_path):
    kills = [Killed, Killed]

    def twice(value):
        if value == "poison" and kills:
            raise kills.pop()
        return value

    def program(builder):
        builder.stream("in", value=str).map_values(twice).to("out", value=str)

    fleet = Fleet(stepped, tmp_path, program)
    assert fleet.run_until(fleet.parked_at).offset == POISON_AT
    fleet.app.workers[0].stop()
    fleet.run_until(lambda: fleet.results() == VALUES)


def test_a_task_that_has_got_well_away_runs_its_compiled_code_bare(stepped, tmp_path):
    def program(builder):
        builder.stream("in", value=str).group_by_key().count(name="n").to_stream().to("out", value=serdes.Long)

    app = Fleet(stepped, tmp_path, program, values=[]).app
    readers = []
    for number in range(8):
        app.send("in", "key", number, partition=1)
        app.settle()
        (task,) = (m.task for id, m in app.workers[0].session.tasks.held.items() if id.partition == 1)
        readers.append(getattr(task._attempt.inputs["in"].read, "__name__", "watched"))
    assert (readers[0], readers[-1]) == ("watched", "fused")


def test_evidence_adds_up_until_it_is_committed_past_and_a_reset_is_not_taken_carefully():
    once = after_death({}, {1: Evidence(10, 20, {15: Suspect(1)}), 2: Evidence(7, 6)})
    assert once == {1: Evidence(10, 20, {15: Suspect(1)})}
    assert after_death(once, {1: Evidence(12, 15, {15: Suspect(1)})}) == {1: Evidence(12, 20, {15: Suspect(2)})}
    assert after_death(once, {2: Evidence(7, 6)}) == once
    assert after_death(once, {1: Evidence(21, 20)}) == {}
    assert (once[1].careful_to(10), once[1].careful_to(0)) == (20, -1)
