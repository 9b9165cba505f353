"""A worker that meets a directory of release 0.1.0."""

import shutil
from contextlib import closing

from rocksdict import Options, Rdict

from tailrace import StreamsBuilder
from tailrace.state import conversion
from tailrace.state.keys import END_OF_KEYS
from tailrace.state.task_disk import DATABASE


def test_a_worker_goes_on_turning_while_it_converts_and_restores_nothing_and_has_no_problem(stepped, monkeypatch):
    builder = StreamsBuilder()
    builder.stream("in", key=str, value=str).group_by_key().count(name="n").to_stream().to("out")
    app, keys = stepped(builder, {"task.timeout.ms": 5000}), [f"key{number}" for number in range(30)]
    worker = app.start()
    for key in keys:
        app.send("in", key, "x")
    app.settle()
    state = worker.session.tasks.held[0, 0].state_manager.state
    rows = list(state.stores["n"].backend.scan(b"", END_OF_KEYS))
    worker.kill(noticed=True)
    shutil.rmtree(state.directory / DATABASE)
    with closing(Rdict(str(state.directory / "n"), Options(raw_mode=True))) as database:
        for key, value in rows:
            database[key] = value

    monkeypatch.setattr(conversion, "PIECE_BYTES", 1)
    worker.start()
    app.send("in", "key0", "x")
    app.run_until((state.directory / DATABASE).exists)
    seconds = 0
    while (state.directory / "n").exists():
        assert worker.worker.status().problems == []
        app.cluster.clock.advance(500)
        app.step()
        seconds += 0.5
    app.settle()
    assert seconds > 6
    assert (app.counts(), worker.worker.counters.restored_records) == (dict.fromkeys(keys, 1) | {"key0": 2}, 0)
