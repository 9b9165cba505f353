import zlib

from confluent_kafka import murmur2

from tailrace.engine.topics.key_placement import KeyPlacement

KEYS = [f"customer-{number}".encode() for number in range(64)]
PARTITIONERS = {
    "java": lambda key: murmur2(key, 4),
    "librdkafka": lambda key: zlib.crc32(key) % 4,
    "custom": lambda key: key[-1] % 4,
}


def sampled(placement=None, keys=KEYS, **topics):
    placement = placement or KeyPlacement()
    for topic, partitioner in topics.items():
        for key in keys:
            placement.sample(topic, PARTITIONERS[partitioner](key), 4, key)
    return placement


def test_crc32_beside_murmur2_is_named_with_its_remedy():
    (warning,) = sampled(orders="librdkafka", customers="java").warnings({"orders", "customers"}, ())
    assert "topic orders are placed by CRC32" in warning
    assert "partitioner=murmur2_random" in warning


def test_a_repartition_topic_needs_no_sample():
    (warning,) = sampled(orders="custom").warnings({"orders", "internal"}, {"internal"})
    assert "a partitioner of their own" in warning


def test_topics_that_agree_are_left_alone():
    for partitioner in PARTITIONERS:
        assert sampled(a=partitioner, b=partitioner).warnings({"a", "b"}, ()) == []
    assert sampled(a="librdkafka", b="java").warnings({"a"}, ()) == []


def test_one_key_however_often_proves_nothing():
    assert sampled(keys=[b"a"] * 100, a="librdkafka").warnings({"a", "internal"}, {"internal"}) == []


def test_the_warning_ends_when_the_producer_is_put_right():
    placement = sampled(sampled(a="librdkafka", b="java"), a="java")
    assert placement.warnings({"a", "b"}, ()) == []
