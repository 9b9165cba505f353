def test_a_retry_is_dropped_even_from_another_sender_until_seven_days_have_passed(sampled):
    passed = [(record.key, record.value["id"]) for record in sampled.output("events").read()]

    assert passed == [("eu", "evt-1"), ("eu", "evt-2"), ("us", "evt-1")]


def test_expired_ids_leave_nothing_behind(sampled):
    assert [identity for identity, _ in sampled.store("seen-events").all()] == ["evt-1"]
