"""What a store is, before any of it is opened."""

from __future__ import annotations

from dataclasses import dataclass
from typing import Any

from tailrace.errors import SerdeError, UnavailableError
from tailrace.serdes.base import Serde
from tailrace.serdes.builtin import UUID
from tailrace.serdes.codec import Codec
from tailrace.serdes.spelling import has_many_spellings
from tailrace.state.layout import Layout


@dataclass(frozen=True, eq=False)
class StoreSpec:
    """A store as a topology declares it. `tailrace.stores` makes these."""

    name: str
    layout: Layout
    key: Serde[Any]
    value: Serde[Any]
    in_memory: bool = False
    logged: bool = True
    cached: bool = True
    queryable: bool = True
    is_table: bool = False
    """Whether a table of the DSL keeps it, and so announces the rows that expire."""
    numbered: bool = False
    """Whether its name is generated, and tells it from a twin only by which of them was declared first."""
    asks_to_fold: bool = False
    """Whether the user has said that the steps after it need only each key's last update of a commit."""


@dataclass(frozen=True, eq=False)
class StoreSchema:
    """A store within one application: its serdes bound, and its changelog named."""

    spec: StoreSpec
    keys: Codec
    values: Codec
    changelog: str | None
    """For a global store, the topic that feeds it."""
    subtopology: int | None
    """`None` for a global store."""

    @property
    def name(self) -> str:
        return self.spec.name

    @property
    def layout(self) -> Layout:
        return self.spec.layout

    @property
    def respells(self) -> bool:
        """Whether it is global, and its topic's keys must be given their canonical bytes as they are read."""
        keys = self.keys
        return self.subtopology is None and (has_many_spellings(keys.serde) or keys.respells or keys.serde is UUID)

    def decode_changelog(self, key: bytes, value: bytes | None) -> tuple[object, object]:
        """One changelog record, as the store would read it. Raises `SerdeError` if it could not."""
        if len(key) < self.layout.shortest_key:
            raise SerdeError(f"store {self.name} cannot read this record: its key is too short")
        try:
            return self.layout.decode_changelog(self.keys, self.values, key, value)
        except (SerdeError, UnavailableError):
            raise
        except Exception as error:  # from a user's key serde, or from bytes too short for the layout
            raise SerdeError(f"store {self.name} cannot read this record: {type(error).__name__}: {error}") from error

    @property
    def kind(self) -> str:
        return self.spec.layout.kind
