"""Whether an application may take on the offsets and internal topics that it finds but has no record of.

State and offsets only make sense together. Either without the other would count records twice, or not at all.
"""

from collections.abc import Iterator, Mapping

from tailrace.coordination.formats import Plan
from tailrace.coordination.neighbours import claimed_by_others
from tailrace.coordination.offset_notes import is_foreign
from tailrace.ports import Admin, Kafka, Partition, TopicInfo
from tailrace.spec.status import Problem, Reason
from tailrace.topology import Blueprint
from tailrace.topology.blueprint import SubTopology
from tailrace.topology.table_sources import refillable_stores


class Adoption:
    def __init__(self, kafka: Kafka, admin: Admin, blueprint: Blueprint) -> None:
        self._kafka, self._config, self._admin, self._blueprint = kafka, kafka.config, admin, blueprint
        # A store of a table's rows is simply filled again from its topic.
        self._refillable = refillable_stores(blueprint)

    def objections(self, plan: Plan, found: Mapping[str, TopicInfo]) -> tuple[Problem, ...]:
        return tuple(self._collisions(found)) or tuple(self._mismatches(plan, found))

    def _collisions(self, found: Mapping[str, TopicInfo]) -> Iterator[Problem]:
        own = {name: found[name] for name in self._blueprint.internal_topics if name in found}
        for topic, other in sorted(claimed_by_others(self._kafka, self._admin, own).items()):
            message = (
                f"Topic {topic} belongs to application {other}, and application {self._config.application_id} would "
                "name one of its own the same. Rename that store or step, or choose another application id."
            )
            yield Problem(reason=Reason.TOPIC_MISMATCH, message=message)

    def _mismatches(self, plan: Plan, found: Mapping[str, TopicInfo]) -> Iterator[Problem]:
        is_first = plan.layout is None
        if is_first and plan.resets:
            return  # a person has said where to start, and with what
        for sub in self._blueprint.subtopologies:
            unknown = {s.name: s.changelog for s in sub.stores if s.changelog and s.changelog not in plan.topics}
            was_read = self._read_before(sub, found) if is_first and unknown else None
            for store, changelog in unknown.items():
                has_records = any(self._admin.end_offsets(_partitions([changelog], found)).values())
                if has_records and was_read is None:
                    yield _state_without_offsets(changelog, is_first=is_first)
                elif was_read and not (has_records or store in self._refillable or self._config.allow_state_loss):
                    yield _offsets_without_state(self._config.application_id, was_read, store, changelog)

    def _read_before(self, sub: SubTopology, found: Mapping[str, TopicInfo]) -> str | None:
        """One of the topics that feed it, of which the group has consumed something."""
        feeding = [self._blueprint.subtopologies[number] for number in (sub.id, *sub.upstream)]
        topics = [name for name in found if any(each.source_node(name) for each in feeding)]
        committed = self._admin.committed(self._config.application_id, _partitions(topics, found))
        # A tool that has moved an offset to the start has undone the reading.
        starts = self._admin.start_offsets(partition for partition, each in committed.items() if is_foreign(each))
        return min((p[0] for p, each in committed.items() if each.offset > starts.get(p, 0)), default=None)


def _partitions(topics: list[str], found: Mapping[str, TopicInfo]) -> list[Partition]:
    return [(name, number) for name in topics if name in found for number in range(found[name].partitions)]


def _state_without_offsets(changelog: str, *, is_first: bool) -> Problem:
    advice = (
        "If it is this application's, run `tailrace reset` to build the state again, or with `--state keep` and the "
        "time to go on from."
        if is_first
        else "If nothing needs it, delete it."
    )
    message = (
        f"Changelog {changelog} already has records, and no committed offset says which input they stand for. If it "
        f"is another application's, rename the store. {advice}"
    )
    return Problem(reason=Reason.TOPIC_MISMATCH, message=message)


def _offsets_without_state(group: str, topic: str, store: str, changelog: str) -> Problem:
    message = (
        f"Group {group} has already consumed from {topic}, but store {store} has nothing in {changelog}, so it would "
        "lack those records. Give the store the name that it had, or run `tailrace reset` to read the input again. "
        "To go on with it empty, run `tailrace reset --to committed --state keep`."
    )
    return Problem(reason=Reason.TOPIC_MISMATCH, message=message)
