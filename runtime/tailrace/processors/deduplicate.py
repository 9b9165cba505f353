"""`deduplicate`: a store of the ids that were passed, each of which expires `within` after its record."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import Any

from tailrace.errors import SerdeError
from tailrace.processors.context import Forward
from tailrace.processors.expiry import expire_rows
from tailrace.processors.operator import Operator
from tailrace.processors.own_headers import KEY
from tailrace.processors.step import Step
from tailrace.serdes.base import Serde
from tailrace.serdes.codec import Codec
from tailrace.state.layout import Layout


@dataclass
class Deduplicate(Operator):
    """A record with no id is nobody's repeat, and passes."""

    store: str

    uses_value = False
    passes_original = passes_key = True

    def needs_time(self, stores: Sequence[Layout]) -> bool:
        return True

    def bind(self, step: Step) -> Forward:
        store, forward = step.store(self.store), step.forward()
        expire_rows(step, store, announce=False)

        def deduplicate(key: Any, value: Any, timestamp: int) -> None:
            if key is not None:
                identity = store.encode_key(key)
                if store.get(identity) is not None:
                    step.drop("duplicate")
                    return
                store.put(identity, b"", timestamp)
            forward(key, value, timestamp)

        return deduplicate


def _key_codec(step: Step, key: Serde[Any], topic: str) -> Codec:
    application = step.application
    return application.codec(key, application.internal_topic(topic), is_key=True, place=f"at step {step.name}")


@dataclass
class SwapKey(Operator):
    """Keys a record by its id, and keeps its own key in a header."""

    identify: Callable[[Any, Any], object]
    key: Serde[Any]
    topic: str

    stateless = passes_original = True

    def bind(self, step: Step) -> Forward:
        in_hand, forward, identify = step.context.in_hand, step.forward(), self.identify
        keys = _key_codec(step, self.key, self.topic)

        def swap(key: Any, value: Any, timestamp: int) -> None:
            identity, headers = identify(key, value), in_hand.headers
            in_hand.headers = [*(headers or ()), (KEY, keys.encode(key))]
            forward(identity, value, timestamp)
            in_hand.headers = headers

        return swap


@dataclass
class RestoreKey(Operator):
    key: Serde[Any]
    topic: str

    stateless = passes_original = True
    uses_value = False

    def bind(self, step: Step) -> Forward:
        in_hand, forward, keys = step.context.in_hand, step.forward(), _key_codec(step, self.key, self.topic)
        in_hand.own_headers[step.application.internal_topic(self.topic)] = KEY

        def restore(_identity: Any, value: Any, timestamp: int) -> None:
            *headers, (name, key) = in_hand.headers or [("", None)]
            if name != KEY:
                raise SerdeError(f"the header {KEY} is missing: only the application may write to this topic")
            in_hand.headers = headers or None
            forward(keys.decode(key), value, timestamp)

        return restore
