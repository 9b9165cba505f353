"""The default topic for dead letters, which the application creates for itself.

It is no internal topic: nothing is restored from it, and neither a reset nor `delete-topics` touches it.
"""

from contextlib import suppress

from tailrace.config import Config
from tailrace.engine.blueprints import default_dead_letter_topic
from tailrace.engine.topics.settings import more_room, room_for_records
from tailrace.ports import ACL_ADVICE, Admin, KafkaTrouble, RequestFailed, TopicSpec
from tailrace.spec.status import Reason
from tailrace.topology import Blueprint

# A dead letter keeps its record's timestamp, so under any retention that of an old record would be deleted at once.
_SETTINGS = {"cleanup.policy": "delete", "retention.ms": "-1"}


class DeadLetterTopic:
    def __init__(self, admin: Admin, blueprint: Blueprint, config: Config) -> None:
        self._admin = admin
        self._name = default_dead_letter_topic(blueprint, config)
        self._settings = {**room_for_records(config), **config.topic_settings, **_SETTINGS}
        self._room = room_for_records(config)
        self._inputs = blueprint.input_topics
        self._is_optional = callable(blueprint.topology.on_error)

    def ensure(self) -> None:
        """Creates the topic if it is missing. Raises `KafkaTrouble` if the application needs it and may not use it.

        An `on_error` function may never ask for a dead letter, so a missing ACL does not hold its application up. If
        it does ask for one, Kafka rejects the letter, and the task parks.
        """
        if self._name is None:
            return
        try:
            self._ensure(self._name)
        except KafkaTrouble as trouble:
            if not (self._is_optional and trouble.reason == Reason.AUTHORIZATION_FAILED):
                raise
            self._name = None  # asking again every few seconds would flood the broker's log of denials

    def _ensure(self, name: str) -> None:
        found = self._admin.describe([name]).get(name)
        if found is None:
            self._admin.create([TopicSpec(name, 1, self._settings)], inputs=self._inputs)
            found = self._admin.describe([name]).get(name)
        if found is not None and not found.allows("WRITE"):
            message = f"The application's user has no Write ACL on topic {name}. {ACL_ADVICE}"
            raise KafkaTrouble(Reason.AUTHORIZATION_FAILED, message)
        if found is not None and self._room and found.allows("ALTER_CONFIGS"):
            if changes := more_room(self._admin.settings([name]).get(name, {}), self._room):
                with suppress(RequestFailed):  # a letter that is too large then parks its task, and names the setting
                    self._admin.alter(name, changes)
            self._room = {}
