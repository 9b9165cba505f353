"""What people type: each form reads as what it says, and anything near it is read or gets advice."""

from contextlib import suppress
from datetime import UTC, datetime, timedelta, timezone

import pytest
import typer
from hypothesis import given
from hypothesis import strategies as st

from tailrace import ConfigError
from tailrace.cli.options import parse_position
from tailrace.config import Config, parse_assignments
from tailrace.config.java import jaas_properties
from tailrace.config.values import brokers, size
from tailrace.server.protocol.queries import PARAMETERS, Cursor, Query
from tailrace.server.protocol.refusals import Refused
from tailrace.spec.fields import amount
from tailrace.spec.kafka import Kafka
from tailrace.topology import TaskId
from tests.harness.strategies import BYTES, PARTITIONS, examples, near

few = examples(30)
REQUIRED = {"application.id": "app", "bootstrap.servers": "kafka:9092"}
UNITS = {"": 1, "k": 10**3, "M": 10**6, "G": 10**9, "Ki": 2**10, "Mi": 2**20, "Gi": 2**30, "Ti": 2**40}
PROPERTIES = {
    "application.id": "orders.v2",
    "bootstrap.servers": "SSL://a:1, [::1]:2",
    "commit.interval.ms": "100",
    "default.key.serde": "Serdes$LongSerde",
    "schema.registry.url": "http://u:p@[::1]:8081",
    "state.dir": "~/state",
    "tailrace.allow.state.loss": "true",
    "tailrace.memory.bytes": "512Mi",
}


@pytest.mark.parametrize("name", PROPERTIES)
@examples(20)
@given(data=st.data())
def test_a_property_is_read_or_told_what_it_must_be(name, data):
    try:
        config = Config.parse(REQUIRED | {name: data.draw(near(PROPERTIES[name]))})
    except ConfigError as error:
        assert str(error).startswith((f"{name} must ", f"{name} starts "))
    else:
        assert config.client("producer")["bootstrap.servers"] == brokers(config.bootstrap_servers)
        assert "" not in config.secrets


@pytest.mark.parametrize(
    ("name", "value"),
    [("state.dir", "~nobody-here/state"), ("schema.registry.url", "http:8081"), ("tailrace.memory.bytes", "1\u212a")],
)
def test_what_only_looks_right_is_refused(name, value):
    with pytest.raises(ConfigError, match=f"{name} (must|starts)"):
        Config.parse(REQUIRED | {name: value})


@few
@given(st.integers(0, 10**12), st.sampled_from(list(UNITS)))
def test_a_size_is_the_same_in_a_property_and_in_a_manifest(number, unit):
    assert size(f"{number}{unit}") == size(f" {number} {unit}B") == amount(f"{number}{unit}") == number * UNITS[unit]
    assert Config.parse(REQUIRED | {"tailrace.memory.bytes": float(number)}).memory_bytes == number


@few
@given(
    st.lists(st.tuples(st.sampled_from(["a", "k_1.x-y", "10.0.0.1", "[::1]"]), st.integers(1, 65535)), min_size=1),
    st.sampled_from(["", "PLAINTEXT://", "SASL_SSL://"]),
    st.sampled_from([",", ", ", " ", ",\r\n"]),
)
def test_a_broker_list_is_the_same_in_a_property_and_in_a_manifest(addresses, prefix, separator):
    plain = [f"{host}:{port}" for host, port in addresses]
    typed = " " + "".join(prefix + address + separator for address in plain)

    assert brokers(typed) == Kafka(bootstrapServers=typed).addresses == ",".join(plain)


@few
@given(st.text(), st.text("a\"'\\; =password"))
def test_any_login_survives_jaas_and_a_flag(username, password):
    quoted = [text.replace("\\", "\\\\").replace('"', '\\"') for text in (username, password)]
    jaas = 'org.apache.PlainLoginModule required username="{}" password="{}";'.format(*quoted)

    assert jaas_properties(jaas) == {"sasl.username": username, "sasl.password": password}
    assert parse_assignments([f"sasl.jaas.config={jaas}"]) == {"sasl.jaas.config": jaas}


@few
@given(st.builds(TaskId, PARTITIONS, PARTITIONS), near("0_12"))
def test_task_ids(task, text):
    assert TaskId.parse(str(task)) == task
    with suppress(ValueError):
        assert list(TaskId.parse(text)) == [int(part) for part in text.split("_")]


@few
@given(st.builds(Cursor, BYTES, PARTITIONS))
def test_a_page_token_needs_no_escaping_and_is_refused_when_cut_short(cursor):
    token = str(cursor)

    assert token.replace("-", "").replace("_", "").isalnum()
    assert Query.parse("s", [("cursor", token)]).cursor == cursor
    for length in range(len(token)):
        with pytest.raises(Refused, match="earlier page"):
            Query.parse("s", [("cursor", token[:length])])


_TYPED = near("2026-01-31T12:00:00+01:00", "0001-01-01T00:00:00+23:59", "100", "true", str(Cursor(b"key", 1)))


@given(st.lists(st.tuples(st.sampled_from([*PARAMETERS, "limt"]), _TYPED), min_size=1, max_size=2))
def test_query_parameters_are_read_or_refused_as_a_bad_request(parameters):
    try:
        query = Query.parse("s", parameters)
    except Refused as refusal:
        assert refusal.status == 400
    else:
        assert all(0 <= time < 2**63 for time in (query.from_time, query.to_time, query.as_of) if time is not None)


@few
@given(st.integers(0, 2**47), st.integers(-1439, 1439), _TYPED)
def test_a_time_is_the_same_in_a_query_and_in_a_command(milliseconds, zone_minutes, other):
    instant = datetime(1970, 1, 1, tzinfo=UTC) + timedelta(milliseconds=milliseconds)
    text = instant.astimezone(timezone(timedelta(minutes=zone_minutes))).isoformat()

    assert parse_position(text, "--to") == milliseconds
    for typed in (text, text.replace("+", " "), str(milliseconds)):
        assert Query.parse("s", [("as_of", typed)]).as_of == milliseconds
    with suppress(typer.BadParameter):
        assert other in ("earliest", "latest") or parse_position(other, "--to") >= 0
