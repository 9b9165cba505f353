"""The queue by itself, under horizons that rise and fall."""

import random

import pytest

from tailrace.coordination.offset_notes import Ordering
from tailrace.engine.order.rules import MOST_MARKS
from tailrace.engine.task.ordered_queue import Grant, OrderedQueue
from tailrace.processors.ordered_output import RECORD_OVERHEAD
from tailrace.testing.memory.log import Message
from tailrace.times import NEVER, UNKNOWN


def log_of(times):
    return [Message("topic", 0, None, None, time, None, offset) for offset, time in enumerate(times)]


def queue_at(position, marks=(), **noted):
    queue = OrderedQueue("topic", position, UNKNOWN, Ordering(**noted), in_order_to=0, memory=10 * RECORD_OVERHEAD)
    queue.marks = marks
    return queue


def take(queue, horizon, most=NEVER):
    queue.offer(Grant(queue.fetched_to, horizon))
    queue.release()
    run = queue.messages[queue.head :][:most]
    queue.advance_to(queue.head + len(run))
    return [message.offset() for message in run]


@pytest.mark.parametrize("noted", [{}, {"replayed_from": 90}, {"released": 30}], ids=str)
@pytest.mark.parametrize("seed", range(5))
def test_each_record_is_taken_once_however_often_it_starts_again_from_its_marks(seed, noted):
    rng = random.Random(seed)
    log, queue, taken = log_of(rng.choices(range(50), k=200)), queue_at(0, **noted), []
    while queue.position < len(log):
        queue.extend(log[queue.fetched_to :][: rng.randrange(12)])
        taken += take(queue, rng.randrange(55), rng.choice((1, 3, NEVER)))
        if rng.random() < 0.1:
            queue = queue_at(queue.position, queue.marks, **noted)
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


def test_records_from_before_a_replay_go_first_and_by_their_times_once_all_are_fetched():
    log, queue = log_of([90, 70, 80, 20, 10]), queue_at(0, replayed_from=3)
    queue.extend(log[:2])
    assert take(queue, UNKNOWN) == []
    queue.extend(log[2:])
    assert take(queue, 50) + take(queue, 50) == [1, 2, 0, 4, 3]


def test_only_records_that_are_no_later_than_it_had_come_leave_early_also_after_a_second_restart():
    log, queue = log_of([*range(60, 90), *range(12)]), queue_at(0, released=50)
    queue = queue_at(0, unpaced_to=queue.note().unpaced_to)
    queue.extend(log[:30])
    assert take(queue, UNKNOWN) == []
    queue.extend(log[30:])
    assert take(queue, UNKNOWN) == list(range(30, 37))
