"""The consumers of one Setup: for input, for changelogs, and for global stores."""

import time
from dataclasses import dataclass

from tailrace.engine.copies.mirror import Site
from tailrace.engine.processing import Processing
from tailrace.kafka.feed import Feed


@dataclass(frozen=True)
class Stage:
    site: Site
    global_site: Site | None
    processing: Processing
    joined_topics: list[set[str]]

    @property
    def feeds(self) -> list[Feed]:
        sites = (self.site, self.global_site)
        return [self.processing.feed, *(site.restorer.feed for site in sites if site is not None)]

    def restore(self, until: float) -> bool:
        """Apply changelog batches, at least one if there is one, and say whether there was."""
        restored = False
        while self.site.restorer.step() | (self.global_site is not None and self.global_site.restorer.step()):
            restored = True
            if time.monotonic() >= until:
                break
        return restored

    def close(self) -> None:
        for feed in self.feeds:
            feed.close()
