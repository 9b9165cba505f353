"""A topology laid out as an application's properties say."""

from tailrace import serdes
from tailrace.config import Config
from tailrace.serdes.registry.framing import READ_ONLY
from tailrace.topology import Blueprint, Topology


def blueprint_for(topology: Topology, config: Config, *, registers_schemas: bool = True) -> Blueprint:
    return Blueprint(
        topology,
        config.application_id,
        key_serde=None if config.key_serde is None else getattr(serdes, config.key_serde),
        value_serde=None if config.value_serde is None else getattr(serdes, config.value_serde),
        folding=config.folding,
        ordered=config.ordered_repartitions,
        properties=config.properties if registers_schemas else {**config.properties, READ_ONLY: "true"},
    )


def written_topics(blueprint: Blueprint, config: Config) -> tuple[str, ...]:
    """The user's topics that the application writes by name."""
    dead_letters = () if config.named_dead_letter_topic is None else (config.named_dead_letter_topic,)
    return tuple(dict.fromkeys((*blueprint.output_topics, *dead_letters)))


def default_dead_letter_topic(blueprint: Blueprint, config: Config) -> str | None:
    """The topic that the application creates if its `on_error` can ask for a dead letter and no property names one."""
    can_ask = blueprint.topology.on_error not in ("fail", "skip")
    return config.dead_letter_topic if can_ask and config.named_dead_letter_topic is None else None
