from tailrace.coordination.formats import Plan, Saved, SavedOffset, decode, encode
from tailrace.coordination.offset_notes import processed_to
from tailrace.coordination.saved_offsets import reconciled, still_valid, to_save
from tailrace.ports import Committed, TopicInfo
from tailrace.state.offset_metadata import decode_metadata, encode_metadata

CLOCKS = encode_metadata(1000, {"total time": 900})
OFFSETS = {("in", 0): Committed(5, CLOCKS)}


def test_offsets_are_put_back_only_onto_the_topic_that_they_were_saved_from():
    read = to_save(OFFSETS, {"in": TopicInfo(1, "first")})
    plan = Plan(version=1, number=1, epoch=1, saved_offsets=read.offsets, saved_topics=read.topics)
    saved = decode(encode(plan), Plan).saved
    assert still_valid(saved, {"in": TopicInfo(1, "first")}) == OFFSETS
    assert still_valid(saved, {"in": TopicInfo(1, "second")}) == {}
    assert still_valid(saved, {}) == {}


def test_an_offset_saved_without_an_id_goes_by_the_topics_name():
    assert still_valid(Saved((SavedOffset("in", 0, 5, CLOCKS),)), {"in": TopicInfo(1, "any")}) == OFFSETS


def test_an_offset_that_something_else_committed_is_never_saved_and_gets_its_clocks_back():
    topics, foreign = {"in": TopicInfo(1, "first")}, {("in", 0): Committed(6, "")}
    assert to_save(foreign, topics).offsets == ()
    (moved,) = reconciled(to_save(OFFSETS, topics), foreign, topics).values()
    assert (moved.offset, processed_to(moved)) == (6, 5)
    assert decode_metadata(moved.metadata) == (1000, {"total time": 900})
