from datetime import timedelta


def counts(driver):
    return [(record.key, record.value["count"]) for record in driver.output("words-per-minute").read()]


def test_a_minute_is_given_once_its_grace_has_passed(sampled):
    assert counts(sampled) == [("all", 1), ("flow", 1), ("join", 1), ("streams", 3)]


def test_the_last_minute_closes_when_the_topic_goes_quiet(sampled):
    counts(sampled)
    sampled.advance_wall_clock(timedelta(minutes=2))

    assert counts(sampled) == [("later", 1), ("rivers", 1)]
