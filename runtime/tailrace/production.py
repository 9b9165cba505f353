"""A worker as production runs it: on confluent-kafka, threads and the system's clock."""

from tailrace.config import Config
from tailrace.config.open_files import raise_open_file_limit
from tailrace.coordination.coordinator import Coordinator
from tailrace.engine.worker import Worker
from tailrace.kafka.supplier import ConfluentKafka
from tailrace.ports import Ports
from tailrace.topology import Topology


def new_worker(topology: Topology, config: Config, *, slot: int = 0) -> Worker:
    raise_open_file_limit()
    return Worker(topology, config, Ports(ConfluentKafka), Coordinator, slot=slot)
