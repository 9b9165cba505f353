from contextlib import ExitStack

from tailrace import StreamsBuilder
from tailrace.config import Config
from tailrace.coordination import term
from tailrace.coordination.coordinator import Coordinator
from tailrace.coordination.formats import Identity
from tailrace.engine.blueprints import blueprint_for
from tailrace.kafka.plan_log import PlanWriter
from tailrace.kafka.trouble import unreachable
from tests.harness.waiting import wait_until


def test_a_leader_that_cannot_write_plans_says_so_and_makes_way(kafka, monkeypatch):
    def writer_unless_unlucky(clients, cancelled):
        if clients.config.client_id == "unlucky":
            raise unreachable(kafka.bootstrap, "this worker alone cannot reach the transaction coordinator")
        return PlanWriter(clients, cancelled)

    monkeypatch.setattr(term, "PlanWriter", writer_unless_unlucky)
    builder = StreamsBuilder()
    builder.stream("input").to("output")
    properties = {"application.id": kafka.unique(), "bootstrap.servers": kafka.bootstrap, "session.timeout.ms": 2000}
    with ExitStack() as stack:

        def start(name):
            config = Config.parse(properties | {"client.id": name})
            coordinator = Coordinator(config, blueprint_for(builder.build(), config), Identity(name, name))
            stack.callback(coordinator.close)
            coordinator.start()
            return coordinator

        unlucky = start("unlucky")
        wait_until(lambda: unlucky.is_leader and "alone" in str(unlucky.trouble), "the first worker to fail to lead")
        start("other")
        wait_until(lambda: (assignment := unlucky.poll()) is not None and assignment.plan.leader == "other", "a plan")
