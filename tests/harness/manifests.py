"""Manifests as people write them. Each invalid one comes with the field that a refusal must name."""


def manifest(extra="", *, name="app", topology="wordcount:builder", servers="kafka:9092", kafka=""):
    return f"""apiVersion: tailrace.dev/v1
kind: StreamApp
metadata:
  name: {name}
spec:
  topology: {topology}
  kafka:
    bootstrapServers: {servers}
    {kafka}
  {extra}
""".encode()


PLACED = """nodeSelector: {kubernetes.io/arch: arm64, spot: ""}
  tolerations:
    - {key: dedicated, value: streams, effect: NoSchedule}
    - {operator: Exists, effect: NoExecute, tolerationSeconds: 30}
  affinity:
    nodeAffinity:
      requiredDuringSchedulingIgnoredDuringExecution:
        nodeSelectorTerms: [{matchExpressions: [{key: cores, operator: Gt, values: ["4"]}]}]
    podAntiAffinity:
      preferredDuringSchedulingIgnoredDuringExecution:
        - weight: 50
          podAffinityTerm:
            topologyKey: kubernetes.io/hostname
            labelSelector: {matchLabels: {app: kafka}, matchExpressions: [{key: tier, operator: Exists}]}
  topologySpreadConstraints: [{topologyKey: rack, maxSkew: 2, whenUnsatisfiable: DoNotSchedule, minDomains: 2}]
  serviceAccountName: shop
  priorityClassName: streams
  podLabels: {example.com/team: payments}
  podAnnotations: {example.com/note: "any text: at all"}"""

_NODES = "affinity: {nodeAffinity: {requiredDuringSchedulingIgnoredDuringExecution: {nodeSelectorTerms: [%s]}}}"
_CODE = b"apiVersion: v1\nkind: ConfigMap\nmetadata: {name: code}\n"

VALID = {
    "CRLF and a byte order mark": b"\xef\xbb\xbf" + manifest().replace(b"\n", b"\r\n"),
    "UTF-16": manifest().decode().encode("utf-16"),
    "several documents": b"# comment\n---\n" + _CODE + b"---\n---\n" + manifest() + b"---\n",
    "unquoted config": manifest("config: {a: 100, b: true, c: 0.5, d: 1e3, e: no, f: 12:30, g: 1.0, h: 0x10, i: y}"),
    "nested, listed and empty config": manifest("config: {commit: {interval.ms: 5}, debug: [cgrp, eos], unset: }"),
    "Java's names": manifest("config: {processing.guarantee: exactly_once_v2, num.stream.threads: 2}"),
    "exactly_once_v2": manifest("processingGuarantee: exactly_once_v2"),
    "a file for a module": manifest(topology="./jobs/app.py:builder"),
    "a broker list as pasted": manifest(servers='" PLAINTEXT://a:9092, b:9093 SSL://[::1]:9094,"'),
    "empty fields": manifest("replicas:\n  storage:\n  env: []", kafka="tls: {}"),
    "a date for an id": manifest("reset: {id: 2026-12-01, to: 2026-12-01T00:00:00Z}"),
    "numbers for tokens": manifest("reset: {id: 7}\n  restartNonce: 3\n  replicas: 2.0"),
    "a secret property": manifest("secretConfig: [{name: sasl.oauthbearer.client.secret, secret: oauth, key: k}]"),
    "what only looks like a secret": manifest(
        "config: {tailrace.file.ssl.key.password: /a, tailrace.sasl.password.file: /b, ssl.key.password: '', "
        "sasl.password: , sasl.oauthbearer.token.endpoint.url: 'https://idp:443/token', debug: [{a: 1}, null]}"
    ),
    "every field that places a pod": manifest(PLACED),
    "topics": manifest("topics: [{name: a.b, partitions: 3, config: {retention: {ms: -1}}}, {name: c, partitions: 1}]"),
    "a package with requirements": manifest(
        "source: {configMap: c, items: [{key: a, path: shop/.é x.py}], requirements: r.txt,"
        " index: {url: 'https://[::1]:8443/a@b/simple', secret: s}}"
    ),
    "the longest name": manifest(name="a" * 52),
    "a pod template": manifest("podTemplate: {spec: {nodeSelector: {disk: ssd}}}\n  resources: {limits: {cpu: 0.5}}"),
}

