"""Runs a topology in a test, with the real engine and stores and no broker."""

from tailrace.testing.driver import TopologyTestDriver
from tailrace.testing.topics import InputTopic, OutputTopic

__all__ = ["InputTopic", "OutputTopic", "TopologyTestDriver"]
