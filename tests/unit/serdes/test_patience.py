from tailrace.serdes.registry.patience import PATIENCE_SECONDS, MissingSchemas


class Clock:
    now = 0.0

    def __call__(self):
        return self.now


def test_a_denial_is_believed_once_it_has_lasted():
    missing = MissingSchemas(clock := Clock())

    assert missing.may_yet_come(7, "a")
    clock.now = PATIENCE_SECONDS - 1
    assert missing.may_yet_come(7, "a")
    clock.now = PATIENCE_SECONDS
    assert not missing.may_yet_come(7, "a")
    assert missing.may_yet_come(8, "a")
    assert not missing.may_yet_come(0, "a")


def test_a_topic_of_other_bytes_costs_only_a_few_waits_and_no_other_topic_its_patience():
    missing, waits = MissingSchemas(clock := Clock()), 0

    for schema in range(1, 100):
        while missing.may_yet_come(schema, "noise"):
            clock.now += PATIENCE_SECONDS
            waits += 1

    assert waits == 3
    assert missing.may_yet_come(100, "other")
    clock.now += 3600
    assert missing.may_yet_come(100, "noise")
