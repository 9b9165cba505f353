from datetime import UTC, datetime, timedelta


def presence(driver):
    return [(record.key, record.value) for record in driver.output("presence").read()]


def test_a_minute_is_summed_up_after_calibration(sampled):
    first = sampled.output("readings-per-minute").read()[0]

    assert (first.key, first.value["min"], first.value["mean"], first.value["max"]) == ("s1", 19.5, 20.5, 21.5)


def test_a_sensor_goes_silent_and_comes_back(sampled):
    assert presence(sampled) == [("s1", "offline"), ("s1", "back")]


def test_a_dark_site_is_noticed_even_across_a_restart(sampled):
    presence(sampled)
    sampled.restart()
    sampled.advance_wall_clock(timedelta(minutes=6))

    assert presence(sampled) == [("s2", "offline"), ("s1", "offline")]


def test_an_old_upload_is_kept_aside(sampled):
    assert [(record.key, record.value) for record in sampled.output("late-readings").read()] == [("s2", 4.0)]


def test_a_wild_clock_closes_nobodys_window(sampled):
    sampled.output("readings-per-minute").read()
    sampled.input("readings").pipe("s3", 1.0, timestamp=datetime(2099, 1, 1, tzinfo=UTC))

    assert sampled.output("readings-per-minute").read() == []
    assert [record.key for record in sampled.output("bad-readings").read()] == [b"s3"]
