"""One test, in parts, so that however the suite is spread over processes it starts one secured broker."""

import logging
from contextlib import ExitStack

import pytest

from tailrace import Application, StreamsBuilder, serdes
from tailrace.config import Config
from tailrace.coordination import administration
from tailrace.engine.blueprints import blueprint_for
from tailrace.kafka.acls import least_acls
from tailrace.spec.manifest import parse_app
from tailrace.spec.properties import CREDENTIALS_DIRECTORY, app_properties, credentials
from tests.harness.operator import stream_app
from tests.harness.waiting import wait_for_value, wait_until
from tests.integration.worker.counting import configure, problem, tasks
from tests.integration.worker.secured import PASSWORD, USER, secured_kafka, token_endpoint
from tests.integration.worker.timed import DAY, Timed, days_ago


class WordCount:
    def __init__(self, kafka, running, properties):
        self.kafka, self._running = kafka, running
        self.id, self.input, self.output = kafka.unique("app"), kafka.create_topic(), kafka.create_topic()
        self.builder = StreamsBuilder()
        words = self.builder.stream(self.input, value=str).group_by(lambda _, word: word)
        words.count(name="n").to_stream().to(self.output, value=serdes.Long)
        own = {"application.id": self.id, "state.dir": kafka.directory, "repartition.purge.interval.ms": 500}
        self.properties = own | properties
        self.config = Config.parse(self.properties)
        self.blueprint = blueprint_for(self.builder.build(), self.config)
        self.send()

    def permissions(self, **options):
        acls = least_acls(self.blueprint, self.config, **options)
        return [(acl, operation) for acl in acls for operation in acl.operations]

    def start(self, permissions=None, user=USER):
        self.kafka.grant(self.permissions() if permissions is None else permissions, user)
        self.instance = self._running.enter_context(Application(self.builder, self.properties))
        return self

    def send(self):
        self.kafka.produce(self.input, [(None, "word")])

    def works(self, count=1):
        __tracebackhide__ = True
        repartition = f"{self.id}-n-repartition"

        def done():
            assert self.instance.status().problems == []
            assert self.kafka.counts(self.output) == {"word": count}
            return self.kafka.start_offsets(repartition) == self.kafka.end_offsets(repartition)

        wait_until(done, "a count, a purge and no problems")


def oauth(kafka, url, secret=PASSWORD):
    module = "org.apache.kafka.common.security.oauthbearer.OAuthBearerLoginModule"
    return kafka.sasl | {
        "sasl.mechanism": "OAUTHBEARER",
        "sasl.oauthbearer.token.endpoint.url": url,
        "sasl.jaas.config": f'{module} required clientId="{USER}" clientSecret="{secret}";',
    }


def every_way_to_log_in_works_with_exactly_the_printed_acls(kafka, running, url):
    ways = [
        kafka.tls | kafka.certificate(USER),
        kafka.plain,
        kafka.plain | {"sasl.mechanism": "SCRAM-SHA-512", "processing.guarantee": "at_least_once"},
        oauth(kafka, url),
    ]
    for job in [WordCount(kafka, running, way).start() for way in ways]:
        job.works()


def topics_made_beforehand_need_no_create(kafka, running, _url):
    job = WordCount(kafka, running, kafka.plain)
    for name, topic in job.blueprint.internal_topics.items():
        kafka.create_topic(name, config=topic.config)
    kafka.create_topic(f"{job.id}-plan", config={"cleanup.policy": "compact"})
    kafka.create_topic(f"{job.id}-reports")
    job.start(job.permissions(create_topics=False)).works()


def the_acls_for_a_reset_are_enough_for_one(kafka, running, _url):
    job = WordCount(kafka, running, kafka.plain)
    job.start(job.permissions(reset=True)).works()
    administration.reset(job.config, "again")
    wait_until(lambda: len(kafka.read(job.output)) == 2)
    job.instance.close()
    administration.delete_topics(job.config)
    wait_for_value(lambda: [topic for topic in kafka.topics() if topic.startswith(job.id)], [])


def a_missing_acl_is_named_and_granting_it_is_enough(kafka, running, _url):
    lacking = [
        ("membership and offsets", "Read", "group"),
        ("commits and fencing", "Write", "transactional id"),
        ("input", "Read", None),
        ("output", "Write", None),
        ("coordination", "Write", "topic"),
        ("changelog", "Create", None),
        ("changelog", "Read", None),
        ("repartition", "Delete", None),
    ]
    started = []
    for purpose, operation, named in lacking:
        job = WordCount(kafka, running, kafka.plain)
        withheld = [(acl, each) for acl, each in job.permissions() if (acl.purpose, each) == (purpose, operation)]
        job.start([permission for permission in job.permissions() if permission not in withheld])
        started.append((job, withheld, named or withheld[0][0].name))
    for job, withheld, named in started:
        assert "`tailrace acls`" in problem(job.instance, "AuthorizationFailed", named).message
        kafka.grant(withheld)
    for job, _, _ in started:
        job.works()


