"""A task that meets the error of a global store's disk keeps its own stores as they are."""

import pytest

from tailrace import Processor, StreamsBuilder
from tailrace.state.backend import BackendError, CorruptStoreError
from tailrace.state.logged import LoggedStore
from tests.unit.engine.simulation.disks import Volume, disks


class ReadsAsItStarts(Processor):
    def init(self, context):
        self._rate = context.store("rates").get("a")

    def process(self, record):
        self.context.forward(record)


class ReadsForEachRecord(Processor):
    def process(self, record):
        self.context.forward(record.replace(value=self.context.store("rates").get("a")))


READERS = {
    "join": lambda records, rates: records.join(rates, lambda _value, rate: rate),
    "init": lambda records, _rates: records.process_values(ReadsAsItStarts),
    "process": lambda records, _rates: records.process_values(ReadsForEachRecord),
}


@pytest.mark.parametrize("error", [CorruptStoreError, BackendError])
@pytest.mark.parametrize("reader", READERS)
def test_only_the_global_store_is_mended(stepped, monkeypatch, reader, error):
    builder = StreamsBuilder()
    records = READERS[reader](builder.stream("in"), builder.global_table("rates", name="rates"))
    records.group_by_key().count(name="counts").to_stream().to("out")
    app, errors, mended = stepped(builder), [], set()

    def reach(point, path):
        if point == "disk read" and path.name == "rates" and errors and worker.session.tasks.globals_loaded:
            raise errors.pop()(f"the database at {path.parent} has failed")

    def noting(method):
        return lambda store: mended.add(store.name) or method(store)

    with disks(Volume(), reach):
        app.send("rates", "a", 2)
        app.send("in", "a", 1)
        worker = app.start()
        app.settle()
        worker.kill(noticed=True)
        errors.append(error)
        monkeypatch.setattr(LoggedStore, "wipe", noting(LoggedStore.wipe))
        monkeypatch.setattr(LoggedStore, "close", noting(LoggedStore.close))
        worker.start()
        app.send("in", "a", 1)
        app.settle()
    assert (errors, mended, app.counts()) == ([], {"rates"}, {"a": 2})
