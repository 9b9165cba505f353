"""From a parked record to a running app again, with the commands alone."""

import json

from tailrace.dev.ports import free_port
from tests.harness.commands import in_background, tailrace
from tests.harness.waiting import wait_for_value, wait_until

APP = """
import os
from tailrace import StreamsBuilder, serdes


def add(_key, cents, total):
    return total + 600 // cents


builder = StreamsBuilder()
paid = builder.stream(os.environ["SOURCE"], value=str).peek(lambda *_: print("charged"), name="charge")
by_initial = paid.map(lambda key, cents: (key[0], int(cents)), value=int).group_by_key()
by_initial.aggregate(lambda: 0, add, name="totals").to_stream().to(os.environ["SINK"], value=serdes.Long)
"""


def test_a_parked_record_is_found_explained_and_skipped(kafka, tmp_path):
    source, sink, letters = kafka.create_topic(partitions=2), kafka.create_topic(), kafka.create_topic()
    name, folder = kafka.unique("app"), tmp_path / "pay"
    folder.mkdir()
    (folder / "pay.py").write_text(APP)
    spec = {
        "topology": "pay",
        "applicationId": name,
        "image": "pay:1",
        "kafka": {"bootstrapServers": "127.0.0.1:1"},
        "config": {"errors.dead.letter.queue.topic.name": letters},
        "env": [{"name": "SOURCE", "value": source}, {"name": "SINK", "value": sink}],
    }
    manifest = {"apiVersion": "tailrace.dev/v1", "kind": "StreamApp", "metadata": {"name": "pay"}, "spec": spec}
    (folder / "streamapp.yaml").write_text(json.dumps(manifest))
    kafka.produce(source, [("ann", "6"), ("bob", "3"), ("amy", "0"), ("ann", "2")], partition=1)
    log, listen = tmp_path / "log", f"127.0.0.1:{free_port()}"

    def run(*arguments, **options):
        return tailrace(*arguments, "-b", kafka.bootstrap, cwd=folder, **options)

    options = ("-b", kafka.bootstrap, "--state-dir", "state", "--workers", 1, "--listen", listen)
    with in_background("run", "pay/streamapp.yaml", *options, cwd=tmp_path, log=log):
        wait_until(lambda: "ZeroDivisionError" in log.read_text(), "the task to park", timeout=120)
        assert run("consume", source, "--key", "ann", "--partition", 1, "--offset", "1-", "--where").stdout == (
            f"{source}/1@3\tann\t2\n"
        )

        told = json.loads(run("explain", f"{source}/1@2", "--json", "--yes").stdout)
        assert (told["verdict"], told["already_taken"], len(told["hops"])) == ("failed", True, 2)
        assert "600 // cents" in told["failures"][0]["traceback"]

        debugged = run("explain", "--pdb", "--as-test", stdin="p total, cents\nc\n").stdout
        assert 'read "a": 100 in totals' in debugged and "(Pdb) (100, 0)" in debugged
        assert "(b'a', b'100', " in next(folder.glob("test_*.py")).read_text()

        assert "No task is parked at" in run("skip", f"{source}/1@3", "--yes", status=1).stderr
        (skipped,) = json.loads(run("skip", "--yes", "--json").stdout)["records"]
        assert (skipped["topic"], skipped["key"], skipped["value"]) == (f"{name}-totals-repartition", "a", 0)
        wait_for_value(lambda: kafka.counts(sink), {"a": 400, "b": 200})
        record, _, cause = run("consume", letters).stdout.partition(": ")
        assert record.startswith(f"a\t0\t{name}-totals-repartition/") and cause.startswith("ZeroDivisionError at ")
        assert json.loads(run("explain", f"{letters}/0@0", "--json").stdout)["failures"][0]["step"] == "totals"
    assert "pass --application-id" in run("state", "totals", "--application-id", "misspelt", status=1).stderr
