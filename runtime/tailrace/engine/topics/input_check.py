"""Asks, during each commit, whether the inputs are still the topics that the tasks began with.

A consumer reads on in a topic that was created again under its name, from the old one's offset. The monitor would
notice only some commits later, as it would new partitions, which send keys to tasks that do not have their state.
"""

from collections.abc import Callable, Collection
from concurrent.futures import Future, wait

from tailrace.engine.task.stream_task import StreamTask
from tailrace.engine.task.verdicts import ReplayNeeded
from tailrace.engine.topics.assessment import Setup
from tailrace.engine.topics.key_survey import KeySurvey
from tailrace.ports import Admin, KafkaTrouble, TopicInfo
from tailrace.processors.key_checks import MisplacedKeyError
from tailrace.spec.status import Reason

_PATIENCE = 1.0


class InputCheck:
    def __init__(self, admin: Admin, setup: Setup, survey: KeySurvey, *, stateful: bool) -> None:
        self._admin, self._setup, self._survey, self._stateful = admin, setup, survey, stateful
        self._unanswered: Collection[Future[TopicInfo | None]] = ()

    def confirm_keys(self, tasks: Collection[StreamTask]) -> None:
        """Raises if their inputs' keys turn out to be placed otherwise than these tasks took them to be."""
        if self._survey.has_topics:
            strayed = (t for t in tasks if t.failure is not None and isinstance(t.failure.error, MisplacedKeyError))
            running, doubted = ({task.id.subtopology for task in some} for some in (tasks, strayed))
            if not self._survey.confirms(self._setup.keys, running, doubted):
                raise ReplayNeeded("keys are placed by another partitioner")

    def ask(self, topics: Collection[str]) -> Callable[[], None]:
        """Returns a function that waits for the answer, and raises if the transaction must not commit.

        A broker that does not answer holds up one commit only. The notes on the offsets still catch a new topic.
        """
        if not topics or not all(future.done() for future in self._unanswered):
            return lambda: None
        asked = self._admin.ask_about(topics)

        def confirm() -> None:
            self._unanswered = wait(asked.values(), _PATIENCE).not_done
            for name, future in asked.items():
                if future.done() and (found := future.result()) is not None:
                    self._compare(name, found)

        return confirm

    def _compare(self, name: str, found: TopicInfo) -> None:
        if found.id != self._setup.topic_ids[name]:
            raise KafkaTrouble(Reason.OFFSETS_LOST, f"Topic {name} has been deleted and created again.")
        if self._stateful and found.partitions > self._setup.partitioning.topics[name]:
            raise KafkaTrouble(Reason.PARTITIONS_CHANGED, f"Topic {name} has gained partitions.")
