"""A record may be found to have failed only after later ones have. Those are then judged again, without it."""

import pytest

from tailrace import StreamsBuilder


def refused_by_the_broker(records):
    records.filter(lambda _key, word: word == "bad").map_values(lambda word: word * 100).to("narrow")


def refused_by_a_batch(records):
    records.map_batch(lambda words: [1 / (word != "bad") for word in words]).to("narrow")


def not_the_third(words):
    if words == "first bad last":
        raise ValueError(words)
    return words


def failing_update(grouped):
    return grouped.reduce(lambda words, word: f"{words} {word}", cache=False).to_stream().map_values(not_the_third)


def failing_record(grouped):
    return grouped.reduce(lambda words, word: not_the_third(f"{words} {word}"), cache=False).to_stream()


@pytest.mark.parametrize("refuse", [refused_by_the_broker, refused_by_a_batch])
@pytest.mark.parametrize("total", [failing_update, failing_record])
def test_what_failed_only_because_of_a_skipped_record_is_not_left_out(stepped, refuse, total):
    builder = StreamsBuilder(on_error="skip")
    records = builder.stream("in", key=str, value=str)
    records.to("copy")
    total(records.group_by_key()).to("out", value=str)
    refuse(records)
    app = stepped(builder)
    app.cluster.topics["narrow"].settings["max.message.bytes"] = "100"
    for word in ("first", "bad", "last"):
        app.send("in", "k", word)
    app.start()
    app.settle()
    assert app.read() == [("k", "first"), ("k", "first last")]
