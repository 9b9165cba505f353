import ctypes
import re
import subprocess
import sys
from pathlib import Path
from typing import get_args

import confluent_kafka
import pytest

from tailrace.config import Config, Role, java, librdkafka
from tailrace.errors import ConfigError

REQUIRED = {"application.id": "app", "bootstrap.servers": "kafka:9092"}
SCRAM = {"security.protocol": "SASL_SSL", "sasl.mechanism": "SCRAM-SHA-512"}


def parse(properties):
    return Config.parse(REQUIRED | properties)


def error(properties):
    with pytest.raises(ConfigError) as raised:
        parse(properties)
    return str(raised.value)


def test_a_java_users_properties_carry_over():
    config = parse(
        {
            "processing.guarantee": "exactly_once_v2",
            "default.key.serde": "org.apache.kafka.common.serialization.Serdes$StringSerde",
            "default.value.serde": "org.apache.kafka.common.serialization.Serdes$LongSerde",
            "default.deserialization.exception.handler": "org.apache.kafka.streams.errors.LogAndFailExceptionHandler",
            "cache.max.bytes.buffering": 0,
            "num.stream.threads": "3",
            "producer.acks": "all",
            "producer.max.request.size": 5_000_000,
            "consumer.fetch.max.wait.ms": 7,
            "consumer.session.timeout.ms": 6000,
            "main.consumer.auto.offset.reset": "latest",
            "topic.min.insync.replicas": 2,
            "receive.buffer.bytes": -1,
            "ssl.endpoint.identification.algorithm": "",
            "sasl.jaas.config": 'org.apache.kafka.common.security.scram.ScramLoginModule required username="u" '
            'password="a \\"b\\";=c";',
            "metrics.recording.level": "DEBUG",
            **SCRAM,
        }
    )
    assert (config.exactly_once, config.key_serde, config.value_serde) == (True, "String", "Long")
    assert (config.folding, config.workers, config.offset_reset) == (False, 3, "latest")
    assert config.topic_settings == {"min.insync.replicas": "2"}
    assert config.client("producer")["message.max.bytes"] == 5_000_000
    assert config.client("restore")["fetch.wait.max.ms"] == 7
    assert config.client("member")["session.timeout.ms"] == 6000
    assert config.client("admin")["sasl.password"] == 'a "b";=c'
    assert config.client("admin")["ssl.endpoint.identification.algorithm"] == "none"
    assert config.warnings == ("metrics.recording.level has no effect: metrics are served at /metrics.",)


def test_the_most_particular_prefix_wins_and_each_client_gets_only_its_own():
    config = parse(
        {"restore.consumer.fetch.min.bytes": 3, "consumer.fetch.min.bytes": 2, "fetch.min.bytes": 1, "linger.ms": 9}
    )
    assert [config.client(role).get("fetch.min.bytes") for role in ("restore", "consumer", "producer")] == [3, 2, None]
    assert [config.client(role).get("linger.ms") for role in ("producer", "consumer", "admin")] == [9, None, None]


def test_restoring_never_inherits_the_offset_policy():
    assert parse({"auto.offset.reset": "latest"}).client("restore")["auto.offset.reset"] == "error"


@pytest.mark.parametrize(
    ("wrong", "right"),
    [
        ("comit.interval.ms", "commit.interval.ms"),
        ("num_standby_replicas", "num.standby.replicas"),
        ("producer.lingr.ms", "producer.linger.ms"),
        ("BOOTSTRAP_SERVERS", "bootstrap.servers"),
        ("topic.min.insync.replica", "topic.min.insync.replicas"),
        ("tailrace.memory", "tailrace.memory.bytes"),
    ],
)
def test_a_misspelt_name_gets_a_suggestion(wrong, right):
    assert error({wrong: "1"}) == f"{wrong!r} is not a property. Did you mean {right!r}?"


@pytest.mark.parametrize(
    ("properties", "message"),
    [
        ({"commit.interval.ms": "fast"}, "commit.interval.ms must be a whole number from 0 to 400000; it is 'fast'."),
        ({"processing.guarantee": "once"}, "must be one of exactly_once, exactly_once_v2, at_least_once"),
        ({"application.id": "my app"}, "letters, digits"),
        ({"application.id": "a" * 230}, "leaves no room"),
        ({"bootstrap.servers": "kafka:port"}, "HOST:PORT"),
        ({"bootstrap.servers": " "}, "HOST:PORT"),
        ({"bootstrap.servers": None}, "bootstrap.servers is required"),
        ({"compression.type": "zip"}, "must be one of none, gzip"),
        ({"consumer.linger.ms": 1}, "for producers only"),
        ({"default.value.serde": "com.example.OrderSerde"}, "pass any other as key= or value="),
        ({"acks": 1}, "exactly-once state depends on it"),
        ({"consumer.group.id": "other"}, "the group is application.id"),
        ({"deserialization.exception.handler": "x.LogAndContinueExceptionHandler"}, "on_error="),
        ({"ssl.truststore.location": "/etc/trust.jks"}, "keytool"),
        ({"security.protocol": "SASL_SSL"}, "sasl.mechanism is required"),
        (SCRAM, "needs sasl.username"),
        ({"ssl.ca.location": "/etc/ca.pem"}, "nothing would be encrypted"),
        ({"commit.interval.ms": 5000, "transaction.timeout.ms": 2000}, "must be longer than commit.interval.ms"),
    ],
)
def test_a_bad_value_says_what_is_wanted(properties, message):
    assert message in error(properties)


