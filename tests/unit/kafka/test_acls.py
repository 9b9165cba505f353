import re

import pytest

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
        "bad": "Write",
        "app-plan": "Read Write",
        "app-reports": "Read Write",
        "app-n-repartition": "Read Write Delete",
        "app-n-changelog": "Read Write DescribeConfigs",
    }
    assert acls(builder, reset=True)["app-n-repartition"] == "Read Write Create Delete"


@pytest.mark.parametrize(
    ("pattern", "name"),
    [
        (r"sensor-.*", "sensor-*"),
        (r"^eu\.shop\.(a|b)", "eu.shop.*"),
        (r"logs?-\d+", "log*"),
        (r"a-.*|b-.*", "*"),
        (r"(?i)audit", "*"),
        (r".*-events", "*"),
    ],
)
def test_a_pattern_gets_the_prefix_that_all_its_matches_have(pattern, name):
    builder = StreamsBuilder()
    builder.stream(re.compile(pattern)).to(lambda key, _: key, name="route")
    assert acls(builder)[name] == "Read"
    assert ["Step route" in caveat for caveat in caveats(blueprint_for(builder.build(), CONFIG))] == [True]
