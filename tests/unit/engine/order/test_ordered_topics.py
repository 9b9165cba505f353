"""Which repartition topics are ordered."""

from datetime import timedelta

from tailrace import StreamsBuilder, TimeWindows
from tailrace.topology import Blueprint

MINUTE = timedelta(minutes=1)


def ordered(builder, **options):
    """By topic, whether it closes a cycle."""
    topics = Blueprint(builder.build(), "app", **options).ordered_topics
    return {name.removeprefix("app-"): topic.closes_cycle for name, topic in topics.items()}


def by_value(builder, topic="in"):
    return builder.stream(topic, key=str, value=str).select_key(lambda _key, value: value, key=str)


def test_counts_and_stateless_steps_need_no_order():
    builder = StreamsBuilder()
    counts = by_value(builder).group_by_key().count(name="words")
    counts.group_by(lambda word, count: (word[0], count), key=str, value=int).count(name="letters")
    by_value(builder, "other").repartition(name="spread").to("out")
    assert ordered(builder) == {}


def test_a_step_that_goes_by_time_orders_every_repartition_before_it():
    builder = StreamsBuilder()
    spread = by_value(builder).repartition(name="spread").select_key(lambda key, _value: key[0], key=str)
    spread.group_by_key().windowed_by(TimeWindows(MINUTE)).count(name="views")
    by_value(builder, "other").group_by_key().count(name="recent", ttl=MINUTE)
    assert list(ordered(builder)) == ["spread-repartition", "views-repartition", "recent-repartition"]
    assert ordered(builder, ordered=False) == {}


def test_a_foreign_key_join_is_cut_at_its_answers():
    builder = StreamsBuilder()
    left, right = (builder.table(topic, key=str, value=str) for topic in ("left", "right"))
    once = left.join(right, lambda one, other: one + other, on=lambda _key, value: value, name="a", value=str)
    once.join(right, lambda one, other: one + other, on=lambda _key, value: value, name="b", value=str)
    assert ordered(builder) == {
        "a-subscription-registration-topic": False,
        "a-subscription-response-topic": True,
        "b-subscription-registration-topic": True,
        "b-subscription-response-topic": True,
    }