def test_every_mistake_is_reported_at_once():
    assert len(error({"lingr.ms": 1, "poll.ms": "x", "acks": 0}).splitlines()) == 3


@pytest.mark.parametrize(
    ("given", "expected"),
    [
        ("a:1, b:2 ,", "a:1,b:2"),
        ("PLAINTEXT://a:1,SASL_SSL://b:2", "a:1,b:2"),
        ("a b:2", "a:9092,b:2"),
        (["[::1]:1", "10.0.0.1:2"], "[::1]:1,10.0.0.1:2"),
    ],
)
def test_broker_lists(given, expected):
    assert parse({"bootstrap.servers": given}).client("admin")["bootstrap.servers"] == expected


def test_credentials_are_in_no_repr_or_error():
    properties = SCRAM | {
        "sasl.jaas.config": 'PlainLoginModule required username="u" password="hunter1";',
        "ssl.key.password": "hunter2",
        "basic.auth.user.info": "u:hunter3",
        "schema.registry.url": "https://u:hunter4@registry",
    }
    config = parse(properties)
    assert "hunter" not in repr(config)
    assert "SCRAM-SHA-512" in repr(config)
    assert {"hunter1", "hunter2", "hunter3", "hunter4"} <= config.secrets
    assert "hunter" not in error({"sasl.jaas.config": 'password="hunter1"', "sasl.pasword": "hunter2"})
    assert "hunter" not in error({"bootstrap.servers": "u:hunter1@kafka:9092"})


def test_credential_files_are_read_each_time_a_client_opens(tmp_path):
    password = tmp_path / "password"
    config = parse(SCRAM | {"sasl.username": "u", "tailrace.sasl.password.file": password, "ssl.ca.location": "/ca"})
    assert set(config.credential_files) == {password, Path("/ca")}
    with pytest.raises(ConfigError, match="Cannot read the credentials"):
        config.client("admin")
    for secret in ("first", " second "):
        password.write_text(f"{secret}\n")
        assert config.client("admin")["sasl.password"] == secret


def test_a_long_commit_interval_lengthens_the_transaction_timeout():
    assert parse({"commit.interval.ms": 120_000}).transaction_timeout_ms == 240_000


def test_properties_are_checked_without_loading_kafka_rocksdb_or_tls():
    code = "import sys, tailrace.config; sys.exit(bool({'confluent_kafka', 'rocksdict', 'ssl'} & set(sys.modules)))"
    assert subprocess.run([sys.executable, "-c", code], check=False).returncode == 0


def librdkafka_accepts(name, value):
    library = ctypes.CDLL(confluent_kafka.cimpl.__file__)
    library.rd_kafka_conf_new.restype = ctypes.c_void_p
    conf, reason = ctypes.c_void_p(library.rd_kafka_conf_new()), ctypes.create_string_buffer(512)
    result = library.rd_kafka_conf_set(conf, name.encode(), str(value).lower().encode(), reason, 512)
    library.rd_kafka_conf_destroy(conf)
    return {0: True, -1: False, -2: "unknown"}[result]


def test_librdkafka_knows_every_name_that_is_passed_on():
    names = librdkafka.COMMON | librdkafka.CONSUMER | librdkafka.PRODUCER
    assert [name for name in names if librdkafka_accepts(name, 1) == "unknown"] == []
    assert librdkafka_accepts("lingr.ms", 1) == "unknown"


@pytest.mark.parametrize("role", get_args(Role))
@pytest.mark.parametrize("memory", ["1", "64Gi"])
def test_librdkafka_accepts_the_defaults(role, memory):
    settings = parse({"tailrace.memory.bytes": memory}).client(role)
    assert [name for name, value in settings.items() if librdkafka_accepts(name, value) is not True] == []


def test_the_docs_list_every_property_of_the_engine():
    page = (Path(__file__).parents[3] / "docs" / "properties.md").read_text()
    names = {field.metadata["name"] for field in Config.__dataclass_fields__.values() if field.metadata}
    assert (names | set(java.FIXED)) - set(re.findall(r"`([a-z.]+)`", page)) == set()


def test_where_inputs_start_is_the_main_consumers_setting_alone():
    others = parse({"restore.consumer.auto.offset.reset": "latest", "global.consumer.auto.offset.reset": "latest"})
    assert (others.offset_reset, len(others.warnings)) == (None, 2)
    both = parse({"main.consumer.auto.offset.reset": "earliest", "consumer.auto.offset.reset": "latest"})
    assert both.offset_reset == "earliest"
