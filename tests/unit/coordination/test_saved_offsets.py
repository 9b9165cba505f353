from tailrace.coordination.formats import Plan, Saved, SavedOffset, decode, encode
from tailrace.coordination.saved_offsets import still_valid, to_save
from tailrace.kafka.admin import Committed, TopicInfo

OFFSETS = {("in", 0): Committed(5, "")}


def test_offsets_are_put_back_only_onto_the_topic_that_they_were_saved_from():
    read = to_save(OFFSETS, {"in": TopicInfo(1, "first")})
    plan = Plan(version=1, number=1, epoch=1, saved_offsets=read.offsets, saved_topics=read.topics)
    saved = decode(encode(plan), Plan).saved
    assert still_valid(saved, {"in": TopicInfo(1, "first")}) == OFFSETS
    assert still_valid(saved, {"in": TopicInfo(1, "second")}) == {}
    assert still_valid(saved, {}) == {}


def test_an_offset_saved_without_an_id_goes_by_the_topics_name():
    assert still_valid(Saved((SavedOffset("in", 0, 5),)), {"in": TopicInfo(1, "any")}) == OFFSETS
