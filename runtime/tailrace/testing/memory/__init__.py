"""The engine's ports in memory: a Kafka cluster, a clock and background work that move only when they are told to.

Nothing here starts a thread or waits, so a run depends only on the order of the calls that drive it.
"""

from tailrace.testing.memory.cluster import MemoryCluster
from tailrace.testing.memory.faults import Faults, Killed
from tailrace.testing.memory.kafka import MemoryKafka
from tailrace.testing.memory.system import SimulatedClock, SteppedBackground, SteppedCalls
from tailrace.testing.memory.worker import SteppedWorker

__all__ = [
    "Faults",
    "Killed",
    "MemoryCluster",
    "MemoryKafka",
    "SimulatedClock",
    "SteppedBackground",
    "SteppedCalls",
    "SteppedWorker",
]
