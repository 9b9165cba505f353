from datetime import timedelta


def visits(driver):
    return [(record.key, record.value) for record in driver.output("visits").read()]


def test_a_late_click_bridges_two_visits(sampled):
    assert visits(sampled) == [("v1", {"minutes": 50, "click_through": 0.5})]


def test_the_last_visit_ends_with_no_more_traffic(sampled):
    visits(sampled)
    sampled.advance_wall_clock(timedelta(hours=2))

    assert visits(sampled) == [("v2", {"minutes": 0, "click_through": 0})]
