"""The verdict on new code, given what the topics hold."""

from types import SimpleNamespace
from typing import Literal

import pytest

from tailrace import StreamsBuilder
from tailrace.config import Config
from tailrace.coordination import upgrades
from tailrace.coordination.formats import Identity, Member, Plan, Verdict
from tailrace.errors import UnavailableError
from tailrace.ports import KafkaTrouble, TopicInfo
from tailrace.topology import Blueprint, TaskId
from tests.harness.shapes import dataclass_of

CHANGELOG = "app-rows-changelog"


def topology(value=None, partitions=2):
    """With a store only if it is given a type."""
    builder = StreamsBuilder()
    builder.stream("in", key=str, value=str).repartition(name="spread", partitions=partitions).to("out")
    if value is not None:
        builder.stream("rows", key=str, value=value).to_table(name="rows")
    return Blueprint(builder.build(), "app")


@pytest.fixture
def check(monkeypatch):
    def run(old, new, *, allow=False, going_back=False, filled=True, allowed=None, members=(), **state):
        record = SimpleNamespace(
            topic=lambda: CHANGELOG, partition=lambda: 0, offset=lambda: 0, key=lambda: b"k", value=lambda: b"1"
        )
        records = {CHANGELOG: [record] if filled else []}
        monkeypatch.setattr(
            upgrades,
            "read_committed",
            lambda _c, _a, topics, last=None: (r for t in topics for r in records[t]),
        )
        plan = Plan(
            version=1,
            number=7,
            epoch=1,
            layout=upgrades.layout_of(old, old.partitioning({"in": 2, "rows": 2})),
            retired=(new.lock().fingerprint,) if going_back else (),
            topics={CHANGELOG: "id"},
            members=members,
        )
        properties = {"application.id": "app", "bootstrap.servers": "127.0.0.1:1", "tailrace.allow.state.loss": allow}
        admin = SimpleNamespace(describe=lambda names: dict.fromkeys(names, TopicInfo(2, "id", allowed)))
        return upgrades.check_upgrade(
            SimpleNamespace(config=Config.parse(properties)), admin, new, plan, **{"left_over": False, **state}
        )

    return run


def test_leave_to_lose_state_never_applies_to_going_back(check):
    assert check(topology(str), topology(int), allow=True).discards == (CHANGELOG,)
    verdict = check(topology(str), topology(int), allow=True, going_back=True)
    assert verdict.discards == ()
    assert "needs a reset" in verdict.objections[-1]


def test_a_switch_that_could_not_delete_is_not_begun(check):
    with pytest.raises(KafkaTrouble, match=f"no Delete ACL on {CHANGELOG}"):
        check(topology(str), topology(int), allow=True, allowed=frozenset({"READ", "WRITE"}))
    assert check(topology(str), topology(int), allow=True, allowed=frozenset({"DELETE"})).discards == (CHANGELOG,)


def test_another_partition_count_needs_a_reset_even_if_state_loss_is_allowed(check):
    verdict = check(topology(), topology(partitions=4), allow=True)
    assert "app-spread-repartition changes its partition count, which needs a reset" in verdict.objections[0]


def test_a_store_that_is_added_again_does_not_inherit_its_old_changelog_except_in_a_rollback(check):
    old, new = topology(), topology(str)
    assert "rows would not start empty" in check(old, new).objections[0]
    assert check(old, new, allow=True).discards == (CHANGELOG,)
    assert check(old, new, filled=False) == check(old, new, going_back=True) == Verdict(old.lock().fingerprint)


def test_a_rollback_may_drop_a_store_for_as_long_as_nothing_has_been_committed_to_it(check):
    failed, stable = topology(str), topology()
    against, busy = failed.lock().fingerprint, (Member(Identity("w", "p"), "w-1", active=(TaskId(0, 0),)),)
    assert check(failed, stable, going_back=True, filled=False) == Verdict(against, as_of=7)
    assert check(failed, stable, going_back=True, filled=False, members=busy) == Verdict(against, as_of=0)
    assert "rows is removed" in check(failed, stable, going_back=True).objections[0]
    assert "rows is removed" in check(failed, stable, going_back=True, filled=False, left_over=True).objections[0]
    assert "rows is removed" in check(failed, stable, filled=False).objections[0]


def test_what_an_unavailable_serde_says_is_logged_and_kept_out_of_the_status(check, caplog):
    class Remote:
        def serialize(self, value):
            return value

        def deserialize(self, data):
            raise UnavailableError("token hunter2 was refused")

    with pytest.raises(KafkaTrouble, match="store rows") as raised:
        check(topology(Remote()), topology(Remote()))
    assert "hunter2" not in str(raised.value)
    assert "hunter2" in caplog.text


def test_a_worker_at_work_stops_for_what_it_would_misread_but_not_for_what_it_might_fail_to_decode(check):
    def holding(**fields):
        return topology(dataclass_of(payment=dataclass_of(**fields)))

    newer, own = holding(state=Literal["new", "paid"]), holding(state=Literal["new"])
    assert "can no longer be" in check(newer, own, filled=False).objections[0]
    assert check(newer, own, filled=False, at_work=True).objections == ()
    renamed = check(holding(paid=(int, 0)), holding(cents=(int, 0)), filled=False, at_work=True)
    assert "payment.paid is gone" in renamed.objections[0]
