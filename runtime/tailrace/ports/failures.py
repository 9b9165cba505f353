"""How the ports fail. Each kind says what the caller must do next."""

from typing import Literal

from tailrace.errors import TailraceError
from tailrace.spec.status import Reason

ACL_ADVICE = "`tailrace acls` prints the ACLs that the application needs."

Rejection = Literal["record", "timestamp", "topic", "partition", "unknown"]
"""What a broker objected to in a record. "unknown" is for a failed delivery whose report has not been seen."""


class KafkaTrouble(TailraceError):
    """Kafka could not be reached, or refused. Trying again later may work."""

    def __init__(self, reason: Reason, message: str) -> None:
        super().__init__(message)
        self.reason = reason


class RequestFailed(KafkaTrouble):
    """One request has failed, with this error code of Kafka's or of its client's."""

    def __init__(self, reason: Reason, message: str, code: int) -> None:
        super().__init__(reason, message)
        self.code = code


class TransactionFailed(Exception):
    """`name` is the error's in Kafka's terms. `problem` is set if trying again cannot help until a person acts."""

    def __init__(
        self,
        message: str,
        name: str = "UNKNOWN",
        *,
        fenced: bool = False,
        rejection: Rejection | None = None,
        problem: KafkaTrouble | None = None,
    ) -> None:
        super().__init__(message)
        self.name, self.fenced, self.rejection, self.problem = name, fenced, rejection, problem

    def as_lost(self) -> "IncarnationLost":
        """The same failure, where it has left the producer unusable."""
        return IncarnationLost(str(self), self.name, fenced=self.fenced, problem=self.problem)


class AbortNeeded(TransactionFailed):
    """Nothing was committed. After `abort`, the producer can be used again."""


class IncarnationLost(TransactionFailed):
    """The producer is finished, and a commit that was in flight may or may not have happened."""


class Superseded(Exception):
    """A plan writer is finished, as when another is opened. Its last write may or may not have happened."""
