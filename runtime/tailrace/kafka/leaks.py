"""Frees what confluent-kafka 2.16 keeps one reference too many to. A worker would grow for as long as it ran."""

import ctypes
import sys

from confluent_kafka import KafkaError
from confluent_kafka.admin import TopicDescription

_TPFLAGS_BASE_EXC_SUBCLASS = 1 << 30


def take_topic_id(description: TopicDescription) -> str:
    """Reads a topic's id, and frees it. The description no longer has one afterwards."""
    topic_id, unshared = vars(description).pop("topic_id"), object()
    if sys.getrefcount(topic_id) == sys.getrefcount(unshared) + 1:  # false once the library is mended
        ctypes.pythonapi.Py_DecRef(ctypes.py_object(topic_id))
    return str(topic_id)


def drop_context(error: KafkaError) -> None:
    """An error that the client raises is never freed. If another exception was being handled then, Python 3.11 makes
    that the error's context, whose frames keep a lost producer and its threads. The context has no attribute to clear.
    """
    if type(error).__flags__ & _TPFLAGS_BASE_EXC_SUBCLASS:
        ctypes.pythonapi.PyException_SetContext(ctypes.py_object(error), None)
