def test_only_even_numbers_are_added(sampled):
    assert [record.value for record in sampled.output("even-sum").read()] == [0, 2, 6, 12, 20, 30]
