"""Imported by a topology, this kills its pod at the step of the commit cycle that the file $CRASH_FILE names.

The steps are reached by wrapping the engine from outside, so that it needs no hooks.
"""

import os
import signal
import threading
from contextlib import suppress
from pathlib import Path

from confluent_kafka import KafkaException, Producer

from tailrace.engine.task.stream_task import StreamTask
from tailrace.kafka import clients

CRASH_FILE = Path(os.environ["CRASH_FILE"])
armed = None
producers = []


def reach(step, *, deliver=False):
    if step == armed:
        for producer in producers if deliver else ():
            producer.flush(30)
        CRASH_FILE.unlink()
        os.killpg(0, signal.SIGKILL)  # the test gave the pod a process group of its own


def open_producer(settings):
    """The data loop opens its producer on the main thread. A leader's are left alone."""
    if "transactional.id" not in settings or threading.current_thread() is not threading.main_thread():
        return Producer(settings)
    producers.append(CrashingProducer(settings))
    return producers[-1]


class CrashingProducer(Producer):
    def send_offsets_to_transaction(self, *arguments):
        reach("records delivered", deliver=True)
        super().send_offsets_to_transaction(*arguments)
        reach("offsets sent", deliver=True)

    def commit_transaction(self, timeout):
        if armed == "commit in flight":
            self.flush(30)
            with suppress(KafkaException):
                super().commit_transaction(0.001)
            reach("commit in flight")
        super().commit_transaction(timeout)
        reach("committed")


def prepare_commit(task, original=StreamTask.prepare_commit):
    global armed  # noqa: PLW0603
    # Only a commit that changes a store is worth interrupting.
    if task.state.stores and task._attempt.taken.total() > 0 and CRASH_FILE.exists():
        armed = CRASH_FILE.read_text()
    reach("processed")
    offsets = original(task)
    reach("one task flushed", deliver=True)
    return offsets


def post_commit(task, original=StreamTask.post_commit):
    wrote = any(store.buffered_bytes for store in task.state.stores.values())
    original(task)
    if wrote:
        reach("one store written")


clients.Producer = open_producer
StreamTask.prepare_commit, StreamTask.post_commit = prepare_commit, post_commit
