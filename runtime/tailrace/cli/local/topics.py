"""The topics of a session: made, emptied of the last session's records, and filled with sample input."""

import uuid
from collections import defaultdict
from pathlib import Path

from tailrace.cli.local.setting import Setting
from tailrace.cli.output.terminal import err, plural
from tailrace.cli.records.files import Reading, send_files
from tailrace.cli.records.topic_serdes import topic_text
from tailrace.config import Config
from tailrace.coordination import administration
from tailrace.coordination.rewinding import Uses
from tailrace.engine.blueprints import default_dead_letter_topic, written_topics
from tailrace.engine.topics.declared import topic_spec
from tailrace.errors import ConfigError
from tailrace.kafka.admin import Admin
from tailrace.kafka.clients import Clients
from tailrace.ports import Partition, TopicSpec
from tailrace.topology import Blueprint

SAMPLES = "samples"
SAMPLE_SUFFIXES = (".txt", ".jsonl", ".ndjson")
_KEEP_OLD_RECORDS = {"retention.ms": "-1"}  # samples often carry timestamps from long ago


class Topics:
    def __init__(self, setting: Setting, config: Config, blueprint: Blueprint, directory: Path) -> None:
        self._setting = setting
        self._config = config
        self._blueprint = blueprint
        self._admin = Admin(Clients(config))
        self._files = self._input_files(directory)
        self._declared = {topic.name: topic_spec(blueprint, topic) for topic in config.declared_topics}
        named = {*setting.topics, *self._declared}
        self.inputs = sorted({*blueprint.input_topics, *self._files, *filter(self._is_read, named)})
        dead_letters = filter(None, [default_dead_letter_topic(blueprint, config)])
        written = (*written_topics(blueprint, config), *dead_letters)
        self.outputs = sorted({*written, *(named - set(self.inputs))})

    def prepare(self) -> None:
        ours = sorted({*self.inputs, *self.outputs})
        used_before = bool(self._admin.describe(ours))
        self._admin.create([self._spec(name) for name in ours])
        if used_before:
            # Emptied, not deleted, so that a `consume --follow` in another terminal carries on.
            self._admin.purge(self._admin.end_offsets(self._partitions(ours)))
            administration.reset(self._config, uuid.uuid4().hex, to="earliest", state="clear", uses=Uses(self.inputs))
        for topic, paths in self._files.items():
            reading = Reading(topic_text(self._blueprint, topic, "reader"), encoding=self._setting.encoding)
            sent = send_files(self._config, topic, paths, reading)
            source = paths[0].name if len(paths) == 1 else plural(len(paths), "file")
            err.print(f"Sent {plural(sent, 'record')} from {source} to {topic}")

    def backlog(self) -> int | None:
        """How many offsets the app has yet to commit, on its inputs and repartition topics; None until it starts."""
        names = {topic for sub in self._blueprint.subtopologies for topic in sub.topics}
        names |= {topic for topic in self.inputs if self._matches_pattern(topic)}
        if len(self._admin.describe(names)) < len(names):
            return None
        partitions = self._partitions(sorted(names))
        # In this order, whatever the committed records have caused is below the ends.
        committed = self._admin.committed(self._config.application_id, partitions)
        ends = self._admin.end_offsets(partitions)
        return sum(end - (committed[each].offset if each in committed else 0) for each, end in ends.items())

    def outputs_are_visible(self) -> bool:
        partitions = self._partitions(self.outputs)
        return self._admin.end_offsets(partitions) == self._admin.end_offsets(partitions, stable=True)

    def _spec(self, name: str) -> TopicSpec:
        declared = self._declared.get(name, TopicSpec(name, 1))
        settings = {**declared.config, **_KEEP_OLD_RECORDS}
        if "compact" in settings.get("cleanup.policy", ""):
            settings["cleanup.policy"] = "compact,delete"  # Kafka refuses to empty a topic that is only compacted
        return TopicSpec(name, self._setting.partitions or declared.partitions, settings)

    def _partitions(self, topics: list[str]) -> list[Partition]:
        return [(name, n) for name, topic in self._admin.describe(topics).items() for n in range(topic.partitions)]

    def _input_files(self, directory: Path) -> dict[str, list[Path]]:
        samples = [
            path for path in sorted(directory.glob(f"{SAMPLES}/[!.]*")) if path.suffix.lower() in SAMPLE_SUFFIXES
        ]
        files = defaultdict(list)
        for topic, file in self._setting.inputs or [(path.stem, str(path)) for path in samples]:
            if not self._is_read(topic):
                read = ", ".join(self._blueprint.input_topics) or "only by pattern"
                raise ConfigError(
                    f"{file} is input for the topic {topic}, which the app does not read. It reads {read}."
                )
            files[topic].append(Path(file))
        return files

    def _is_read(self, topic: str) -> bool:
        return topic in self._blueprint.input_topics or self._matches_pattern(topic)

    def _matches_pattern(self, topic: str) -> bool:
        return any(pattern.fullmatch(topic) for sub in self._blueprint.subtopologies for pattern in sub.patterns)
