"""Shorthands for tests that use the test driver."""

from datetime import timedelta

FOLDING = {"statestore.cache.max.bytes": 10_000_000}


def ms(count):
    return timedelta(milliseconds=count)


def pairs(driver, topic="out"):
    return [(record.key, record.value) for record in driver.output(topic).read()]


def values(driver, topic="out"):
    return [record.value for record in driver.output(topic).read()]


def windows(driver, topic="out"):
    return [(r.key.key, r.key.start, r.key.end, r.value) for r in driver.output(topic).read()]


def pipe(driver, script, topic="in", *, batched=False):
    """`script` is like "a=1@5 b@7": a key, a JSON value (by default 1) and a time (by default 0) for each record."""
    source = driver.input(topic)
    for word in script.split():
        record, _, time = word.partition("@")
        key, _, value = record.partition("=")
        (source.write if batched else source.pipe)(key, (value or "1").encode(), int(time or 0))


def as_one_batch(driver, script, topic="in"):
    """All in one transaction, as far as failures allow."""
    pipe(driver, script, topic, batched=True)
    while driver.process():
        pass
    driver.commit()
    driver.settle()