INVALID = {
    "an unknown field": (manifest("replica: 3"), "spec.replica"),
    "an unknown inner field": (manifest(kafka="tls: {ca: x}"), "spec.kafka.tls.ca"),
    "an unknown metadata field": (manifest(name="app\n  namspace: x"), "metadata.namspace"),
    "no topology": (manifest(topology=""), "spec.topology"),
    "a malformed topology": (manifest(topology="word-count.py"), "spec.topology"),
    "a malformed broker": (manifest(servers="kafka:9092;other:9092"), "spec.kafka.bootstrapServers"),
    "port 0": (manifest(servers="kafka:0"), "spec.kafka.bootstrapServers"),
    "a port above 65535": (manifest(servers="kafka:65536"), "spec.kafka.bootstrapServers"),
    "a list of brokers": (manifest(servers="[a, b]"), "spec.kafka.bootstrapServers"),
    "a quoted count": (manifest('replicas: "3"'), "spec.replicas"),
    "a negative count": (manifest("replicas: -1"), "spec.replicas"),
    "a quoted switch": (manifest('suspend: "false"'), "spec.suspend"),
    "an unknown guarantee": (manifest("processingGuarantee: exactly-once"), "spec.processingGuarantee"),
    "a size with no unit": (manifest("storage: {size: 10}"), "spec.storage.size"),
    "a size in GB": (manifest("storage: {size: 10GB}"), "spec.storage.size"),
    "crossed bounds": (manifest("autoscaling: {minReplicas: 3, maxReplicas: 2}"), "minReplicas"),
    "a time with no zone": (manifest("reset: {id: a, to: 2026-12-01T00:00:00}"), "spec.reset.to"),
    "a day that does not exist": (manifest("reset: {id: a, to: 2026-02-30T00:00:00Z}"), "spec.reset.to"),
    "an empty id": (manifest('reset: {id: ""}'), "spec.reset.id"),
    "no user": (manifest(kafka="sasl: {mechanism: PLAIN, secret: s}"), "username"),
    "an id in config": (manifest("config: {application.id: x}"), "spec.applicationId"),
    "workers set twice": (manifest("workers: 2\n  config: {num.stream.threads: 3}"), "num.stream.threads"),
    "a secret property twice": (
        manifest("secretConfig: [{name: a.b, secret: s, key: k}, {name: a.b, secret: t, key: k}]"),
        "secretConfig may name a property only once",
    ),
    "a path for a secret property": (
        manifest("secretConfig: [{name: ../a, secret: s, key: k}]"),
        "spec.secretConfig[0].name",
    ),
    "an unquoted variable": (manifest("env: [{name: A, value: 1}]"), "spec.env[0].value"),
    "a misspelt node selector": (manifest("nodeSelecter: {disk: ssd}"), "spec.nodeSelecter"),
    "an unquoted label": (manifest("nodeSelector: {spot: true}"), "spec.nodeSelector.spot"),
    "a space in a label": (manifest("podLabels: {team: data platform}"), "spec.podLabels.team"),
    "a space in a label's name": (manifest("podAnnotations: {my team: x}"), "spec.podAnnotations"),
    "the operator's label": (manifest("podLabels: {app.kubernetes.io/component: x}"), "podLabels may not hold"),
    "the operator's annotation": (
        manifest("podAnnotations: {tailrace.dev/allow-state-loss: 'true'}"),
        "podAnnotations may not hold",
    ),
    "an unknown effect": (manifest("tolerations: [{key: a, effect: NoSchedul}]"), "spec.tolerations[0].effect"),
    "a value that Exists ignores": (manifest("tolerations: [{operator: Exists, value: a}]"), "takes no value"),
    "seconds without eviction": (manifest("tolerations: [{key: a, tolerationSeconds: 5}]"), "NoExecute"),
    "a misspelt affinity": (manifest(_NODES % "{matchExpression: []}"), "nodeSelectorTerms[0].matchExpression"),
    "In with no values": (manifest(_NODES % "{matchExpressions: [{key: a, operator: In}]}"), "needs some"),
    "a spread with no skew": (
        manifest("topologySpreadConstraints: [{topologyKey: a, whenUnsatisfiable: DoNotSchedule}]"),
        "spec.topologySpreadConstraints[0].maxSkew",
    ),
    "a malformed account": (manifest("serviceAccountName: Shop"), "spec.serviceAccountName"),
    "a topic with no partitions": (manifest("topics: [{name: a}]"), "spec.topics[0].partitions"),
    "a malformed topic": (manifest("topics: [{name: my orders, partitions: 1}]"), "spec.topics[0].name"),
    "a topic twice": (manifest("topics: [{name: a, partitions: 1}, {name: a, partitions: 2}]"), "a topic only once"),
    "a path that leaves the source": (
        manifest("source: {configMap: c, items: [{key: a, path: a/../../b.py}]}"),
        "spec.source.items[0].path",
    ),
    "an absolute path": (manifest("source: {configMap: c, requirements: /r.txt}"), "spec.source.requirements"),
    "a password in the index's address": (
        manifest("source: {configMap: c, index: {url: 'https://me:hunter2@pypi.example.com/simple'}}"),
        "spec.source.index.url",
    ),
    "a name with a dot": (manifest(name="word.count"), "metadata.name"),
}

