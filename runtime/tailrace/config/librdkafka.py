"""The librdkafka properties that a user may set, by the kind of client that takes them.

Kept as a table so that properties can be checked with no client, and compared with the library by a test.
"""

from collections.abc import Callable

from tailrace.config.values import boolean, integer, one_of

Readers = dict[str, Callable[[str], object]]

_INT32 = 2**31 - 1


def _words(choices: str) -> Callable[[str], str]:
    return one_of({word: word for word in choices.split()})


COMMON: Readers = {
    "api.version.request.timeout.ms": integer(1, 300_000),
    "broker.address.family": _words("any v4 v6"),
    "broker.address.ttl": integer(0, 86_400_000),
    "client.dns.lookup": _words("use_all_dns_ips resolve_canonical_bootstrap_servers_only"),
    "client.rack": str.strip,
    "connections.max.idle.ms": integer(0, _INT32),
    "debug": str.strip,
    "enable.metrics.push": boolean,
    "enable.random.seed": boolean,
    "enable.sasl.oauthbearer.unsecure.jwt": boolean,
    "enable.ssl.certificate.verification": boolean,
    "https.ca.location": str.strip,
    "https.ca.pem": str,
    "log.connection.close": boolean,
    "log_level": integer(0, 7),
    "max.in.flight.requests.per.connection": integer(1, 1_000_000),
    "message.copy.max.bytes": integer(0, 1_000_000_000),
    "message.max.bytes": integer(1000, 1_000_000_000),
    "metadata.max.age.ms": integer(1, 86_400_000),
    "metadata.recovery.rebootstrap.trigger.ms": integer(0, _INT32),
    "metadata.recovery.strategy": _words("none rebootstrap"),
    "plugin.library.paths": str.strip,
    "receive.message.max.bytes": integer(1000, _INT32),
    "reconnect.backoff.max.ms": integer(0, 3_600_000),
    "reconnect.backoff.ms": integer(0, 3_600_000),
    "retry.backoff.max.ms": integer(1, 300_000),
    "retry.backoff.ms": integer(1, 300_000),
    "sasl.mechanism": _words("PLAIN SCRAM-SHA-256 SCRAM-SHA-512 OAUTHBEARER"),
    "sasl.oauthbearer.assertion.algorithm": _words("RS256 ES256"),
    "sasl.oauthbearer.assertion.claim.aud": str.strip,
    "sasl.oauthbearer.assertion.claim.exp.seconds": integer(1, _INT32),
    "sasl.oauthbearer.assertion.claim.iss": str.strip,
    "sasl.oauthbearer.assertion.claim.jti.include": boolean,
    "sasl.oauthbearer.assertion.claim.nbf.seconds": integer(0, _INT32),
    "sasl.oauthbearer.assertion.claim.sub": str.strip,
    "sasl.oauthbearer.assertion.file": str.strip,
    "sasl.oauthbearer.assertion.jwt.template.file": str.strip,
    "sasl.oauthbearer.assertion.private.key.file": str.strip,
    "sasl.oauthbearer.assertion.private.key.passphrase": str,
    "sasl.oauthbearer.assertion.private.key.pem": str,
    "sasl.oauthbearer.client.id": str.strip,
    "sasl.oauthbearer.client.secret": str,
    "sasl.oauthbearer.config": str.strip,
    "sasl.oauthbearer.extensions": str.strip,
    "sasl.oauthbearer.grant.type": _words("client_credentials urn:ietf:params:oauth:grant-type:jwt-bearer"),
    "sasl.oauthbearer.metadata.authentication.type": _words("none azure_imds aws_iam"),
    "sasl.oauthbearer.method": _words("default oidc"),
    "sasl.oauthbearer.scope": str.strip,
    "sasl.oauthbearer.sub.claim.name": str.strip,
    "sasl.oauthbearer.token.endpoint.url": str.strip,
    "sasl.password": str,
    "sasl.username": str.strip,
    "security.protocol": _words("plaintext ssl sasl_plaintext sasl_ssl"),
    "socket.connection.setup.timeout.ms": integer(1000, _INT32),
    "socket.keepalive.enable": boolean,
    "socket.max.fails": integer(0, 1_000_000),
    "socket.nagle.disable": boolean,
    "socket.receive.buffer.bytes": integer(0, 100_000_000),
    "socket.send.buffer.bytes": integer(0, 100_000_000),
    "socket.timeout.ms": integer(10, 300_000),
    "ssl.ca.certificate.stores": str.strip,
    "ssl.ca.location": str.strip,
    "ssl.ca.pem": str,
    "ssl.certificate.location": str.strip,
    "ssl.certificate.pem": str,
    "ssl.cipher.suites": str.strip,
    "ssl.crl.location": str.strip,
    "ssl.curves.list": str.strip,
    "ssl.endpoint.identification.algorithm": _words("none https"),
    "ssl.engine.id": str.strip,
    "ssl.engine.location": str.strip,
    "ssl.key.location": str.strip,
    "ssl.key.password": str,
    "ssl.key.pem": str,
    "ssl.keystore.location": str.strip,
    "ssl.keystore.password": str,
    "ssl.providers": str.strip,
    "ssl.sigalgs.list": str.strip,
    "topic.metadata.propagation.max.ms": integer(0, 3_600_000),
    "topic.metadata.refresh.fast.interval.ms": integer(1, 60_000),
    "topic.metadata.refresh.interval.ms": integer(-1, 3_600_000),
    "topic.metadata.refresh.sparse": boolean,
}

CONSUMER: Readers = {
    "check.crcs": boolean,
    "coordinator.query.interval.ms": integer(1, 3_600_000),
    "fetch.error.backoff.ms": integer(0, 300_000),
    "fetch.max.bytes": integer(0, 2_147_483_135),
    "fetch.min.bytes": integer(0, _INT32),
    "fetch.queue.backoff.ms": integer(0, 300_000),
    "fetch.wait.max.ms": integer(0, 300_000),
    "max.partition.fetch.bytes": integer(1, 1_000_000_000),
    "queued.max.messages.kbytes": integer(1, 2_097_151),
    "queued.min.messages": integer(1, 10_000_000),
}

PRODUCER: Readers = {
    "batch.num.messages": integer(1, 1_000_000),
    "batch.size": integer(1, _INT32),
    "compression.level": integer(-1, 12),
    "compression.type": _words("none gzip snappy lz4 zstd"),
    "linger.ms": integer(0, 900_000),
    "message.timeout.ms": integer(0, _INT32),
    "queue.buffering.backpressure.threshold": integer(1, 1_000_000),
    "request.timeout.ms": integer(1, 900_000),
    "retries": integer(0, _INT32),
    "sticky.partitioning.linger.ms": integer(0, 900_000),
}