def an_app_that_may_not_alter_or_trim_its_changelog_loses_nothing(kafka, running, _url):
    app = kafka.unique("app")

    def start(builder, _properties, disk="disk"):
        own = {"application.id": app, "state.dir": kafka.directory / disk, "repartition.purge.interval.ms": 200}
        config = Config.parse(kafka.plain | own)
        acls = least_acls(blueprint_for(builder.build(), config), config)
        kafka.grant([(acl, each) for acl in acls for each in acl.operations if each not in ("AlterConfigs", "Delete")])
        return running.enter_context(Application(builder, kafka.plain | own))

    start.id, then = app, days_ago(30)
    job = Timed(kafka, start, "tumbling")
    kafka.create_topic(job.changelog(), 2, {"cleanup.policy": "compact,delete", "retention.ms": 90_000_000})
    instance = job.start()
    message = problem(instance, "TopicMismatch", "has retention.ms=90000000").message
    settings = f"message.timestamp.after.max.ms={2**63 - 1},retention.ms=-1"
    assert f"--alter --topic {job.changelog()} --add-config '{settings}'" in message
    assert tasks(instance) == []

    configure(kafka, job.changelog(), {"retention.ms": "-1"})
    for day in (0, 2, 4):
        job.hold(10, then + day * DAY)
        job.settle()
    assert problem(instance, "AuthorizationFailed", f"no Delete ACL on {job.changelog()}").severity == "warning"
    instance.close()
    job.start(disk="empty")
    job.expect(10, then + 4 * DAY)


def each_failure_to_log_in_is_named(kafka, running, url):
    untrusted = {"ssl.ca.location": kafka.directory / "other-ca.crt"}
    plaintext = {"bootstrap.servers": kafka.tls["bootstrap.servers"]}
    failures = [
        (kafka.plain | {"sasl.password": "wrong-horse"}, "AuthenticationFailed", "Kafka rejected the credentials"),
        (oauth(kafka, url, "wrong-horse"), "AuthenticationFailed", "token"),
        (kafka.plain | untrusted, "AuthenticationFailed", "The broker's certificate is not trusted"),
        (kafka.tls, "AuthenticationFailed", "did not accept this client's certificate"),
        (kafka.tls | kafka.certificate("stranger"), "AuthenticationFailed", "did not accept this client's certificate"),
        (plaintext, "BrokerUnreachable", "Check security.protocol"),
    ]
    jobs = [WordCount(kafka, running, properties).start() for properties, _, _ in failures]
    for job, (_, reason, message) in zip(jobs, failures, strict=True):
        assert "horse" not in problem(job.instance, reason, message).message
        assert job.instance.state == "waiting"


def changed_credential_files_are_taken_up_without_a_restart(kafka, running, _url):
    user, password, authority = kafka.unique("user"), kafka.directory / "password", kafka.directory / "mounted-ca.crt"
    kafka.set_scram_password(user, "new-horse")
    password.write_text("old-horse\n")
    authority.write_bytes((kafka.directory / "other-ca.crt").read_bytes())
    files = {"tailrace.sasl.password.file": password, "ssl.ca.location": authority}
    job = WordCount(kafka, running, kafka.sasl | {"sasl.mechanism": "SCRAM-SHA-512", "sasl.username": user, **files})
    job.start(user=user)
    problem(job.instance, "AuthenticationFailed", "not trusted")
    authority.write_bytes((kafka.directory / "ca.crt").read_bytes())
    problem(job.instance, "AuthenticationFailed", "rejected the credentials")
    password.write_text("new-horse\n")
    job.works()


def a_streamapp_logs_in_over_tls_by_its_prefix_with_secrets_from_files(kafka, running, url):
    """The listener speaks only TLS, and the manifests have neither `tls` nor `security.protocol`."""
    secrets = {"password": PASSWORD, "ca": (kafka.directory / "ca.crt").read_text()}
    servers = {"bootstrapServers": f"SASL_SSL://{kafka.sasl['bootstrap.servers']}"}
    trust = {"name": "ssl.ca.pem", "secret": "s", "key": "ca"}
    with_password = {
        "kafka": servers | {"sasl": {"mechanism": "PLAIN", "secret": "s", "username": USER}},
        "secretConfig": [trust],
    }
    with_oauth = {
        "kafka": servers,
        "config": {"sasl": {"mechanism": "OAUTHBEARER", "oauthbearer": {"token.endpoint.url": url, "client.id": USER}}},
        "secretConfig": [trust, {"name": "sasl.oauthbearer.client.secret", "secret": "s", "key": "password"}],
    }
    for spec in (with_password, with_oauth):
        app = parse_app(stream_app("shop", **spec))
        properties = app_properties(app)
        del properties["application.id"]
        for each in credentials(app.spec):  # the kubelet's part
            assert properties[each.property_name] == f"{CREDENTIALS_DIRECTORY}/{each.file}"
            file = properties[each.property_name] = kafka.directory / each.file
            file.write_text(secrets[each.key])
        WordCount(kafka, running, properties).start().works()


def properties_log_in_over_tls_by_their_prefix(kafka, running, _url):
    properties = kafka.plain | {"bootstrap.servers": f"SASL_SSL://{kafka.sasl['bootstrap.servers']}"}
    del properties["security.protocol"]
    WordCount(kafka, running, properties).start().works()


PARTS = [
    a_streamapp_logs_in_over_tls_by_its_prefix_with_secrets_from_files,
    properties_log_in_over_tls_by_their_prefix,
    every_way_to_log_in_works_with_exactly_the_printed_acls,
    topics_made_beforehand_need_no_create,
    the_acls_for_a_reset_are_enough_for_one,
    a_missing_acl_is_named_and_granting_it_is_enough,
    an_app_that_may_not_alter_or_trim_its_changelog_loses_nothing,
    each_failure_to_log_in_is_named,
    changed_credential_files_are_taken_up_without_a_restart,
]


@pytest.mark.timeout(900)
def test_a_secured_broker(tmp_path, subtests, caplog, monkeypatch):
    caplog.set_level(logging.DEBUG, "tailrace")
    monkeypatch.setenv("no_proxy", "127.0.0.1")
    with secured_kafka(tmp_path) as kafka, token_endpoint() as url:
        for part in PARTS:
            with subtests.test(part.__name__), ExitStack() as running:
                part(kafka, running, url)
                assert "horse" not in caplog.text
