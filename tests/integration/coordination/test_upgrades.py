from tests.harness.ledger import TOPOLOGY
from tests.harness.waiting import wait_for_value

WITH_ANOTHER_STORE = TOPOLOGY + 'numbers.group_by_key().count(name="seen")\n'
RENAMED = TOPOLOGY.replace('name="totals"', 'name="sums"')

OWN_SERDE = """
import os

from tailrace import StreamsBuilder, serdes

class Tagged:
    def serialize(self, number):
        return b"{tag}%d" % number

    def deserialize(self, data):
        return int(data.removeprefix(b"{tag}"))

builder = StreamsBuilder()
numbers = builder.stream(os.environ["INPUT"], value=int).group_by_key()
(numbers.aggregate(lambda: 0, lambda _key, _number, total: total + 1, name="tagged", value=Tagged())
    .to_stream()
    .to(os.environ["TOTALS"], value=serdes.Long))
"""


def revision(deploy, old, topology, name, properties=None):
    """The same application and topics, with other code."""
    new = deploy({"application.id": old.id, **(properties or {})}, topology=topology, ledger=old.ledger)
    pod = new.pod()
    pod.environment = {"TAILRACE_POD": name, "TAILRACE_REVISION": name}
    return pod.start()


def test_a_compatible_topology_takes_over_at_half_the_pods_and_the_two_never_run_together(deploy):
    app = deploy()
    old = [app.start(), app.start()]
    app.wait_until_shared_by(*old)
    before = app.plan().layout.fingerprint
    with app.ledger:
        new = revision(deploy, app, WITH_ANOTHER_STORE, "new")
        new.wait_for(lambda status: status.ready and status.tasks and not status.active_tasks, "a warm-up")
        assert app.plan().layout.fingerprint == before
        old[0].stop()
        app.wait_until_shared_by(new)
        assert old[1].status().active_tasks == []
    app.assert_exact()
    for plan in app.every_plan():
        assert len({member.fingerprint for member in plan.members if member.active}) <= 1


def test_a_renamed_store_is_refused_without_a_trace_unless_state_loss_is_allowed(deploy, kafka):
    app = deploy()
    old = app.start()
    app.ledger.send(100)
    app.assert_exact()
    refused = revision(deploy, app, RENAMED, "refused")
    problem = refused.wait_for_problem("IncompatibleTopology", "totals is removed")
    assert "allowStateLoss" in problem.message
    assert not refused.status().ready
    app.ledger.send(100)
    app.assert_exact()
    old.stop()
    assert refused.status().tasks == []
    assert not [topic for topic in kafka.topics() if topic.startswith(f"{app.id}-sums")]

    refused.stop()
    allowed = revision(deploy, app, RENAMED, "allowed", {"tailrace.allow.state.loss": "true"})
    app.wait_until_shared_by(allowed)
    assert f"{app.id}-totals-changelog" in kafka.topics()  # orphaned, and so there for a rollback


def test_a_serde_that_cannot_read_what_is_stored_is_refused_and_with_state_loss_starts_empty(deploy, kafka):
    app = deploy(topology=OWN_SERDE.format(tag="old:"))
    old = app.start()
    kafka.produce(app.ledger.topics["INPUT"], [("key", "1")] * 3)
    wait_for_value(lambda: kafka.counts(app.ledger.topics["TOTALS"]), {"key": 3})

    # The lock cannot tell these two apart; only the stored values can.
    refused = revision(deploy, app, OWN_SERDE.format(tag="new:"), "refused")
    problem = refused.wait_for_problem("IncompatibleTopology", f"cannot decode, at {app.id}-tagged-changelog/")
    assert "old:" not in problem.message
    refused.stop()

    retyped = OWN_SERDE.format(tag="").replace("value=Tagged()", "value=serdes.Long")
    allowed = revision(deploy, app, retyped, "allowed", {"tailrace.allow.state.loss": "true"})
    app.wait_until_shared_by(allowed)
    assert old.status().active_tasks == []
    kafka.produce(app.ledger.topics["INPUT"], [("key", "1")])
    wait_for_value(lambda: kafka.counts(app.ledger.topics["TOTALS"]), {"key": 1})


def test_a_second_owner_is_refused_until_the_first_has_stopped(deploy):
    app = deploy({"tailrace.owner": "team/first"})
    first = app.start().wait_until_running(6)
    second = app.start({"tailrace.owner": "team/second"})
    second.wait_for_problem("ApplicationIdInUse", "team/first")
    assert (len(first.status().active_tasks), second.status().tasks) == (6, [])
    first.stop()
    app.wait_until_shared_by(second)
    assert app.plan().owner == "team/second"


def test_a_rollback_drops_a_new_store_only_if_nothing_was_committed_to_it(deploy):
    app = deploy()
    stable = app.start().wait_until_running(6)
    stable.stop()
    failed = revision(deploy, app, WITH_ANOTHER_STORE, "failed", {"session.timeout.ms": "6000"})
    app.wait_until_shared_by(failed)
    failed.kill()
    back = revision(deploy, app, TOPOLOGY, "back", {"session.timeout.ms": "6000"})
    app.wait_until_shared_by(back)
    back.stop()

    again = revision(deploy, app, WITH_ANOTHER_STORE, "again")
    app.ledger.send(100)
    app.assert_exact()
    again.stop()
    held = revision(deploy, app, TOPOLOGY, "held", {"tailrace.allow.state.loss": "true"})
    assert "needs a reset" in held.wait_for_problem("IncompatibleTopology", "seen is removed").message
