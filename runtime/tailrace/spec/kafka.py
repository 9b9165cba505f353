"""`spec.kafka`. The default key names are those of Strimzi's Secrets."""

import re
from typing import Annotated, Literal

from pydantic import Field, PlainSerializer

from tailrace.secrecy import asks_for_tls
from tailrace.spec.fields import DataKey, Matches, Model, ObjectName, Rule

_PORT = "([1-9][0-9]{0,3}|[1-5][0-9]{4}|6[0-4][0-9]{3}|65[0-4][0-9]{2}|655[0-2][0-9]|6553[0-5])"  # 1 to 65535
_SERVER = rf"([A-Za-z_]+://)?([-._a-zA-Z0-9]+|\[[0-9a-fA-F:.]+\])(:{_PORT})?"
_SEPARATOR = r"[, \t\r\n]"


def _as_plain_list(servers: str) -> str:
    return ",".join(server.rpartition("://")[2] for server in re.split(_SEPARATOR, servers) if server)


_Servers = Annotated[
    str,
    Field(max_length=2048),
    Matches(
        f"{_SEPARATOR}*{_SERVER}({_SEPARATOR}+{_SERVER})*{_SEPARATOR}*",
        "must be HOST:PORT, or several with commas between, such as kafka:9092",
    ),
    PlainSerializer(_as_plain_list),  # so that respelling the same brokers makes no new revision
]
_Url = Annotated[str, Field(max_length=2048), Matches("https?://[!-~]+", "must start with http:// or https://")]


class Tls(Model):
    ca_secret: ObjectName | None = None
    """The Secret with the brokers' certificate authority. Default: those that the image trusts."""
    ca_key: DataKey = "ca.crt"
    """Its key for the PEM certificate."""
    client_secret: ObjectName | None = None
    """The Secret with the app's own certificate, for mutual TLS."""
    certificate_key: DataKey = "user.crt"
    """Its key for the PEM certificate."""
    private_key_key: DataKey = "user.key"
    """Its key for the PEM private key."""


class Sasl(Model):
    rules = (
        Rule(
            "has(self.username) != has(self.usernameKey)",
            "set one of username and usernameKey",
            lambda sasl: (sasl.username is None) != (sasl.username_key is None),
        ),
    )

    mechanism: Literal["PLAIN", "SCRAM-SHA-256", "SCRAM-SHA-512"]
    """For any other mechanism, set librdkafka's properties in `config` and `secretConfig`."""
    secret: ObjectName
    """The Secret with the password. A change to it rolls the pods."""
    username: Annotated[str, Field(min_length=1, max_length=253)] | None = None
    """The user's name."""
    username_key: DataKey | None = None
    """The Secret's key for the user's name, in place of `username`."""
    password_key: DataKey = "password"
    """The Secret's key for the password."""


class SchemaRegistry(Model):
    url: _Url
    """The registry's address."""
    secret: ObjectName | None = None
    """The Secret for basic authentication."""
    username_key: DataKey = "username"
    """Its key for the user's name."""
    password_key: DataKey = "password"
    """Its key for the password."""


class Kafka(Model):
    bootstrap_servers: _Servers
    """`host:port`, or several with commas between. The prefix `SSL://` or `SASL_SSL://` turns TLS on."""
    tls: Tls | None = None
    """Turns TLS on; `{}` is enough for a broker with a public certificate."""
    sasl: Sasl | None = None
    """Logs in with a password."""
    schema_registry: SchemaRegistry | None = None
    """For the Avro, Protobuf and JSON Schema serdes."""

    @property
    def addresses(self) -> str:
        return _as_plain_list(self.bootstrap_servers)

    @property
    def uses_tls(self) -> bool:
        return self.tls is not None or asks_for_tls(self.bootstrap_servers)
