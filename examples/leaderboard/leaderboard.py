"""A processor of one's own: it keeps scores in a store, and a punctuator gives the top three every minute."""

import heapq
from datetime import timedelta

from tailrace import Processor, ProcessorContext, Record, StreamsBuilder, stores


class Leaderboard(Processor):
    def init(self, context: ProcessorContext) -> None:
        self.scores = context.store("scores")
        context.schedule(timedelta(minutes=1), self.announce)

    def process(self, record: Record[str, int]) -> None:
        self.scores.put(record.key, (self.scores.get(record.key) or 0) + record.value)

    def announce(self, now: int) -> None:
        top = heapq.nlargest(3, self.scores.all(), key=lambda row: row[1])
        # Each task ranks the players of its own partition.
        self.context.forward(Record(str(self.context.task_id), dict(top), now))


builder = StreamsBuilder()

(
    builder.stream("points", value=int)
    .drop_nulls()
    .process(Leaderboard, stores=[stores.key_value("scores", value=int)])
    .to("leaders")
)
