"""Asks, during each commit, whether the inputs are still the topics that the tasks began with.

A consumer reads on in a topic that was created again under its name, from the old one's offset. The monitor would
notice only some commits later, as it would new partitions, which send keys to tasks that do not have their state.
"""

from collections.abc import Callable, Collection
from concurrent.futures import Future, wait

from tailrace.engine.topics.assessment import Setup
from tailrace.engine.topics.key_survey import KeySurvey
from tailrace.ports import Admin, KafkaTrouble, TopicInfo
from tailrace.spec.status import Reason

_PATIENCE = 1.0


class InputCheck:
    def __init__(self, admin: Admin, setup: Setup, survey: KeySurvey, *, stateful: bool) -> None:
        self._admin, self._setup, self._survey, self._stateful = admin, setup, survey, stateful
        self._unanswered: Collection[Future[TopicInfo | None]] = ()

    def confirms_keys(self, running: Collection[int], strayed: Collection[int]) -> bool:
        """Whether keys are placed as these sub-topologies took them to be. Some have `strayed` on a misplaced one."""
        return self._survey.confirms(self._setup.keys, running, strayed)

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
