"""Which setting made a broker refuse a record. Its own answer names none."""

from tailrace.ports import AbortNeeded


def explained(failure: AbortNeeded, key: bytes | None, size: int, timestamp: int) -> str:
    """`size` is that of the record's key, value and headers."""
    if failure.name == "INVALID_RECORD" and key is None:
        cause = (
            "The record has no key, and compaction needs one: give it a key with select_key, or take `compact` out of "
            "the topic's cleanup.policy"
        )
    elif failure.name == "MSG_SIZE_TOO_LARGE":
        cause = f"The record has {size:,} bytes: make it smaller, or raise the topic's max.message.bytes"
    elif failure.name == "RECORD_LIST_TOO_LARGE":
        cause = f"The record has {size:,} bytes: make it smaller, or raise the topic's segment.bytes"
    elif failure.name == "INVALID_TIMESTAMP":
        cause = (
            f"Its timestamp, {timestamp}, is further ahead of the broker's clock than the topic's "
            "message.timestamp.after.max.ms, which is an hour from Kafka 4 on, or further behind than its "
            "message.timestamp.before.max.ms. Correct the timestamp, or raise that setting"
        )
    else:
        return str(failure)
    return f"{str(failure).rstrip('.')}. {cause}"
