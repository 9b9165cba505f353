"""Properties that come from files, and the prefixes that turn TLS on."""

import pytest

from tailrace.config import Config
from tailrace.errors import ConfigError

REQUIRED = {"application.id": "app", "bootstrap.servers": "kafka:9092"}
PLAIN = {"sasl.mechanism": "PLAIN", "sasl.username": "app", "sasl.password": "hunter2"}


@pytest.mark.parametrize(
    ("servers", "others", "protocol"),
    [
        ("SASL_SSL://kafka:9093", PLAIN, "sasl_ssl"),
        ("ssl://kafka:9093", PLAIN, "sasl_ssl"),
        ("a:9093, SSL://b:9093", {}, "ssl"),
        ("SASL_SSL://kafka:9093", {"security.protocol": "SSL"}, "ssl"),
        ("PLAINTEXT://ssl:9092", {}, None),
    ],
)
def test_a_prefix_turns_tls_on(servers, others, protocol):
    config = Config.parse(REQUIRED | {"bootstrap.servers": servers} | others)
    assert {config.client(role).get("security.protocol") for role in ("admin", "producer", "member")} == {protocol}


@pytest.mark.parametrize("name", ["security.protocol", "consumer.security.protocol"])
def test_a_protocol_that_contradicts_the_prefix_is_refused(name):
    with pytest.raises(ConfigError, match=f"asks for TLS, but {name} has none"):
        Config.parse(REQUIRED | PLAIN | {"bootstrap.servers": "SASL_SSL://kafka:9093", name: "SASL_PLAINTEXT"})


def test_a_file_is_read_for_each_new_client_and_its_content_is_a_secret(tmp_path):
    jaas, token = tmp_path / "jaas", tmp_path / "token"
    config = Config.parse(
        REQUIRED
        | {"security.protocol": "SASL_SSL", "sasl.mechanism": "PLAIN", "schema.registry.url": "https://registry"}
        | {"tailrace.file.sasl.jaas.config": jaas, "tailrace.file.bearer.auth.token": token}
    )
    with pytest.raises(ConfigError, match=r"Cannot read the credentials in .*: No such file"):
        config.client("admin")

    token.write_text("t0ken\n")
    for password in ("hunter2", "hunter3"):
        jaas.write_text(f'PlainLoginModule required username="app" password="{password}";\n')
        assert config.client("admin").items() >= {"sasl.username": "app", "sasl.password": password}.items()
        assert config.secrets >= {password, "t0ken"}
    assert config.schema_registry == {"url": "https://registry", "bearer.auth.token": "t0ken"}
    assert config.credential_files == [jaas, token]
    assert str(jaas) not in config.secrets
    assert "hunter" not in f"{config} {config.properties}"

    jaas.write_text("password=hunter4")
    with pytest.raises(ConfigError, match=r"must name the Plain.*it is '\[hidden\]'"):
        config.client("admin")


@pytest.mark.parametrize(
    ("properties", "message"),
    [
        ({"tailrace.file.linger.ms": "/a"}, "'linger.ms' cannot come from a Secret"),
        ({"tailrace.file.ssl.key.pasword": "/a"}, "Did you mean 'ssl.key.password'"),
        ({"tailrace.file.ssl.key.password": "/a", "ssl.key.password": "b"}, "both as a value and as a secret"),
        ({"tailrace.file.ssl.key.pem": "/a"}, "nothing would be encrypted"),
    ],
)
def test_mistakes_are_found_without_reading_the_file(properties, message):
    with pytest.raises(ConfigError, match=message):
        Config.parse(REQUIRED | properties)
