"""An application's properties: Kafka Streams' names, librdkafka's names, and a few `tailrace.*` of our own."""

from tailrace.config.files import parse_assignments, read_properties, write_properties
from tailrace.config.roles import Role
from tailrace.config.settings import Config

__all__ = ["Config", "Role", "parse_assignments", "read_properties", "write_properties"]
