"""A request to commit that was sent twice, and whose first copy arrives during the next transaction."""

from contextlib import ExitStack

import pytest

from tailrace.kafka.supplier import ConfluentKafka
from tailrace.ports import IncarnationLost, Superseded
from tests.harness.chaos.false_answers import CommitDelayer
from tests.harness.ports_contract import NEVER_SET, App


@pytest.fixture(scope="module")
def cluster():
    with CommitDelayer() as made:
        yield made


def test_it_commits_nothing_of_a_later_transaction(cluster):
    with ExitStack() as stack:
        app = App(ConfluentKafka, cluster.relayed_bootstrap, stack)
        producer = app.producer()
        app.commit(producer, b"first")
        cluster.armed = True
        try:
            app.commit(producer, b"second")
        except IncarnationLost:
            producer = app.producer("next")  # as the data loop does
        assert not cluster.armed
        app.send(producer, b"never committed")
        cluster.deliver_late()
        app.kafka.fence([producer.id], NEVER_SET)
        app.wait_until_stable()
        assert [value for _, value in app.records()] == [b"first", b"second"]


def test_a_plan_writer_is_finished_by_it_too(cluster):
    with ExitStack() as stack:
        app = App(ConfluentKafka, cluster.relayed_bootstrap, stack)
        writer = app.kafka.plan_writer(NEVER_SET)
        writer.write(b"first", {}, app.group)
        cluster.armed = True
        with pytest.raises(Superseded, match="coordinator"):
            writer.write(b"second", {}, app.group)
