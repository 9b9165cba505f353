"""Generated names, partition counts, and which changes of a topology would lose state."""

from dataclasses import make_dataclass

import msgspec
import pytest

from tailrace import StreamsBuilder, TimeWindows, TopologyError, serdes
from tailrace.topology import Blueprint, Lock
from tailrace.topology.differences import differences
from tests.harness.driving import ms


def blueprint(define):
    builder = StreamsBuilder()
    define(builder)
    return Blueprint(builder.build(), "app")


def changes(old, new):
    return differences(blueprint(old).lock(), blueprint(new).lock())


def count(builder, **options):
    return builder.stream("in").group_by(lambda _key, value: value).count(**options)


def totals(value, **options):
    return lambda b: b.stream("in").group_by_key().aggregate(dict, lambda k, v, t: t, name="s", value=value, **options)


def test_a_generated_name_is_unmoved_by_stateless_steps_and_other_branches():
    def edited(builder):
        builder.stream("other").group_by_key().count()
        stream = builder.stream("in")
        stream.group_by_key().reduce(lambda total, _value: total)
        stream.filter(lambda _key, _value: True).map_values(str).group_by(lambda _key, value: value).count()

    # Spelt out, because a release that changed it would orphan every unnamed store.
    assert list(blueprint(count).stores) == ["count-b8b26ce6"]
    assert "count-b8b26ce6" in blueprint(edited).stores


def test_stateless_edits_keep_the_fingerprint():
    def edited(builder):
        count(builder).to_stream().filter(lambda _key, n: n > 1).to("elsewhere")

    assert blueprint(count).lock().fingerprint == blueprint(edited).lock().fingerprint
    assert changes(count, edited) == []


def test_a_lock_survives_json():
    lock = blueprint(totals(make_dataclass("T", [("n", int)]))).lock()

    assert msgspec.json.decode(msgspec.json.encode(lock), type=Lock) == lock


def record(*fields):
    return totals(make_dataclass("Total", fields))


def windowed(size):
    return lambda b: b.stream("in").group_by_key().windowed_by(TimeWindows(ms(size))).count(name="s")


@pytest.mark.parametrize(
    ("old", "new", "message"),
    [
        (lambda b: count(b, name="a"), lambda b: count(b, name="b"), "give it name='a'"),
        (totals(serdes.Long), totals(int), "Long becomes json"),
        (totals(int), totals(list), "integer becomes array"),
        (record(("n", int)), record(("n", str)), "field n goes from integer to string"),
        (record(("n", int)), record(("n", int), ("m", int)), "field m is new and has no default"),
        (windowed(10), windowed(20), "from windows of 10 ms"),
        (totals(int), totals(int, changelog=False), "loses its changelog"),
        (lambda b: count(b, name="s"), lambda b: b.stream("in").group_by_key().count(name="s"), "was partitioned like"),
        (count, lambda b: (count(b), count(b)), "only their order tells"),
    ],
)
def test_a_change_that_would_lose_state_says_why(old, new, message):
    first = changes(old, new)[0]

    assert first.loses_state
    assert message in first.message


@pytest.mark.parametrize(
    ("old", "new"),
    [
        (record(("n", int)), record(("n", float), ("m", int, 0))),
        (count, lambda b: (count(b), count(b, name="another"))),
        (count, lambda b: (b.stream("first").to("out"), count(b))),
    ],
)
def test_a_change_that_fits_is_told_but_not_held(old, new):
    found = changes(old, new)

    assert found
    assert not any(difference.loses_state for difference in found)


def test_internal_topics_follow_their_inputs():
    partitioning = blueprint(lambda b: count(b, name="s")).partitioning({"in": 3})

    assert partitioning.topics == {"in": 3, "app-s-repartition": 3, "app-s-changelog": 3}
    assert partitioning.tasks == {0: 3, 1: 3}


def test_an_internal_topic_of_the_wrong_size_names_both_counts():
    with pytest.raises(TopologyError, match="app-s-changelog has 2 partitions, but needs 1 to match in"):
        blueprint(totals(int)).partitioning({"in": 1, "app-s-changelog": 2})


def cogroup(builder, rekey):
    other = builder.stream("other")
    grouped = other.group_by(lambda key, _value: key) if rekey else other.group_by_key()
    keep = lambda _key, _value, total: total  # noqa: E731
    builder.stream("in").group_by_key().cogroup(keep).cogroup(grouped, keep).aggregate(int, name="s")


def test_inputs_that_meet_by_key_need_equal_counts():
    with pytest.raises(
        TopologyError, match=r"(in has 2 partitions and other has 5|other has 5 partitions and in has 2)"
    ):
        blueprint(lambda b: cogroup(b, rekey=False)).partitioning({"in": 2, "other": 5})


def test_a_repartition_takes_the_count_of_what_it_meets():
    partitioning = blueprint(lambda b: cogroup(b, rekey=True)).partitioning({"in": 2, "other": 5})

    assert partitioning.topics["app-s-1-repartition"] == 2


def test_mermaid_links_sub_topologies_through_their_topics_and_escapes_names():
    builder = StreamsBuilder()
    builder.stream("in", name='say "hi"').group_by(lambda key, _value: key, name="g").count(name="s")

    assert builder.build().describe("mermaid").splitlines()[1:] == [
        '  subgraph sub0["Sub-topology 0"]',
        '    step0("say #34;hi#34;")',
        '    step1("g")',
        '    step2("s-repartition-sink")',
        "  end",
        '  subgraph sub1["Sub-topology 1"]',
        '    step3("s-repartition-source")',
        '    step4("s")',
        '    store5[("s")]',
        "  end",
        '  topic6[/"in"/]',
        '  topic7[/"s-repartition"/]',
        "  topic6 --> step0",
        "  step0 --> step1",
        "  step1 --> step2",
        "  step2 --> topic7",
        "  topic7 --> step3",
        "  step3 --> step4",
        "  step4 -.- store5",
    ]
