"""Why a request was not met, as an exception and as it travels."""

from http import HTTPStatus
from typing import TypeVar

import msgspec

from tailrace.errors import MALFORMED, TailraceError

T = TypeVar("T")


class Refusal(msgspec.Struct):
    """The body of every error response."""

    reason: str
    message: str
    retryable: bool = False


class Refused(TailraceError):
    def __init__(self, status: int, reason: str, message: str) -> None:
        super().__init__(message)
        self.status = int(status)
        self.reason = reason

    @property
    def retryable(self) -> bool:
        return self.status in (HTTPStatus.SERVICE_UNAVAILABLE, HTTPStatus.TOO_MANY_REQUESTS)

    @property
    def body(self) -> Refusal:
        return Refusal(self.reason, str(self), self.retryable)

    @staticmethod
    def from_response(status: int, body: bytes) -> "Refused":
        try:
            refusal = msgspec.json.decode(body, type=Refusal)
        except MALFORMED:
            return Refused(status, "UnexpectedResponse", f"The answer, HTTP {status}, is not from a Tailrace app.")
        return Refused(status, refusal.reason, refusal.message)


def bad_request(reason: str, message: str) -> Refused:
    return Refused(HTTPStatus.BAD_REQUEST, reason, message)


def unavailable(message: str) -> Refused:
    return Refused(HTTPStatus.SERVICE_UNAVAILABLE, "Unavailable", message)


class Reply(msgspec.Struct, array_like=True):
    """A worker's reply: what was asked for, or a `Refusal`."""

    status: int
    body: msgspec.Raw

    @staticmethod
    def of(result: object) -> "Reply":
        status, body = (result.status, result.body) if isinstance(result, Refused) else (200, result)
        return Reply(status, msgspec.Raw(msgspec.msgpack.encode(body)))

    @staticmethod
    def open(data: bytes, expected: type[T]) -> T:
        reply = msgspec.msgpack.decode(data, type=Reply)
        if reply.status != HTTPStatus.OK:
            refusal = msgspec.msgpack.decode(reply.body, type=Refusal)
            raise Refused(reply.status, refusal.reason, refusal.message)
        return msgspec.msgpack.decode(reply.body, type=expected)
