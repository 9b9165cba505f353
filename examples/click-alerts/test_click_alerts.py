def test_only_the_busy_user_is_reported_and_only_once(sampled):
    (alert,) = sampled.output("alerts").read()

    assert (alert.key, alert.value["clicks"]) == ("user-2", 101)
