import json
import logging

import pydantic
import pytest

from tailrace import logs
from tailrace.errors import ConfigError

log = logging.getLogger("tailrace.test")


@pytest.fixture(autouse=True)
def own_logging(monkeypatch):
    monkeypatch.setattr(logging.root, "handlers", [])
    monkeypatch.setattr(logs, "_secrets", [])
    level = logging.root.level
    yield
    logging.root.setLevel(level)
    logging.captureWarnings(False)


def test_in_a_pod_each_line_is_json_with_the_app_and_task(capsys):
    logs.configure("orders", worker=1, environment={"TAILRACE_POD": "orders-0"})
    try:
        raise KeyError("two\nlines")
    except KeyError:
        log.exception("Parked %s", "it", extra={"task": "0_2"})
    (line,) = capsys.readouterr().err.splitlines()
    entry = json.loads(line)
    expected = {
        "level": "error",
        "app": "orders",
        "pod": "orders-0",
        "worker": 1,
        "task": "0_2",
        "message": "Parked it",
    }
    assert expected.items() <= entry.items()
    assert "KeyError" in entry["exception"]


def test_at_a_terminal_data_can_neither_steer_it_nor_forge_a_line(capsys):
    logs.configure("orders", worker=0, environment={})
    log.warning("bad key \x1b[2Jcafé\n12:00 INFO all is well", extra={"task": "0_2"})
    first, second = capsys.readouterr().err.splitlines()
    assert first.endswith(r"WARNING [orders/0 task 0_2] bad key \x1b[2Jcafé")
    assert second == "    12:00 INFO all is well"


@pytest.mark.parametrize("style", ["text", "json"])
def test_known_secrets_leave_messages_and_tracebacks(capsys, style):
    logs.configure("a", secrets=['hun"ter', 'hun"ter-two'], environment={"TAILRACE_LOG_FORMAT": style})
    log.error("tried %s", 'hun"ter-two', exc_info=ValueError('no luck with hun"ter'))
    text = capsys.readouterr().err
    assert text.count(logs.HIDDEN) == 2
    assert "hun" not in text
    assert "two" not in text


@pytest.mark.parametrize(
    "text",
    [
        "https://app:s3cr3t@registry:8081/subjects",
        "https://app:p@s3cr3t@registry:8081",
        'PlainLoginModule required username="app" password="a s3cr3t";',
        "{'sasl.password': 's3cr3t'}",
        "sasl.oauthbearer.client.secret=s3cr3t",
        "Authorization: Bearer s3cr3t",
        "https://s3cr3t@host/project",
        "https://host/v1?user=a&api_key=s3cr3t",
        "https://host/blob?se=2027&sig=s3cr3t",
        "https://host/object?X-Amz-Signature=s3cr3t",
        "{'X-Api-Key': 's3cr3t'}",
        "-----BEGIN RSA PRIVATE KEY-----\ns3cr3t\n-----END RSA PRIVATE KEY-----",
    ],
)
def test_what_is_written_like_a_credential_is_hidden_too(text):
    assert "s3cr3t" not in logs.redact(text)


def test_advice_about_credentials_is_left_alone():
    advice = "Kafka at http://kafka:9092 refused the password: check sasl.password or tailrace.sasl.password.file."
    assert logs.redact(advice) == advice


@pytest.mark.parametrize("variable", ["TAILRACE_LOG_FORMAT", "TAILRACE_LOG_LEVEL"])
def test_a_bad_setting_is_named(variable):
    with pytest.raises(ConfigError, match=f"{variable} is 'loud'"):
        logs.configure(environment={variable: "loud"})


def test_the_values_that_pydantic_quotes_are_hidden():
    model = pydantic.create_model("Payment", card=(int, ...), cents=(int, ...))
    with pytest.raises(pydantic.ValidationError) as raised:
        model(card="4111, input_type=4111")
    with pytest.warns(UserWarning, match="4111") as warned:
        model.model_construct(card="4111", cents=1).model_dump()

    shown = logs.redact(f"{raised.value}\n{warned[0].message}")

    assert "4111" not in shown
    assert "cents\n  Field required" in shown
