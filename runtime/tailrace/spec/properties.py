"""A StreamApp as the properties that its workers run with, in a pod and under `tailrace dev` alike."""

import json
from dataclasses import dataclass

from tailrace.errors import ConfigError
from tailrace.secrecy import FILE_PREFIX
from tailrace.spec.app import Spec, StreamApp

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


def credentials(spec: Spec) -> list[Credential]:
    kafka = spec.kafka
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
    found += [(FILE_PREFIX + each.name, each.secret, each.key, f"config-{each.name}") for each in spec.secret_config]
    return [
        Credential(name, secret, key, file)
        for name, secret, key, file in found
        if secret is not None and key is not None
    ]


def app_properties(app: StreamApp, bootstrap_servers: str | None = None) -> dict[str, str]:
    """The app's properties. With `bootstrap_servers` they are for that plain broker, and need none of its Secrets."""
    spec = app.spec
    properties = dict(spec.config)
    if bootstrap_servers is None:
        properties = _connection(spec) | properties
    else:
        properties = {name: value for name, value in properties.items() if not name.startswith(_CONNECTION_PREFIXES)}
    own = {
        "application.id": app.application_id,
        "bootstrap.servers": bootstrap_servers or spec.kafka.addresses,
        "tailrace.owner": app.owner,
        "processing.guarantee": spec.processing_guarantee,
        "num.standby.replicas": spec.standby_replicas,
        "num.stream.threads": spec.workers,
        "tailrace.topics": json.dumps([topic.as_written() for topic in spec.topics]) if spec.topics else None,
        ALLOW_STATE_LOSS: "true" if spec.upgrade.allow_state_loss else None,
    }
    return properties | {name: str(value) for name, value in own.items() if value is not None}


def _connection(spec: Spec) -> dict[str, str]:
    kafka = spec.kafka
    properties = {each.property_name: f"{CREDENTIALS_DIRECTORY}/{each.file}" for each in credentials(spec)}
    if kafka.uses_tls:
        _refuse_plaintext(spec.config)
        logs_in = kafka.sasl is not None or bool(spec.config.keys() & {"sasl.mechanism", "sasl.mechanisms"})
        properties["security.protocol"] = "SASL_SSL" if logs_in else "SSL"
    if kafka.sasl is not None:
        properties.setdefault("security.protocol", "SASL_PLAINTEXT")
        properties["sasl.mechanism"] = kafka.sasl.mechanism
        if kafka.sasl.username is not None:
            properties["sasl.username"] = kafka.sasl.username
    if kafka.schema_registry is not None:
        properties["schema.registry.url"] = kafka.schema_registry.url
    return properties


def _refuse_plaintext(config: dict[str, str]) -> None:
    for name, value in config.items():
        if name.endswith("security.protocol") and "PLAINTEXT" in value.upper():
            raise ConfigError(f"spec.kafka asks for TLS, but spec.config's {name} has none: remove one of the two")
