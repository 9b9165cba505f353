import json

import pytest

from tailrace import StreamsBuilder
from tailrace.config import Config
from tailrace.engine.blueprints import blueprint_for
from tailrace.errors import ConfigError
from tailrace.kafka.acls import least_acls

DECLARED = [
    {"name": "orders", "partitions": 3, "config": {"retention.ms": "-1"}},
    {"name": "customers", "partitions": 3},
    {"name": "rates", "partitions": 1},
    {"name": "out", "partitions": 2},
]
PROPERTIES = {"tailrace.topics": json.dumps(DECLARED)}


def enrichment():
    builder = StreamsBuilder()
    builder.global_table("rates", value=str, name="rates")
    customers = builder.table("customers", value=str, name="customers")
    builder.stream("orders", value=str).join(customers, lambda order, name: f"{name}: {order}").to("out", value=str)
    return builder


@pytest.fixture
def app(stepped):
    """On a cluster with none of its topics."""
    app = stepped(enrichment(), PROPERTIES)
    for topic in DECLARED:
        app.cluster.delete_topic(topic["name"])
    return app


def layout(app):
    topics = {each["name"]: app.cluster.topics[each["name"]] for each in DECLARED}
    return {name: (len(topic.logs), topic.settings["cleanup.policy"]) for name, topic in topics.items()}


def test_workers_create_what_is_missing_and_compact_the_tables(app):
    app.start()
    app.start()
    app.settle()
    app.send("customers", "1", "ada")
    app.settle()
    app.send("orders", "1", "tea")
    app.settle()

    assert app.read() == [("1", "ada: tea")]
    assert layout(app) == {
        "orders": (3, "delete"),
        "customers": (3, "compact"),
        "rates": (1, "compact"),
        "out": (2, "delete"),
    }
    assert app.cluster.topics["orders"].settings["retention.ms"] == "-1"


def test_a_topic_that_exists_is_left_as_it_is(app):
    rates = app.cluster.create_topic("rates", 5)
    app.start()
    app.settle()

    assert (app.cluster.topics["rates"].id, layout(app)["rates"]) == (rates.id, (5, "delete"))


@pytest.mark.parametrize("name", ["orders", "customers", "rates"])
def test_an_input_that_was_deleted_is_missed_and_not_made_again(app, name):
    first = app.start()
    app.settle()
    first.kill()
    app.cluster.delete_topic(name)

    second = app.start()
    app.run_until(lambda: any(name in each.message for each in second.worker.status().problems), second)
    assert name not in app.cluster.topics


def test_the_acls_allow_creating_them():
    extra = {"name": "audit", "partitions": 1}
    config = Config.parse(
        {"application.id": "a", "bootstrap.servers": "k", "tailrace.topics": json.dumps([DECLARED[0], extra])}
    )
    blueprint = blueprint_for(enrichment().build(), config)

    def granted(**options):
        acls = {acl.name: acl.operations for acl in least_acls(blueprint, config, **options)}
        return acls["orders"], acls["audit"], acls["out"]

    assert granted() == (("Read", "Create"), ("Describe", "Create"), ("Write",))
    assert granted(create_topics=False) == (("Read",), ("Describe",), ("Write",))


@pytest.mark.parametrize(
    "text", ["orders", '[{"name": "a"}]', '[{"name": "a b", "partitions": 1}]', json.dumps(DECLARED * 2)]
)
def test_a_malformed_property_is_named(text):
    with pytest.raises(ConfigError, match=r"^tailrace\.topics m"):
        Config.parse({"application.id": "a", "bootstrap.servers": "k", "tailrace.topics": text})
