import json
import resource
import socket
from contextlib import ExitStack
from urllib.parse import quote

import jsonschema
import pytest

from tailrace import serdes
from tailrace.client import QueryClient, QueryError
from tailrace.partitioner import partition_of
from tailrace.server.supervisor.http.serving import MOST_CONNECTIONS
from tests.harness.commands import tailrace
from tests.harness.waiting import wait_for_value
from tests.harness.web import OUTSIDE, call, samples

# One app serves all of these, so each test covers much: a test that runs elsewhere has to start the app again.


def rows(pod, path, **parameters):
    """Every page's rows."""
    found = []
    while True:
        answer = call(pod, path, **parameters)
        assert answer.status == 200, answer.text
        found += answer.json["rows"]
        if answer.json["next"] is None:
            return found
        parameters["cursor"] = answer.json["next"]


def pairs(found):
    return [(row["key"], row["value"]) for row in found]


def test_any_pod_answers_for_any_key_and_says_who_did(shop, kafka):
    ends = kafka.end_offsets(f"{shop.app.id}-counts-changelog")
    for pod in shop.pods:
        answers = [call(pod, f"/stores/counts/keys/{word}").json for word in list(shop.counts)[:20]]
        assert pairs(answers) == list(shop.counts.items())[:20]
        assert {answer["pod"] for answer in answers} == {"pod-0", "pod-1"}
        for answer in answers:
            assert (answer["partition"], answer["stale"]) == (partition_of(answer["key"].encode(), 2), False)
            assert ends[answer["partition"]] - answer["offset"] in (0, 1)  # a commit marker takes an offset
        missing = call(pod, "/stores/counts/keys/nobody")
        assert (missing.status, missing.json["reason"], len(missing.json["sources"])) == (404, "KeyNotFound", 1)
        assert call(pod, "/stores/rates/keys/gbp").json["value"] == 1.3
        for key, value in shop.notes.items():
            assert call(pod, f"/stores/notes/keys/{quote(key, safe='')}").json["value"] == value
    assert samples(shop.pods[0], "tailrace_queries_total", code="404") >= [1]


def test_a_key_is_found_even_where_it_does_not_hash_to(shop):
    pod = shop.pods[0]
    strays = {f"stray-{partition}-{n}": partition for partition in (0, 1) for n in range(4)}
    assert any(partition_of(key.encode(), 2) != partition for key, partition in strays.items())
    assert {key: call(pod, f"/stores/notes/keys/{key}").json["partition"] for key in strays} == strays
    assert call(pod, f"/stores/by-number/keys/{2**60 + 1}").json["value"] == "bob"
    assert [source["partition"] for source in call(pod, "/stores/notes/keys/nobody").json["sources"]] == [0, 1]


def test_ranges_and_prefixes_page_through_all_partitions_in_order(shop):
    pod, everything = shop.pods[1], sorted(shop.counts.items())
    assert pairs(rows(pod, "/stores/counts/keys", limit=7)) == everything
    assert pairs(rows(pod, "/stores/counts/keys", limit=50, reverse="true")) == everything[::-1]
    assert pairs(rows(pod, "/stores/counts/keys", from_key="w010", to_key="w020", limit=3)) == everything[10:21]
    assert pairs(rows(pod, "/stores/counts/keys", prefix="w11")) == everything[110:]
    assert {row["partition"] for row in rows(pod, "/stores/counts/keys", partition=1)} == {1}
    assert pairs(rows(pod, "/stores/by-number/keys", from_key=2, to_key=4)) == [(2, "ann"), (3, "ann"), (4, "dee")]
    assert pairs(rows(pod, "/stores/rates/keys")) == [("eur", 1.1), ("gbp", 1.3)]