_DEEPEST = "main.consumer.sasl.oauthbearer.client.credentials.client.secret"

PLAIN_SECRETS = {
    "spec.config.sasl.oauthbearer.client.secret": manifest("config: {sasl.oauthbearer.client.secret: hunter2}"),
    "spec.config.producer.sasl.password": manifest("config: {producer: {sasl.password: 20261231}}"),
    f"spec.config.{_DEEPEST}": manifest(f"config: {{{_DEEPEST.replace('.', ': {')}: hunter2{'}' * 8}"),
    "spec.config.sasl.jaas.config": manifest("config: {sasl.jaas.config: 'PlainLoginModule password=hunter2;'}"),
    "spec.config.basic.auth.user.info": manifest("config: {basic.auth.user.info: 'app:hunter2'}"),
    "spec.config.bearer.auth.token": manifest("config: {bearer.auth.token: hunter2}"),
    "spec.config.SSL_KEY_PASSWORD": manifest("config: {SSL_KEY_PASSWORD: hunter2}"),
    "spec.config.ssl.key.location": manifest('config: {ssl.key.location: "-----BEGIN PRIVATE KEY-----\\nhunter2"}'),
    "spec.config.schema.registry.url": manifest("config: {schema.registry.url: ['http://a', 'http://u:hunter2@b']}"),
    "spec.kafka.schemaRegistry.url": manifest(kafka="schemaRegistry: {url: 'https://app:hunter2@registry'}"),
}
"""By the field that a refusal must name. These can be read, since stored ones must keep running."""

AWKWARD_FILES = {
    "shop/app.py": b"import os\n",
    "shop.app.py": b"a path with the same key",
    "shop/__init__.py": b"",
    "shop/données 1.txt": "é 商店 🎉  \r\n\tend".encode(),
    "shop/marked.py": "x = 1\n".encode("utf-8-sig"),
    "shop/breaks.txt": "a\x85b\u2028c\x7f".encode(),
    "shop/model.bin": bytes(range(256)),
}
"""Source files whose names a ConfigMap's key cannot hold, or whose bytes YAML could change."""
