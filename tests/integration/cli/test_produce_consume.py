import json
import subprocess
from functools import partial

import pytest

from tailrace.dev.ports import free_port
from tests.harness.commands import TAILRACE, in_background, tailrace
from tests.harness.waiting import wait_until

APP = """
from dataclasses import dataclass
from tailrace import StreamsBuilder, serdes

@dataclass
class Order:
    cents: int

builder = StreamsBuilder()
builder.stream("{topic}", key=serdes.Long, value=Order).to("{topic}-out")
"""


@pytest.fixture
def topic(kafka):
    return kafka.create_topic(partitions=3)


@pytest.fixture
def run(kafka, topic, tmp_path):
    (tmp_path / "shop.py").write_text(APP.format(topic=topic))
    return lambda command, *more, **options: tailrace(
        command, topic, "-b", kafka.bootstrap, *more, cwd=tmp_path, **options
    )


def test_keys_go_where_java_puts_them(kafka, topic, run):
    keys = [f"key-{number}" for number in range(20)]
    reference = kafka.create_topic(partitions=3)
    kafka.produce(reference, [(key, "v") for key in keys])

    run("produce", "--key-separator", r"\t", stdin="".join(f"{key}\tv\r\n" for key in keys))

    placed = [{m.key(): (m.partition(), m.value()) for m in kafka.read(name)} for name in (topic, reference)]
    assert placed[0] == placed[1]


def test_the_apps_serdes_are_used_both_ways(kafka, topic, run):
    run("produce", "--app", "shop", "--key-field", "id", stdin='{"id": 7, "cents": 5}\n')

    assert kafka.latest(topic, key=bytes) == {(7).to_bytes(8): b'{"id": 7, "cents": 5}'}
    assert run("consume", "--app", "shop").stdout == '7\t{"id": 7, "cents": 5}\n'


def test_what_consume_prints_as_json_produce_writes_back_exactly(kafka, topic, run, tmp_path):
    records = [
        (b"", b"", 1, []),
        (None, None, 2, []),
        (b"\xff", "é\x1b\x9b".encode(), 3, [("h", None), ("h", b"\x80")]),
    ]
    kafka.produce(topic, records, partition=0)
    (tmp_path / "dump.jsonl").write_text(run("consume", "--json").stdout, "utf-8")
    copy = kafka.create_topic()

    tailrace("produce", copy, "dump.jsonl", "-b", kafka.bootstrap, cwd=tmp_path)

    assert [(m.key(), m.value(), m.timestamp()[1], m.headers() or []) for m in kafka.read(copy)] == records
    assert (tmp_path / "dump.jsonl").read_text("utf-8").replace("\n", "").isprintable()


def test_a_bad_line_in_a_file_sends_nothing_and_in_a_pipe_says_what_was_sent(kafka, topic, run, tmp_path):
    text = '{"cents": 1}\n\n{"cents": "two"}\n'
    (tmp_path / "orders.txt").write_text(text)
    produce = partial(run, "produce", "--app", "shop", status=1)

    assert "orders.txt, line 3: the JSON does not fit Order" in produce("orders.txt").stderr
    assert kafka.read(topic) == []
    assert "1 record before it" in produce(stdin=text).stderr
    assert len(kafka.read(topic)) == 1


def test_table_shows_last_values_and_escapes_them(kafka, topic, run):
    kafka.produce(topic, [("b", "1"), ("a", "1"), ("gone", "1"), ("a", "\x1b[2J\n"), ("gone", None)])

    assert run("consume", "--table").stdout == "a\t\\x1b[2J\\n\nb\t1\n"
    assert kafka.committed("tailrace") == {}


def test_an_unreadable_record_is_shown_as_bytes_with_its_place(kafka, topic, run):
    kafka.produce(topic, [("k", "short"), ("k", (9).to_bytes(8))], partition=1)

    result = run("consume", "--value-serde", "long", status=1)

    assert result.stdout == "k\tshort\nk\t9\n"
    assert f"{topic}/1@0" in result.stderr


