"""The property `tailrace.topics`, which is a StreamApp's `spec.topics` as JSON."""

from typing import Annotated

import msgspec

from tailrace.config.values import topic_name


class DeclaredTopic(msgspec.Struct, frozen=True, forbid_unknown_fields=True):
    name: str
    partitions: Annotated[int, msgspec.Meta(ge=1)]
    config: dict[str, str] = {}


def declared_topics(value: str) -> tuple[DeclaredTopic, ...]:
    try:
        topics = msgspec.json.decode(value, type=tuple[DeclaredTopic, ...])
    except msgspec.DecodeError as error:
        raise ValueError(f'must be JSON like [{{"name": "orders", "partitions": 6}}] ({error})') from None
    if len({topic_name(topic.name) for topic in topics}) < len(topics):
        raise ValueError("may name a topic only once")
    return topics
