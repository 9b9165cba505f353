"""Takes the rules of `engine/order/rules.py` away one at a time, and expects a test to notice."""

import math
from functools import partial

import pytest
from msgspec.structs import replace

from tailrace.engine.order import routes, rules
from tailrace.engine.task import ordered_queue, partition_group
from tailrace.engine.task.ordered_queue import OrderedQueue
from tailrace.engine.task.task_order import TaskOrder
from tailrace.processors.ordered_output import OrderedOutput
from tailrace.testing.memory.admin import MemoryAdmin
from tailrace.times import NEVER, UNKNOWN
from tests.unit.engine.order import test_readers as readers
from tests.unit.engine.order import test_writers as writers

pytestmark = pytest.mark.slow


def committing(sort_time=None, **progress):
    """Puts these in place of what a task would note."""
    prepare = TaskOrder.prepare_commit

    def changed(noted):
        noted = replace(noted, progress={topic: replace(each, **progress) for topic, each in noted.progress.items()})
        return noted if sort_time is None else replace(noted, sort_time=sort_time)

    def prepare_commit(order, **options):
        return {topic: changed(noted) for topic, noted in prepare(order, **options).items()}

    return TaskOrder, "prepare_commit", prepare_commit


def wrapping(owner, name, wrapper):
    """`wrapper` gets the original before its arguments."""
    original = getattr(owner, name)
    return owner, name, lambda *arguments, **options: wrapper(original, *arguments, **options)


RULES = {
    "a record has a sort time": (
        (OrderedOutput, "headers_for", lambda _output, headers, *_: headers),
        readers.test_one_writers_records_keep_their_order_across_a_restart,
    ),
    "the sort time is committed": (
        committing(sort_time=UNKNOWN, sent_to=UNKNOWN),
        readers.test_one_writers_records_keep_their_order_across_a_restart,
    ),
    "a task moves on with its writers": (
        wrapping(OrderedQueue, "offer", lambda offer, queue, grant: offer(queue, grant._replace(reached=UNKNOWN))),
        writers.test_a_task_that_gets_no_records_moves_on_with_its_writers,
    ),
    "a task is behind while its writers are": (
        wrapping(rules.Tracker, "_note", lambda note, it, partitions, _, sample: note(it, partitions, it._now, sample)),
        readers.test_a_task_in_the_middle_of_a_chain_holds_back_the_next_for_as_long_as_its_writers_do,
    ),
    "a sample is trusted from the high watermark": (
        wrapping(MemoryAdmin, "end_offsets", lambda ends, admin, partitions, **_: ends(admin, partitions, stable=True)),
        readers.test_a_sample_is_not_trusted_while_an_open_transaction_hides_what_it_covers,
    ),
    "a writer need not be past a record": (
        wrapping(rules, "time_of", lambda time_of, *arguments: time_of(*arguments) - 1),
        writers.test_writers_whose_records_all_have_one_time_do_not_wait_for_each_other,
    ),
    "a quiet writer holds nobody back": (
        (rules.Writer, "passed", rules._NEVER_CAUGHT_UP),
        readers.test_a_backlog_is_taken_in_the_order_of_time_though_a_partition_is_empty,
    ),
    "other inputs wait": (
        (OrderedQueue, "horizon", NEVER),
        partial(readers.test_a_table_does_not_get_ahead_of_a_stream_that_was_given_new_keys, partitions=2),
    ),
    "writers are paced": (
        (rules.Standing, "spread", lambda *_: math.inf),
        writers.test_a_writer_that_is_ahead_pauses_at_its_share_also_after_a_restart_and_then_goes_on,
    ),
    "what is unread is committed": (
        committing(unread=()),
        writers.test_a_writer_that_is_ahead_pauses_at_its_share_also_after_a_restart_and_then_goes_on,
    ),
    "marks tell what was taken": (
        (partition_group, "is_taken", lambda *_: False),
        readers.test_records_that_were_taken_ahead_of_a_held_one_are_not_taken_again,
    ),
    "a mark says how far was fetched": (
        (ordered_queue, "with_mark", lambda _marks, new: (new._replace(fetched_to=NEVER, offset=NEVER),)),
        readers.test_a_record_that_came_after_a_later_one_had_left_is_not_mistaken_for_taken,
    ),
    "a quiet writer lets its results go": (
        (TaskOrder, "_has_been_quiet", lambda *_: False),
        writers.test_a_quiet_writer_lets_its_windows_close_once_the_others_have_gone_past_them,
    ),
    "held results are waited for": (
        (rules.Route, "awaits_held_results", False),
        writers.test_a_quiet_writer_lets_its_windows_close_once_the_others_have_gone_past_them,
    ),
    "a cycle does not wait for itself": (
        wrapping(routes, "Route", lambda route, *fields, **named: route(*fields[:5], False, *fields[6:], **named)),
        writers.test_a_foreign_key_join_goes_through_a_backlog_that_paces_both_its_topics,
    ),
}


@pytest.mark.parametrize(("removal", "test"), RULES.values(), ids=RULES)
def test_without_it_a_test_fails(stepped, monkeypatch, removal, test):
    monkeypatch.setattr(*removal)
    with pytest.raises(AssertionError):
        test(stepped)
