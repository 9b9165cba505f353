"""A StreamApp as the properties that its workers run with, in a pod and under `tailrace dev` alike."""

from dataclasses import dataclass

from tailrace.spec.app import StreamApp
from tailrace.spec.kafka import Kafka

CREDENTIALS_DIRECTORY = "/etc/tailrace/credentials"
ALLOW_STATE_LOSS = "tailrace.allow.state.loss"

_CONNECTION_PREFIXES = ("security.", "ssl.", "sasl.", "tailrace.sasl.")


@dataclass(frozen=True)
class Credential:
    """One key of a Secret, which a pod gets as a file. Only that file's path is ever in the properties."""

    property_name: str
    secret: str
    key: str
    file: str


def credentials(kafka: Kafka) -> list[Credential]:
    found: list[tuple[str, str | None, str | None, str]] = []
    if (tls := kafka.tls) is not None:
        found += [
            ("ssl.ca.location", tls.ca_secret, tls.ca_key, "ca.crt"),
            ("ssl.certificate.location", tls.client_secret, tls.certificate_key, "client.crt"),
            ("ssl.key.location", tls.client_secret, tls.private_key_key, "client.key"),
        ]
    if (sasl := kafka.sasl) is not None:
        found += [
            ("tailrace.sasl.username.file", sasl.secret, sasl.username_key, "sasl-username"),
            ("tailrace.sasl.password.file", sasl.secret, sasl.password_key, "sasl-password"),
        ]
    if (registry := kafka.schema_registry) is not None:
        found += [
            ("tailrace.schema.registry.username.file", registry.secret, registry.username_key, "registry-username"),
            ("tailrace.schema.registry.password.file", registry.secret, registry.password_key, "registry-password"),
        ]
    return [
        Credential(name, secret, key, file)
        for name, secret, key, file in found
        if secret is not None and key is not None
    ]


def app_properties(app: StreamApp, bootstrap_servers: str | None = None) -> dict[str, str]:
    """The app's properties. With `bootstrap_servers` they are for that plain broker, and `spec.kafka` is ignored."""
    spec = app.spec
    properties = dict(spec.config)
    if bootstrap_servers is None:
        properties = _connection(spec.kafka) | properties
    else:
        properties = {name: value for name, value in properties.items() if not name.startswith(_CONNECTION_PREFIXES)}
    own = {
        "application.id": app.application_id,
        "bootstrap.servers": bootstrap_servers or spec.kafka.bootstrap_servers,
        "tailrace.owner": app.owner,
        "processing.guarantee": spec.processing_guarantee,
        "num.standby.replicas": spec.standby_replicas,
        "num.stream.threads": spec.workers,
        ALLOW_STATE_LOSS: "true" if spec.upgrade.allow_state_loss else None,
    }
    return properties | {name: str(value) for name, value in own.items() if value is not None}


def _connection(kafka: Kafka) -> dict[str, str]:
    properties = {each.property_name: f"{CREDENTIALS_DIRECTORY}/{each.file}" for each in credentials(kafka)}
    if kafka.sasl is not None:
        properties["security.protocol"] = "SASL_PLAINTEXT" if kafka.tls is None else "SASL_SSL"
        properties["sasl.mechanism"] = kafka.sasl.mechanism
        if kafka.sasl.username is not None:
            properties["sasl.username"] = kafka.sasl.username
    elif kafka.tls is not None:
        properties["security.protocol"] = "SSL"
    if kafka.schema_registry is not None:
        properties["schema.registry.url"] = kafka.schema_registry.url
    return properties
