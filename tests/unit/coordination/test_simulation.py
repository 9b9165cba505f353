"""The real leader, follower and assignor, under seeded schedules of faults. Each rule is then shown to be needed."""

import os
from collections import Counter

import pytest

from tailrace.coordination.follower import Follower
from tailrace.coordination.leader import Leader, OpenLog, ReadPlan, State
from tests.unit.coordination.simulation.kafka import Kafka, Producer, Violation
from tests.unit.coordination.simulation.schedule import Schedule
from tests.unit.coordination.simulation.worker import Worker

SCHEDULES = int(os.environ.get("TAILRACE_TEST_SCHEDULES", "2000"))


def run(seeds):
    happened = Counter()
    for seed in seeds:
        try:
            schedule = Schedule(seed).run()
        except Exception as error:
            error.add_note(f"Schedule({seed}).run() repeats this")
            raise
        plans = schedule.kafka.plans
        happened += schedule.faults
        happened["switched"] += bool(plans[-1].retired)
        happened["discarded"] += any(plan.discarding for plan in plans)
        happened["finished a reset"] += bool(plans[-1].resets)
    return happened


def test_a_few_schedules_are_safe_and_converge_and_meet_every_kind_of_fault():
    happened = run(range(60))
    assert len(happened) == 12
    assert all(happened.values()), happened


@pytest.mark.slow
@pytest.mark.timeout(0)
@pytest.mark.parametrize("quarter", range(4))
def test_thousands_of_schedules_are_safe_and_converge(quarter):
    assert run(range(1000 + quarter, 1000 + SCHEDULES, 4))["crash"] > 0


def test_a_seed_gives_the_same_run_every_time():
    assert Schedule(7).run().kafka.plans == Schedule(7).run().kafka.plans


class ReportsBeforeOpening(Worker):
    def new_incarnation(self):
        self.producer = Producer(self.kafka, self.follower.begin_incarnation())
        self.follower.opened(self.producer.id, self.clock.now)
        yield 0

    def turn(self, assignment):
        if assignment.active and self.producer.epoch is None:
            yield from self.producer.open()
        yield from super().turn(assignment)


class ReopensItsOldId(Worker):
    def new_incarnation(self):
        if self.producer is None or self.follower.assignment.fenced:
            yield from super().new_incarnation()
        else:
            self.producer = Producer(self.kafka, self.producer.id)
            yield from self.producer.open()


class TakesItsPredecessorsGrants(Worker):
    class follower_rules(Follower):
        def _member(self, plan):
            return next((m for m in plan.members if m.identity.worker == self._identity.worker), None)


class LeavesFencingToOthers(Worker):
    def fence(self, incarnation):
        self.clock.spawn(self.clock.random.choice(list(self.world.workers.values())), super().fence(incarnation))
        yield 0


class GrantsWithoutWaiting(Worker):
    class leader_rules(Leader):
        def _holders(self, members):
            return {task: member for member in members for task in member.active}


class TrustsAnOldReport(Worker):
    class leader_rules(Leader):
        def _has_released(self, report, revocation):
            return revocation.task not in report.active


class ReadsBeforeOpening(Worker):
    def perform(self, action, leader):
        if isinstance(action, OpenLog):
            leader.read_early = yield from super().perform(ReadPlan(), leader)
        elif isinstance(action, ReadPlan):
            return leader.read_early
        return (yield from super().perform(action, leader))

    class leader_rules(Leader):
        def saw_plan(self, plan):
            if self.state is not State.LEADING:
                super().saw_plan(plan)


class WritesUnderItsOwnId(Worker):
    def leader_id(self):
        return f"app-leader-{self.identity.worker}"


class ReadsUnstableOffsets(Worker):
    def starting_point(self, task):
        yield self.clock.latency()
        return self.kafka.offsets[task], len(self.kafka.changelogs[task])


class RestoresOnlyWhatIsStable(Worker):
    def starting_point(self, task):
        offset, end = yield from super().starting_point(task)
        return offset, next((n for n, entry in enumerate(self.kafka.changelogs[task]) if not entry.marked), end)


class OnlyHarmCounts(Kafka):
    def plan_numbers_clash(self, plan):
        pass


@pytest.mark.slow
@pytest.mark.parametrize(
    "mutant",
    [
        pytest.param(ReportsBeforeOpening, id="rule 1: report before opening"),
        pytest.param(ReopensItsOldId, id="rule 1: reopen an old id"),
        pytest.param(TakesItsPredecessorsGrants, id="rule 2: grant to workers"),
        pytest.param(LeavesFencingToOthers, id="rule 3: let others fence"),
        pytest.param(GrantsWithoutWaiting, id="rule 4: grant without a release"),
        pytest.param(TrustsAnOldReport, id="rule 4: ignore the report's plan number"),
        pytest.param(ReadsBeforeOpening, id="rule 5: read, then open"),
        pytest.param(WritesUnderItsOwnId, id="rule 5: an id for each leader"),
        pytest.param(ReadsUnstableOffsets, id="rule 6: unstable offsets"),
        pytest.param(RestoresOnlyWhatIsStable, id="rule 6: restore to the stable end"),
    ],
)
def test_without_each_rule_there_are_two_writers_or_a_lost_commit(mutant):
    for seed in range(2000):
        try:
            Schedule(seed, mutant, OnlyHarmCounts).run()
        except Violation as violation:
            if str(violation).startswith(("two writers", "lost commit")):
                return
    pytest.fail("No schedule came to harm without this rule")
