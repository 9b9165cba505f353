def test_each_card_is_reported_once_and_again_after_an_hour(sampled):
    alerts = [
        (record.key, record.value["reason"], record.value["total"]) for record in sampled.output("fraud-alerts").read()
    ]

    assert alerts == [
        ("card-1", "too many payments", "30.30"),
        ("card-2", "too much", "1000.01"),
        ("card-3", "blocked", "1.00"),
        ("card-2", "too much", "2000.00"),
    ]