def test_from_a_time_and_limit(kafka, topic, run):
    kafka.produce(topic, [(None, str(n), 1_700_000_000_000 + n * 1000) for n in range(4)], partition=0)

    assert run("consume", "--from", "2023-11-14T23:13:21+01:00", "--limit", 2).stdout == "1\n2\n"


def test_follow_prints_records_as_they_come(kafka, topic, tmp_path):
    log = tmp_path / "log"
    with in_background("consume", topic, "-f", "--json", "-b", kafka.bootstrap, cwd=tmp_path, log=log):
        for number in (1, 2):
            kafka.produce(topic, [("k", f"v{number}")])
            wait_until(lambda number=number: log.read_text().count("\n") == number)
    assert [json.loads(line)["value"] for line in log.read_text().splitlines()] == ["v1", "v2"]


def test_a_closed_pipe_ends_consume_quietly(kafka, topic, tmp_path):
    kafka.produce(topic, [(None, "x" * 100)] * 5000)
    command = [*TAILRACE, "consume", topic, "-b", kafka.bootstrap]
    with subprocess.Popen(command, cwd=tmp_path, stdout=subprocess.PIPE, stderr=subprocess.PIPE) as process:
        process.stdout.readline()
        process.stdout.close()
        assert process.stderr.read() == b""
    assert process.returncode != 0


def test_a_missing_topic_and_an_absent_broker_are_advice(kafka, tmp_path):
    missing = tailrace("produce", kafka.unique(), "-b", kafka.bootstrap, cwd=tmp_path, stdin="a\n", status=1)
    assert "does not exist" in missing.stderr

    nowhere = f"127.0.0.1:{free_port()}"
    absent = tailrace("consume", "t", "-b", nowhere, cwd=tmp_path, status=1)
    assert nowhere in absent.stderr
    assert len(absent.stderr.splitlines()) == 1


def test_topics_creates_what_is_missing_with_the_inputs_partition_count(kafka, topic, run, tmp_path):
    topics = partial(tailrace, "topics", "shop", "--application-id", "a", "-b", kafka.bootstrap, cwd=tmp_path)

    assert [each["partitions"] for each in json.loads(topics("--json").stdout)] == [3, None]
    assert "missing" not in topics("--create").stdout
    assert kafka.partitions(f"{topic}-out") == 3


def test_topics_lists_the_default_topic_for_dead_letters(kafka, topic, tmp_path):
    source = f"builder = StreamsBuilder(on_error='dead_letter')\nbuilder.stream({topic!r}).to('{topic}-out')\n"
    (tmp_path / "lenient.py").write_text(f"from tailrace import StreamsBuilder\n{source}")

    listed = tailrace("topics", "lenient", "--json", "--application-id", topic, "-b", kafka.bootstrap, cwd=tmp_path)
    assert {"topic": f"{topic}-dead-letters", "use": "dead letters", "partitions": None} in json.loads(listed.stdout)


def test_table_says_how_many_records_it_leaves_out_for_having_no_key(kafka, topic, run):
    kafka.produce(topic, [(None, "1"), ("a", "2"), (None, "3")])

    shown = run("consume", "--table")
    assert shown.stdout == "a\t2\n"
    assert "2 records with no key" in shown.stderr


def test_a_pipe_from_consume_copies_with_the_apps_serdes(kafka, tmp_path):
    source, known, unknown = (kafka.create_topic() for _ in range(3))
    app = f"builder = StreamsBuilder()\nbuilder.stream({source!r}, key=dict).to({known!r})\n"
    (tmp_path / "plain.py").write_text(f"from tailrace import StreamsBuilder\n{app}")
    records = [(b'{"shop": "north", "item": 7}', b'{"amount":1.234567890123456789}'), (b'{"a":1}', b'"text"\n')]
    kafka.produce(source, records)
    options = ("--app", "plain", "-b", kafka.bootstrap)

    dump = tailrace("consume", source, "--json", *options, cwd=tmp_path).stdout

    for copy in (known, unknown):
        tailrace("produce", copy, "--format", "records", *options, cwd=tmp_path, stdin=dump)
        assert [(message.key(), message.value()) for message in kafka.read(copy)] == records
