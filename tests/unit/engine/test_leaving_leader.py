"""A leader that has stopped stays in the group until the plan no longer needs it."""

from tailrace import StreamsBuilder
from tailrace.coordination.administration import read_plan


def copying(stepped):
    builder = StreamsBuilder()
    builder.stream("in").to("out")
    return stepped(builder, partitions=2)


def plan_of(app):
    return read_plan(app.config, ports=app.ports)


def test_it_waits_for_a_plan_that_it_has_written_and_not_yet_read(stepped):
    """That plan grants it tasks. Had it left by the one before, nobody would take it out or save the offsets."""
    app = copying(stepped)
    worker = app.start()
    coordinator = worker.coordinator
    coordinator.step()
    while not plan_of(app).members:  # the follower is kept at the first plan, in which it has no part
        worker.run_background()
        worker.turn()
        coordinator.lead()
    assert not coordinator.assignment.plan.members

    worker.stop()
    worker.turn()
    assert (worker.session, coordinator.may_leave()) == (None, False)  # it has yet to retire
    coordinator.lead()
    assert not coordinator.may_leave()
    app.run_until(lambda: not worker.is_alive, seconds=1)
    assert not plan_of(app).members
