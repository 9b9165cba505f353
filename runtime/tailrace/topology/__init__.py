"""The graph of steps, and what follows from it: sub-topologies, internal topics, partition counts and the lock."""

from tailrace.topology.blueprint import Blueprint, InternalTopic, SubTopology
from tailrace.topology.lock import Lock
from tailrace.topology.partitioning import Partitioning
from tailrace.topology.task_id import TaskId
from tailrace.topology.topology import Topology

__all__ = ["Blueprint", "InternalTopic", "Lock", "Partitioning", "SubTopology", "TaskId", "Topology"]
