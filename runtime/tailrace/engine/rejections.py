"""Which setting made a broker refuse a record. Its own answer names none."""

from tailrace.errors import TailraceError
from tailrace.ports import AbortNeeded


class RecordRejected(TailraceError):
    """The broker does not accept this record. `remedy` has nothing of its content, so a status may show it."""

    def __init__(self, message: str, remedy: str | None = None) -> None:
        super().__init__(message if remedy is None else f"{message.rstrip('.')}. {remedy}")
        self.remedy = remedy


def remedy_for(failure: AbortNeeded, key: bytes | None, size: int) -> str | None:
    """`size` is that of the record's key, value and headers."""
    match failure.name:
        case "INVALID_RECORD" if key is None:
            return (
                "The record has no key, and compaction needs one: give it a key with select_key, or take `compact` "
                "out of the topic's cleanup.policy"
            )
        case "MSG_SIZE_TOO_LARGE":
            return f"The record has {size:,} bytes: make it smaller, or raise the topic's max.message.bytes"
        case "RECORD_LIST_TOO_LARGE":
            return f"The record has {size:,} bytes: make it smaller, or raise the topic's segment.bytes"
        case "INVALID_TIMESTAMP":
            return (
                "The record is dated further ahead than the topic's message.timestamp.after.max.ms, which is an hour "
                "from Kafka 4 on, or further back than its message.timestamp.before.max.ms: correct the timestamp, or "
                "raise that setting"
            )
    return None


def with_clients_remedy(error: Exception) -> Exception:
    """For an error from sending. The client itself refuses a record that is over its limit, and names no setting."""
    if isinstance(error, TailraceError) or "MSG_SIZE_TOO_LARGE" not in str(error):
        return error
    rejected = RecordRejected("The record is too large to send", "Make it smaller, or raise max.request.size")
    rejected.__cause__ = error
    return rejected
