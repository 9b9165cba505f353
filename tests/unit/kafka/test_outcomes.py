import pytest
from confluent_kafka import KafkaError, KafkaException

from tailrace.kafka.incarnation import outcome_of
from tailrace.ports import AbortNeeded, IncarnationLost


@pytest.mark.parametrize(
    ("code", "outcome"),
    [
        ("MSG_SIZE_TOO_LARGE", AbortNeeded),
        ("GROUP_AUTHORIZATION_FAILED", AbortNeeded),
        ("_FENCED", IncarnationLost),
        ("_TIMED_OUT", IncarnationLost),
        ("_MSG_TIMED_OUT", IncarnationLost),
        ("_TRANSPORT", IncarnationLost),
        ("REQUEST_TIMED_OUT", IncarnationLost),
    ],
)
def test_of_abortable_errors_only_a_refusal_lets_the_producer_be_used_again(code, outcome):
    error = KafkaError(getattr(KafkaError, code), txn_requires_abort=True)
    assert type(outcome_of(KafkaException(error))) is outcome


@pytest.mark.parametrize("cause", [KafkaException(KafkaError(KafkaError._FENCED, fatal=True)), None])
def test_a_fatal_error_that_python_has_wrapped_or_lost_ends_the_producer(cause):
    error = SystemError("returned a result with an exception set")
    error.__cause__ = cause
    outcome = outcome_of(error)
    assert (type(outcome), outcome.fenced) == (IncarnationLost, cause is not None)
