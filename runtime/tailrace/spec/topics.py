"""An entry of `spec.topics`."""

from typing import Annotated

from pydantic import Field

from tailrace.spec.fields import Matches, Model, Settings

_TopicName = Annotated[
    str,
    Field(max_length=249),
    Matches("[-._a-zA-Z0-9]*[-_a-zA-Z0-9][-._a-zA-Z0-9]*", "must be a topic's name: letters, digits, '-', '_' and '.'"),
]


class Topic(Model):
    name: _TopicName
    """The topic's name."""
    partitions: Annotated[int, Field(ge=1, le=100_000)]
    """Its partitions. An input's count limits how many workers can share the work."""
    config: Settings = Field(default_factory=dict)
    """Kafka's settings for it, such as `retention.ms`. A table's input has `cleanup.policy: compact` by default."""
