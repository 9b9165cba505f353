"""The queue by itself, under horizons that rise and fall."""

import random

import pytest

from tailrace.engine.order.rules import MOST_MARKS
from tailrace.engine.task.ordered_queue import Grant, OrderedQueue
from tailrace.testing.memory.log import Message
from tailrace.times import NEVER, UNKNOWN


def log_of(times):
    return [Message("topic", 0, None, None, time, None, offset) for offset, time in enumerate(times)]


def queue_at(position, marks=(), unsorted_to=0):
    queue = OrderedQueue("topic", position, UNKNOWN, in_order_to=0, unsorted_to=unsorted_to, most_unsorted=10)
    queue.marks = marks
    return queue


def take(queue, horizon, most=NEVER):
    queue.offer(Grant(queue.fetched_to, horizon))
    queue.release()
    run = queue.messages[queue.head :][:most]
    queue.advance_to(queue.head + len(run))
    return [message.offset() for message in run]


@pytest.mark.parametrize("seed", range(5))
def test_each_record_is_taken_once_however_often_it_starts_again_from_its_marks(seed):
    rng = random.Random(seed)
    log, queue, taken = log_of(rng.choices(range(50), k=200)), queue_at(0), []
    while queue.position < len(log):
        queue.extend(log[queue.fetched_to :][: rng.randrange(12)])
        taken += take(queue, rng.randrange(55), rng.choice((1, 3, NEVER)))
        if rng.random() < 0.1:
            queue = queue_at(queue.position, queue.marks)
    assert sorted(taken) == list(range(len(log)))


def test_marks_stay_few_while_the_horizon_keeps_falling():
    log, queue = log_of([1000, *range(100, 0, -1)]), queue_at(0)
    queue.extend(log[:1])
    for message in log[1:]:
        queue.extend([message])
        assert take(queue, message.timestamp()[1]) == [message.offset()]
    assert (queue.position, len(queue.marks)) == (0, MOST_MARKS)


def test_only_so_many_records_with_no_sort_times_are_held():
    log, queue = log_of(range(100, 0, -1)), queue_at(0, unsorted_to=100)
    queue.extend(log[:10])
    assert take(queue, UNKNOWN) == []
    queue.extend(log[10:12])
    assert take(queue, UNKNOWN) == [11, 10, 9, 8, 7, 6, 5]
