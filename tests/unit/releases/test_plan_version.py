"""No task stores what an earlier release would misread until the plan has a version that this release alone reads."""

from datetime import timedelta

import pytest
from msgspec.structs import replace

from tailrace import StreamsBuilder, TimeWindows
from tailrace.coordination import edits, leader
from tailrace.coordination.formats import Layout, Plan, decode
from tailrace.spec.plan_version import PLAN_VERSION
from tailrace.topology import Blueprint
from tailrace.topology.differences import differences
from tests.harness.stepped import running
from tests.unit.engine.order.programs import run_for, tasks
from tests.unit.releases.keeping import topology


def counting(*, windowed):
    builder = StreamsBuilder()
    grouped = builder.stream("in", key=str, value=str).group_by(lambda _, value: value, key=str)
    (grouped.windowed_by(TimeWindows(timedelta(minutes=1))) if windowed else grouped).count(name="counts")
    return builder


def plans(app):
    return [decode(message.value(), Plan) for message in app.cluster.topics["app-plan"].history]


def test_stores_that_time_does_not_touch_keep_the_first_version():
    builder = StreamsBuilder()
    customers, orders = builder.table("customers", value=str), builder.table("orders", value=str)
    orders.group_by(lambda key, customer: (customer, key), key=str, value=str).count()
    builder.stream("visits", value=str).join(customers, lambda *_: "").to("out", value=str)
    assert Blueprint(builder.build(), "test").lock().plan_version == 1
    builder.stream("clicks", value=str).group_by_key().count(ttl=timedelta(days=1))
    assert Blueprint(builder.build(), "test").lock().plan_version == 2


def test_putting_a_repartition_in_order_is_a_switch_of_topology_that_loses_nothing():
    builder = StreamsBuilder()
    builder.stream("in", value=str).group_by(lambda _, value: value).reduce(max, name="latest")
    plain, ordered = (Blueprint(builder.build(), "test", ordered=each).lock() for each in (False, True))
    assert (plain.plan_version, ordered.plan_version) == (1, 2)
    assert plain.fingerprint != ordered.fingerprint
    assert [(each.message, each.loses_state) for each in differences(ordered, plain)] == [
        ("repartition topic test-latest-repartition is no longer put in order", False)
    ]
    assert "the plan goes to version 2" in differences(plain, ordered)[-1].message


def test_this_release_reads_the_plan_of_every_topology_that_it_builds():
    assert Blueprint(topology(), "test").lock().plan_version == PLAN_VERSION


@pytest.mark.parametrize(("windowed", "version"), [(False, 1), (True, 2)])
def test_the_plan_is_raised_only_for_a_topology_that_needs_it_and_before_any_task_is_granted(
    stepped, windowed, version
):
    app = stepped(counting(windowed=windowed))
    worker = app.start()
    app.settle()
    assert {plan.version for plan in plans(app) if not plan.is_idle} == {version}
    assert worker.worker.status().plan_version == version


def test_under_a_leader_of_an_earlier_release_one_worker_raises_it_and_none_runs_a_task_before(stepped, monkeypatch):
    class EarlierEdits:
        with_version_raised = staticmethod(lambda plan: plan)

        def __getattr__(self, name):
            return getattr(edits, name)

    monkeypatch.setattr(leader, "edits", EarlierEdits())
    app = stepped(counting(windowed=True), partitions=2)
    workers = app.start(), app.start()
    with monkeypatch.context() as patch:
        patch.setattr(edits, "with_version_raised", lambda plan, _least: plan)
        app.run_until(lambda: plans(app) and not plans(app)[-1].is_idle)
        for _ in range(20):
            app.step()
        assert (plans(app)[-1].version, [running(worker) for worker in workers]) == (1, [set(), set()])
    app.settle()
    assert plans(app)[-1].version == 2
    assert [plan.number for plan in plans(app)] == list(range(1, len(plans(app)) + 1))


def test_a_leader_does_not_raise_it_beyond_what_it_can_read_nor_ever_lower_it():
    def raised(version, needed):
        layout = Layout("f", {"plan_version": needed}, {})
        return edits.with_version_raised(replace(edits.first_plan("", 0), version=version, layout=layout)).version

    assert (raised(1, 2), raised(1, PLAN_VERSION + 1), raised(2, 1)) == (2, 1, 2)


@pytest.mark.parametrize(("state", "version"), [("clear", 1), ("keep", 2)])
def test_a_reset_that_clears_the_state_lets_any_release_run_again(stepped, state, version):
    app = stepped(counting(windowed=True))
    worker = app.start()
    app.settle()
    worker.kill()
    app.reset("back", to="earliest", state=state)
    assert plans(app)[-1].version == version


def customers(*, joined):
    builder = StreamsBuilder()
    table, orders = builder.table("customers", value=str), builder.stream("orders", value=str)
    table.to_stream().to("copies", value=str)
    (orders.join(table, lambda _order, name: name) if joined else orders).to("out", value=str)
    return builder


def test_a_table_that_is_stored_from_its_first_row_keeps_the_first_version(stepped):
    app = stepped(customers(joined=True))
    app.send("customers", "ann", "Ann")
    app.start()
    app.settle()
    assert plans(app)[-1].version == 1


@pytest.mark.slow
def test_no_store_is_filled_with_earlier_rows_until_the_plan_keeps_the_first_release_out(stepped, monkeypatch):
    app = stepped(customers(joined=False), partitions=2)
    for key in "abcdefgh":
        app.send("customers", key, key.upper())
    first = app.start()
    app.settle()
    first.kill()
    joining = customers(joined=True).build()
    (changelog,) = (store.changelog for store in Blueprint(joining, "app").stores.values())

    with monkeypatch.context() as patch:
        patch.setattr(edits, "with_version_raised", lambda plan, _least=1: plan)
        workers = app.start(topology=joining), app.start(topology=joining)
        app.run_until(lambda: any(worker.session and worker.worker.status().tasks for worker in workers))
        run_for(app, 3)
        assert [task.state for task in tasks(app).values()] == ["restoring"] * 2
        assert (plans(app)[-1].version, app.read(changelog)) == (1, [])
    app.run_until(lambda: len(app.read(changelog)) == 8)
    assert plans(app)[-1].version == 2
    app.send("orders", "a", "order")
    app.settle()
    assert app.read() == [("a", "A")]


def test_a_check_says_that_a_store_which_must_be_filled_raises_the_version():
    old, new = (Blueprint(customers(joined=each).build(), "test") for each in (False, True))
    assert "the plan goes to version 2, since store" in differences(old.lock(), new.lock(), new)[-1].message