def test_windows_sessions_and_versions_are_read_by_time(shop):
    pod, start = shop.pods[0], shop.start
    windows = rows(pod, "/stores/by-minute/keys/ann", from_time=start + 1, limit=1)
    assert [(row["window"], row["value"]) for row in windows] == [
        ({"start": start + 60_000, "end": start + 120_000}, 2),
        ({"start": start + 120_000, "end": start + 180_000}, 3),
    ]
    minute = {"from_time": shop.minutes[1], "to_time": shop.minutes[1].replace("Z", "+00:00")}
    assert pairs(rows(pod, "/stores/by-minute/keys", **minute)) == [("ann", 2), ("bob", 2**60 + 1)]
    overlapping = rows(pod, "/stores/visits/keys/ann", from_time=start + 30_000, to_time=start + 60_000)
    assert [(row["window"]["start"] - start, row["value"]) for row in overlapping] == [(0, 1), (60_000, 2)]
    assert call(pod, "/stores/history/keys/ann").json["value"] == 3
    then = call(pod, "/stores/history/keys/ann", as_of=start + 119_999).json
    assert (then["value"], then["timestamp"]) == (2, start + 60_000)
    assert call(pod, "/stores/history/keys/ann", as_of=start - 1).status == 404
    assert pairs(rows(pod, "/stores/history/keys", as_of=start + 60_000)) == [("ann", 2), ("bob", 2**60 + 1)]


def test_a_bad_request_is_told_its_cause(shop):
    for path, body, status, words in [
        ("/stores/count/keys/a", None, 404, "can be queried: by-minute, by-number, counts, history, notes"),
        ("/stores/by-number/keys/seven", None, 400, "not a Long"),
        (f"/stores/by-number/keys/{2**70}", None, 400, "as a Long"),
        ("/stores/by-number/keys/null", None, 400, "no null key"),
        ("/stores/by-number/keys?prefix=1", None, 400, "use from_key and to_key"),
        ("/stores/counts/keys?from_key=z&to_key=a", None, 400, "from_key is after to_key"),
        ("/stores/counts/keys?prefix=a&to_key=b", None, 400, "only one of"),
        ("/stores/counts/keys?limit=1001", None, 400, "from 1 to 1000"),
        ("/stores/counts/keys?limt=1", None, 400, "Did you mean limit?"),
        ("/stores/counts/keys?cursor=nonsense", None, 400, "`next` of an earlier page"),
        ("/stores/counts/keys?partition=2", None, 400, "partitions 0 to 1"),
        ("/stores/counts/keys/a?as_of=1", None, 400, "is for versioned stores"),
        ("/stores/visits/keys?from_time=2027-01-15T08:00", None, 400, "with its zone"),
        ("/stores/visits/keys?from_time=2&to_time=1", None, 400, "from_time is after to_time"),
        (f"/stores/counts/keys/{'k' * 5000}", None, 400, "longer than 4096"),
        (f"/stores/counts/keys/{'k' * 70_000}", None, 414, "over 60000 bytes"),
        ("/admin/skip", "x" * 70_000, 413, "over 65536 bytes"),
        ("/admin/skip", b"\xff", 400, "The body must be like"),
        ("/admin/pause", None, 405, "takes POST"),
        ("/store", None, 404, "/openapi.json"),
    ]:
        answer = call(shop.pods[0], path, body)
        assert (answer.status, answer.json["retryable"]) == (status, False), path[:80]
        assert words in answer.json["message"]


def test_the_openapi_document_describes_the_answers_and_who_needs_the_token(shop):
    pod = shop.pods[0]
    document = call(pod, "/openapi.json", source=OUTSIDE).json
    for template, methods in document["paths"].items():
        ((method, operation),) = methods.items()
        path, body = template.format(store="counts", key="w001"), "" if method == "post" else None
        refused = [call(pod, path, body, source=OUTSIDE, token=token).status == 401 for token in (None, "wrong")]
        assert refused == [operation.get("security") != []] * 2, template
        if method == "get":
            answer = call(pod, path, source=OUTSIDE, token=shop.token)
            ((kind, content),) = operation["responses"][str(answer.status)]["content"].items()
            assert (answer.status, answer.headers.get_content_type()) == (200, kind)
            schema = content["schema"] | {"components": document["components"]}
            jsonschema.validate(answer.json if kind == "application/json" else answer.text, schema)
    assert call(pod, "/peer/read", "", source=OUTSIDE).status == 401
    assert shop.token not in pod.log


