def test_the_leaders_are_announced_each_minute(sampled):
    boards = [record.value for record in sampled.output("leaders").read()]

    assert boards == [{"p1": 5}, {"p3": 9, "p2": 7, "p1": 6}, {"p4": 22, "p3": 9, "p2": 7}]
