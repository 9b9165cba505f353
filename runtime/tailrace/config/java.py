"""What becomes of the properties in a Java application's file that librdkafka and the engine do not know by name."""

import re

_SERDES = ("String", "Short", "Integer", "Long", "Float", "Double", "Boolean", "UUID")
SERDES = {name.lower(): name for name in _SERDES} | {"bytes": "Bytes", "bytearray": "Bytes", "bytebuffer": "Bytes"}

# Another name for the same thing, Java's or one of librdkafka's own aliases.
SYNONYMS = {
    "cache.max.bytes.buffering": "statestore.cache.max.bytes",
    "compression.codec": "compression.type",
    "delivery.timeout.ms": "message.timeout.ms",
    "fetch.max.wait.ms": "fetch.wait.max.ms",
    "fetch.message.max.bytes": "max.partition.fetch.bytes",
    "max.in.flight": "max.in.flight.requests.per.connection",
    "max.request.size": "message.max.bytes",
    "message.send.max.retries": "retries",
    "metadata.broker.list": "bootstrap.servers",
    "queue.buffering.max.ms": "linger.ms",
    "receive.buffer.bytes": "socket.receive.buffer.bytes",
    "request.required.acks": "acks",
    "sasl.mechanisms": "sasl.mechanism",
    "sasl.oauthbearer.client.credentials.client.id": "sasl.oauthbearer.client.id",
    "sasl.oauthbearer.client.credentials.client.secret": "sasl.oauthbearer.client.secret",
    "send.buffer.bytes": "socket.send.buffer.bytes",
    "ssl.keystore.certificate.chain": "ssl.certificate.pem",
    "ssl.keystore.key": "ssl.key.pem",
    "ssl.truststore.certificates": "ssl.ca.pem",
    "ssl.truststore.location": "ssl.ca.location",
}

_NO_EFFECT = {
    "it configures the JVM client": """
        default.api.timeout.ms internal.leave.group.on.close max.block.ms metadata.max.idle.ms security.providers
        socket.connection.setup.timeout.max.ms ssl.enabled.protocols ssl.protocol ssl.provider ssl.truststore.password
        partitioner.adaptive.partitioning.enable partitioner.availability.timeout.ms
        sasl.login.callback.handler.class""",
    "metrics are served at /metrics": """
        built.in.metrics.version log.summary.interval.ms metric.reporters metrics.num.samples
        metrics.recording.level metrics.sample.window.ms""",
    "memory is shared out from tailrace.memory.bytes": """
        buffer.memory input.buffer.max.bytes queue.buffering.max.kbytes queue.buffering.max.messages
        rocksdb.config.setter""",
    "Tailrace places tasks by its own plan": """
        group.instance.id group.protocol partition.assignment.strategy
        probing.rebalance.interval.ms rack.aware.assignment.non_overlap_cost rack.aware.assignment.strategy
        rack.aware.assignment.tags rack.aware.assignment.traffic_cost task.assignor.class upgrade.from""",
    "stores are always transactional": "enable.transactional.statestores",
    "offsets are committed every commit.interval.ms": "auto.commit.interval.ms",
    "each step picks its store with store=": "default.dsl.store dsl.store.suppliers.class",
    "an unnamed step's name survives edits": "ensure.explicit.internal.resource.naming",
    "a source table always has a changelog of its own": "topology.optimization",
    "pass serdes.windowed(...) where it is needed": "window.size.ms windowed.inner.class.serde",
}
NO_EFFECT = {name: reason for reason, names in _NO_EFFECT.items() for name in names.split()}

_EXACT = "exactly-once state depends on it"
_ON_ERROR = "pass on_error= to StreamsBuilder instead"

# Ignoring these would change results. Each maps to the values that say what happens anyway, and to the remedy.
FIXED: dict[str, tuple[tuple[str, ...], str]] = {
    "acks": (("all", "-1"), _EXACT),
    "allow.auto.create.topics": (("false",), "create input and output topics yourself"),
    "default.client.supplier": (("DefaultKafkaClientSupplier",), "Java classes cannot be loaded"),
    "default.deserialization.exception.handler": (("LogAndFailExceptionHandler",), _ON_ERROR),
    "default.production.exception.handler": (("DefaultProductionExceptionHandler",), _ON_ERROR),
    "default.timestamp.extractor": (("FailOnInvalidTimestamp",), "pass timestamp= to stream() or table() instead"),
    "deserialization.exception.handler": (("LogAndFailExceptionHandler",), _ON_ERROR),
    "enable.auto.commit": (("false",), _EXACT),
    "enable.auto.offset.store": (("false",), _EXACT),
    "enable.idempotence": (("true",), _EXACT),
    "group.id": ((), "the group is application.id"),
    "interceptor.classes": (("",), "Java classes cannot be loaded"),
    "isolation.level": (("read_committed",), _EXACT),
    "partitioner": (("murmur2_random",), "pass partitioner= to to() instead"),
    "partitioner.class": (("DefaultPartitioner",), "pass partitioner= to to() instead"),
    "processing.exception.handler": (("LogAndFailProcessingExceptionHandler",), _ON_ERROR),
    "production.exception.handler": (("DefaultProductionExceptionHandler",), _ON_ERROR),
    "ssl.keystore.type": (("PEM", "PKCS12"), "convert it with `keytool -importkeystore -deststoretype PKCS12`"),
    "ssl.truststore.type": (("PEM",), "export it with `keytool -list -rfc`, and name that file in ssl.ca.location"),
    "transactional.id": ((), "each worker makes its own"),
}

_JAAS_OPTION = re.compile(r"""(\w+)\s*=\s*(?:"((?:\\.|[^"\\])*)"|'((?:\\.|[^'\\])*)'|([^\s;]+))""")
_JAAS_NAMES = {
    "username": "sasl.username",
    "password": "sasl.password",
    "clientId": "sasl.oauthbearer.client.id",
    "clientSecret": "sasl.oauthbearer.client.secret",
    "scope": "sasl.oauthbearer.scope",
}


def serde_name(value: str) -> str:
    """The name in `tailrace.serdes` of `org.apache.kafka.common.serialization.Serdes$LongSerde`, or of `Long`."""
    short = re.split(r"[.$]", value.strip())[-1].lower().removesuffix("serde")
    if short not in SERDES:
        known = ", ".join(dict.fromkeys(SERDES.values()))
        raise ValueError(f"must be a built-in serde ({known}); pass any other as key= or value= in the topology")
    return SERDES[short]


def jaas_properties(value: str) -> dict[str, str]:
    """The librdkafka properties that a `sasl.jaas.config` stands for."""
    options = {name: re.sub(r"\\(.)", r"\1", "".join(forms)) for name, *forms in _JAAS_OPTION.findall(value)}
    if not re.search(r"(Plain|Scram|OAuthBearer)LoginModule", value):
        raise ValueError("must name the Plain, Scram or OAuthBearer login module")
    properties = {_JAAS_NAMES[name]: option for name, option in options.items() if name in _JAAS_NAMES}
    extensions = [f"{name.removeprefix('extension_')}={v}" for name, v in options.items() if "extension_" in name]
    if extensions:
        properties["sasl.oauthbearer.extensions"] = ",".join(extensions)
    return properties
