"""Turn librdkafka's errors into a cause and a remedy."""

import re
from collections.abc import Iterator
from contextlib import contextmanager

from confluent_kafka import KafkaError, KafkaException

from tailrace.kafka.leaks import drop_context
from tailrace.ports import ACL_ADVICE, KafkaTrouble
from tailrace.spec.status import Reason

BEFORE_FIRST_ANSWER = "in state APIVERSION_QUERY"
PRODUCER_ERRORS = KafkaException, SystemError
"""confluent-kafka goes on with its callbacks while a fatal error is pending, and Python then raises `SystemError`."""
_DENIED = {
    KafkaError.TOPIC_AUTHORIZATION_FAILED: "the topic",
    KafkaError.GROUP_AUTHORIZATION_FAILED: "the consumer group",
    KafkaError.TRANSACTIONAL_ID_AUTHORIZATION_FAILED: "the transactional id",
    KafkaError.CLUSTER_AUTHORIZATION_FAILED: "the cluster",
}
_TIMINGS = re.compile(r" \(after \d+ms in state .*")


def error_of(exception: BaseException) -> KafkaError:
    if not isinstance(exception, KafkaException):
        cause = exception.__cause__
        return KafkaError(KafkaError._FATAL, str(exception), fatal=True) if cause is None else error_of(cause)
    error = exception.args[0]
    if not isinstance(error, KafkaError):
        return KafkaError(KafkaError.UNKNOWN, str(error))
    drop_context(error)
    return error


@contextmanager
def ignoring_errors() -> Iterator[None]:
    """As `suppress(*PRODUCER_ERRORS)`, but it leaves nothing behind: see `drop_context`."""
    try:
        yield
    except PRODUCER_ERRORS as exception:
        error_of(exception)


def denial(error: KafkaError, doing: str) -> KafkaTrouble | None:
    """What to tell the user if this error is a missing ACL."""
    if error.code() not in _DENIED:
        return None
    message = f"Kafka refused to {doing}: an ACL on {_DENIED[error.code()]} is missing. {ACL_ADVICE}"
    return KafkaTrouble(Reason.AUTHORIZATION_FAILED, message)


def connection_trouble(error: KafkaError, servers: str) -> KafkaTrouble | None:
    """What to tell the user if this error is a failure to connect."""
    code, detail = error.code(), _TIMINGS.sub("", error.str())
    if code == KafkaError._AUTHENTICATION or "SASL authentication" in detail:
        advice = "Check the user name, the password or token, and sasl.mechanism."
        return KafkaTrouble(Reason.AUTHENTICATION_FAILED, f"Kafka rejected the credentials. {advice} ({detail})")
    if "certificate verify failed" in detail:
        message = (
            "The broker's certificate is not trusted. Set ssl.ca.location (in a StreamApp, kafka.tls.caSecret) to the "
            "authority that signed it, and connect by a host name that it lists."
        )
        return KafkaTrouble(Reason.AUTHENTICATION_FAILED, f"{message} ({detail})")
    if re.search(r"alert.*(certificate|unknown ca)", detail):
        message = (
            "The broker did not accept this client's certificate. Set ssl.certificate.location and ssl.key.location "
            "(in a StreamApp, kafka.tls.clientSecret) to one that it trusts."
        )
        return KafkaTrouble(Reason.AUTHENTICATION_FAILED, f"{message} ({detail})")
    if code in (KafkaError._TRANSPORT, KafkaError._RESOLVE, KafkaError._SSL):
        # A listener that speaks another protocol accepts the connection, and then drops it.
        dropped = code == KafkaError._SSL or BEFORE_FIRST_ANSWER in error.str()
        return unreachable(servers, detail, check="security.protocol" if dropped else "bootstrap.servers")
    return None


def unreachable(servers: str, detail: str, *, check: str = "bootstrap.servers") -> KafkaTrouble:
    return KafkaTrouble(
        Reason.BROKER_UNREACHABLE,
        f"Cannot reach Kafka at {servers}. Check {check}, and that the brokers are up. ({detail})",
    )


def fetch_trouble(error: KafkaError, partition: tuple[str, int]) -> KafkaTrouble | None:
    """What to tell the user if this error stops a partition. librdkafka gets over the rest by itself."""
    name = f"{partition[0]}/{partition[1]}"
    if error.code() in (KafkaError._AUTO_OFFSET_RESET, KafkaError._LOG_TRUNCATION, KafkaError.OFFSET_OUT_OF_RANGE):
        return KafkaTrouble(Reason.OFFSETS_LOST, f"{name} no longer has the offset that was being read.")
    if error.code() in (KafkaError._BAD_MSG, KafkaError._BAD_COMPRESSION, KafkaError._NOT_IMPLEMENTED):
        # librdkafka steps over a batch that it cannot read, which would lose its records.
        return KafkaTrouble(Reason.TOPIC_MISMATCH, f"A batch of records in {name} cannot be read: {error.str()}")
    return denial(error, f"read topic {partition[0]}")
