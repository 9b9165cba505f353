from typing import Any, Literal

from tailrace import serdes
from tailrace.cli.options import SerdeName
from tailrace.cli.records.text import TopicText
from tailrace.serdes import Serde, SerdeContext
from tailrace.serdes.codec import Codec
from tailrace.topology import Blueprint


def topic_text(
    blueprint: Blueprint | None,
    topic: str,
    prefer: Literal["reader", "writer"],
    key: SerdeName | None = None,
    value: SerdeName | None = None,
) -> TopicText:
    """The named serdes, else those that the app uses on this topic, else bytes, which show as text where they can."""
    own = None if blueprint is None else blueprint.codecs(topic, prefer=prefer)
    codecs = [
        Codec(_serde(name), SerdeContext(topic, is_key=half == 0), f"of topic {topic}")
        if name is not None or own is None
        else own[half]
        for half, name in enumerate((key, value))
    ]
    return TopicText(*codecs)


def _serde(name: SerdeName | None) -> Serde[Any]:
    if name is SerdeName.JSON:
        return serdes.json()
    if name is SerdeName.UUID:
        return serdes.UUID
    serde: Serde[Any] = getattr(serdes, (name or SerdeName.BYTES).capitalize())
    return serde