def test_clients_that_never_finish_hold_up_neither_probes_nor_processing(shop, kafka):
    host, port = shop.pods[0].address.split(":")
    soft, hard = resource.getrlimit(resource.RLIMIT_NOFILE)
    resource.setrlimit(resource.RLIMIT_NOFILE, (max(soft, 2 * MOST_CONNECTIONS), hard))
    with ExitStack() as clients:
        for number in range(MOST_CONNECTIONS + 400):
            client = clients.enter_context(socket.create_connection((host, int(port))))
            client.sendall(b"GET /stores/counts/keys HTTP/1.1\r\nHost: localhost\r\n" + b"\r\n" * (number % 2))
        kafka.produce(shop.topics["NOTES"], [("..", "changed")])
        wait_for_value(lambda: call(shop.pods[0], "/stores/notes/keys/..").json.get("value"), "changed")
        assert call(shop.pods[0], "/healthz").status == 200
        assert shop.pods[0].processes()[0].num_fds() < MOST_CONNECTIONS + 200
        assert samples(shop.pods[0], "tailrace_queries_total", code="500") == []
    kafka.produce(shop.topics["NOTES"], [("..", shop.notes[".."])])
    wait_for_value(lambda: call(shop.pods[0], "/stores/notes/keys/..").json.get("value"), shop.notes[".."])


def test_the_query_command(shop):
    def query(*arguments, status=0):
        return tailrace("query", *arguments, "--url", shop.pods[1].address, cwd=shop.app.directory, status=status)

    lines = query("counts", "--limit", 0, "--json").stdout.splitlines()
    assert pairs(map(json.loads, lines)) == sorted(shop.counts.items())
    notes = query("notes").stdout
    assert "\x1b" not in notes
    assert r"line\nbreak\x1b[2J" in notes
    assert shop.minutes[1] in query("by-minute", "bob").stdout
    assert "holds nothing for that key. Asked partition" in query("counts", "nobody", status=1).stderr
    assert "versioned" in query().stdout


def test_the_state_command_reads_the_changelog_or_a_live_disk_and_changes_neither(shop, kafka, monkeypatch):
    for name, topic in shop.topics.items():
        monkeypatch.setenv(name, topic)

    def state(*arguments, status=0):
        return tailrace("state", *arguments, "--app", "topology", cwd=shop.app.directory, status=status)

    def dumped(*arguments):
        return [json.loads(line) for line in state(*arguments, "--json").stdout.splitlines()]

    from_kafka = ("--application-id", shop.app.id, "-b", kafka.bootstrap)
    assert pairs(dumped("counts", *from_kafka)) == sorted(shop.counts.items())
    assert dumped("visits", *from_kafka) == rows(shop.pods[0], "/stores/visits/keys")

    pod = shop.pods[0]
    (task,) = [task for task in pod.status().active_tasks if any(store.name == "counts" for store in task.stores)]
    directory = pod.state_dir / shop.app.id / task.id / "@stores"

    def files():  # all but those that the live app is writing
        return {
            file.name: file.stat().st_mtime_ns for file in directory.iterdir() if "log" not in file.name[-3:].lower()
        }

    before = files()
    partition = task.id.partition("_")[2]
    here = dumped("counts", "--state-dir", pod.state_dir, "--partition", partition)
    assert here == rows(pod, "/stores/counts/keys", partition=partition)
    assert files() == before
    assert "Partitions here" in state("--state-dir", pod.state_dir).stdout
    assert "no app's state" in state("counts", "--state-dir", directory, status=1).stderr


def test_the_client_reads_every_kind_of_store(shop):
    with QueryClient(f"http://{shop.pods[0].address}") as client:
        notes, second = client.store("notes", value=str), shop.start + 60_000
        assert {key: notes.get(key) for key in shop.notes} == shop.notes
        assert [notes.get(key) for key in ("stray-0-0", "stray-1-0", "absent")] == ["found", "found", None]
        assert {row.key: row.value for row in client.store("counts", value=int).scan(page_size=7)} == shop.counts
        assert client.store("rates", value=float).get("gbp") == 1.3
        assert client.store("history").get("ann", as_of=second + 1) == 2
        for key in (int, serdes.Long):
            by_number = client.store("by-number", key=key, value=str)
            assert [(row.key, row.value) for row in by_number.scan(from_key=4)] == [(4, "dee"), (2**60 + 1, "bob")]
        windows = client.store("by-minute").windows("ann", from_time=second, reverse=True)
        assert [(row.value, row.start - second) for row in windows] == [(3, 60_000), (2, 0)]
        sessions = client.store("visits").windows(from_time=second + 1, to_time=second + 2)
        assert [(row.key, row.end - row.start) for row in sessions] == [("ann", 30_000), ("bob", 30_000)]
        with pytest.raises(QueryError, match="Stores that can be queried: by-minute") as raised:
            client.store("a/b").get("k")
        assert raised.value.reason == "UnknownStore"
