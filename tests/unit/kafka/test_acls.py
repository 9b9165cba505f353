import re

import pytest
from hypothesis import given
from hypothesis import strategies as st

from tailrace import StreamsBuilder
from tailrace.config import Config
from tailrace.engine.blueprints import blueprint_for
from tailrace.kafka.acls import caveats, least_acls

CONFIG = Config.parse({"application.id": "app", "bootstrap.servers": "k", "errors.dead.letter.queue.topic.name": "bad"})


def acls(builder, **options):
    found = least_acls(blueprint_for(builder.build(), CONFIG), CONFIG, **options)
    return {acl.name + "*" * acl.prefixed: " ".join(acl.operations) for acl in found}


def test_a_word_count():
    builder = StreamsBuilder()
    builder.stream("in", value=str).through("both").group_by(lambda _, word: word).count(name="n").to_stream().to("out")
    assert acls(builder, create_topics=False) == {
        "app": "Read",
        "app-*": "Write",
        "in": "Read",
        "both": "Read Write",
        "out": "Write",
        "bad": "Read Write",
        "app-plan": "Read Write",
        "app-reports": "Read Write",
        "app-n-repartition": "Read Write DescribeConfigs AlterConfigs Delete",
        "app-n-changelog": "Read Write DescribeConfigs AlterConfigs",
    }
    assert acls(builder, reset=True)["app-n-repartition"] == "Read Write Create Delete DescribeConfigs AlterConfigs"


def reading(pattern):
    builder = StreamsBuilder()
    builder.stream(re.compile(pattern)).to(lambda key, _: key, name="route")
    blueprint = blueprint_for(builder.build(), CONFIG)
    granted = [acl for acl in least_acls(blueprint, CONFIG) if "input" in acl.purpose]
    assert all(acl.operations == ("Read",) for acl in granted)
    return granted, list(caveats(blueprint))


@pytest.mark.parametrize(
    ("pattern", "names"),
    [
        (r"orders|refunds", "orders refunds"),
        (r"^(?:orders|order-lines)$", "order-lines orders"),
        (r"orders", "orders"),
        (r"sensor-.*", "sensor-*"),
        (r"^eu\.shop\.(a|b)", "eu.shop.a eu.shop.b"),
        (r"(eu|us)-(orders|refunds)", "eu-orders eu-refunds us-orders us-refunds"),
        (r"logs?-\d+", "log-* logs-*"),
        (r"a-.*|b-.*|a-b", "a-* b-*"),
        (r"shard-[1-3]", "shard-1 shard-2 shard-3"),
        (r"orders(-\w+)*", "orders orders-*"),
    ],
)
def test_a_pattern_gets_the_names_or_prefixes_that_it_spells_out(pattern, names):
    granted, notes = reading(pattern)
    assert " ".join(acl.name + "*" * acl.prefixed for acl in granted) == names
    assert ["Step route" in note for note in notes] == [True]


@pytest.mark.parametrize("pattern", [r"(?i)audit", r"(?i:a)udit", r".*-events", r"orders|\w+-events", r"[^_].*", r".*"])
def test_a_pattern_with_no_fixed_start_is_granted_nothing(pattern):
    granted, notes = reading(pattern)
    assert granted == []
    assert f"Nothing is granted for the pattern {pattern}:" in notes[1]


@pytest.mark.parametrize(
    "pattern", [r"a(b|cd){1,3}e?", r"x\d{4}-[a-c]+", r"(ab)+c|d(e|)", r"(a|b)\1", r"a(?!b)[a-c]", r"(?x) a b* \. c"]
)
@given(st.data())
def test_every_match_of_a_pattern_can_be_read(pattern, data):
    topic = data.draw(st.from_regex(pattern, fullmatch=True, alphabet="abcdex-.0123456789"))
    granted, _ = reading(pattern)
    assert any(topic.startswith(acl.name) if acl.prefixed else topic == acl.name for acl in granted)


@pytest.mark.parametrize(("on_error", "granted"), [("dead_letter", "Read Write Create"), ("skip", None)])
def test_the_default_topic_for_dead_letters_is_granted_where_it_is_used(on_error, granted):
    builder = StreamsBuilder(on_error=on_error)
    builder.stream("in").to("out")
    config = Config.parse({"application.id": "app", "bootstrap.servers": "k"})

    found = {acl.name: " ".join(acl.operations) for acl in least_acls(blueprint_for(builder.build(), config), config)}
    assert found.get("app-dead-letters") == granted
