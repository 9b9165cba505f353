"""Tailrace's own headers mean something only on its own topics, and never leave them."""

import pytest

from tailrace import StreamsBuilder, TimeWindows
from tests.harness.backlog import every_pace, one_quick, open_driver, poison, take_all, with_aborts
from tests.harness.driving import FOLDING, ms

KEYS = "abcdef"
TRACE = ("trace", b"t")


def backlog(driver, per_commit, headers, times=1):
    for key in KEYS * times:
        driver.input("in").write(key, 1, 17, headers)
    poison(driver, 17)
    take_all(driver, per_commit)


def headers_in(driver, topic):
    records = driver.output(topic).read()
    return {tuple(each for each in record.headers if not each[0].startswith("__streams")) for record in records}


REGROUPINGS = {
    "by text": lambda s: s.group_by(lambda key, _value: key.upper()),
    "by number": lambda s: s.group_by(lambda key, _value: ord(key[0]), key=int),
}


@every_pace
@pytest.mark.parametrize("regroup", one_quick(REGROUPINGS))
@pytest.mark.parametrize("times", [1, 3])
@pytest.mark.parametrize(
    "headers",
    [[TRACE, ("tailrace.weight", b"1000")], [("tailrace.weight", b"1000"), TRACE], [TRACE, ("tailrace.weight", b"x")]],
    ids=["last", "first", "no number"],
)
def test_an_input_record_counts_once_whatever_weight_it_claims(headers, times, regroup, config, per_commit):
    builder = StreamsBuilder(on_error="skip")
    REGROUPINGS[regroup](with_aborts(builder.stream("in"))).count(name="s", store="memory").to_stream().to("out")

    with open_driver(builder, config) as driver:
        backlog(driver, per_commit, headers, times)
        assert [count for _, count in driver.store("s").all()] == [times] * len(KEYS)
        assert headers_in(driver, "out") == {(TRACE,)}


@every_pace
def test_so_does_one_with_a_window_in_its_key(config, per_commit):
    builder = StreamsBuilder(on_error="skip")
    windows = with_aborts(builder.stream("in")).group_by_key().windowed_by(TimeWindows(ms(10))).count().to_stream()
    windows.select_key(lambda window, _count: window, key=windows._flow.key).group_by_key().count(name="s")

    with open_driver(builder, config) as driver:
        backlog(driver, per_commit, [("tailrace.weight", b"1000")])
        assert [count for _, count in driver.store("s").all()] == [1] * len(KEYS)


@every_pace
def test_a_record_keeps_its_key_whatever_key_it_claims(config, per_commit):
    builder = StreamsBuilder(on_error="skip")
    with_aborts(builder.stream("in")).deduplicate(within=ms(100), by=lambda key, _value: key.upper()).to("out")

    with open_driver(builder, config) as driver:
        backlog(driver, per_commit, [TRACE, ("tailrace.key", b"z")], times=2)
        assert sorted((record.key, *record.headers) for record in driver.output("out").read()) == [
            (key, TRACE, ("tailrace.key", b"z")) for key in KEYS
        ]


def letters_of_all_but_poison(failure):
    return "skip" if failure.key == b"poison" else "dead_letter"


@every_pace
def test_a_dead_letter_after_deduplicate_has_the_records_own_key_and_headers(config, per_commit):
    builder = StreamsBuilder(on_error=letters_of_all_but_poison)
    unique = with_aborts(builder.stream("in")).deduplicate(within=ms(100), by=lambda key, _value: key.upper())
    unique.foreach(lambda _key, _value: 1 / 0)

    with open_driver(builder, config) as driver:
        backlog(driver, per_commit, [TRACE])
        letters = driver.output("dead").read()
        assert sorted(letter.key.decode() for letter in letters) == list(KEYS)
        assert {name for letter in letters for name, _ in letter.headers if not name.startswith("__")} == {"trace"}


def test_a_dead_letter_before_a_count_has_no_weight():
    class Unreadable:
        def serialize(self, _value):
            return b"?"

        def deserialize(self, _data):
            raise ValueError("unreadable")

    builder = StreamsBuilder(on_error=letters_of_all_but_poison)
    unreadable = with_aborts(builder.stream("in")).map_values(str, value=Unreadable())
    unreadable.group_by(lambda key, _value: key.upper()).count(name="s")

    with open_driver(builder, FOLDING) as driver:
        for key in KEYS * 3:
            driver.input("in").write(key, 1, 17, [TRACE])
        take_all(driver, None)
        backlog(driver, None, [TRACE])
        carried = driver.output("test-s-repartition").read(raw=True)
        assert ("tailrace.weight", b"3") in carried[0].headers
        assert headers_in(driver, "dead") == {(TRACE,)}


def test_on_the_users_own_topics_the_names_mean_nothing():
    headers = [("tailrace.weight", b"1000"), ("tailrace.key", b"z")]
    builder = StreamsBuilder(on_error="skip")
    with_aborts(builder.stream("in")).group_by_key().count().to_stream().to("out")

    with open_driver(builder, FOLDING) as driver:
        backlog(driver, None, headers)
        assert sorted((record.key, record.value, record.headers) for record in driver.output("out").read()) == [
            (key, 1, headers) for key in KEYS
        ]
