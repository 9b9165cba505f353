"""Reads a topic's id from its description, and frees it.

confluent-kafka 2.16 keeps one reference too many to each id that it describes. A worker describes its topics every few
seconds, so it would grow for as long as it ran.
"""

import ctypes
import sys

from confluent_kafka.admin import TopicDescription


def take_topic_id(description: TopicDescription) -> str:
    """The description no longer has its id afterwards."""
    topic_id, unshared = vars(description).pop("topic_id"), object()
    if sys.getrefcount(topic_id) == sys.getrefcount(unshared) + 1:  # false once the library is mended
        ctypes.pythonapi.Py_DecRef(ctypes.py_object(topic_id))
    return str(topic_id)
