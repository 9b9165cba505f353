"""The cache, the queue, and reading a pod's status."""

import asyncio
import gzip
import itertools
import threading

import pytest

from tailrace.spec.status import PodStatus, encode
from tailrace_operator import names
from tailrace_operator.control import polling
from tailrace_operator.control.cache import Cache
from tailrace_operator.control.queue import Urgency, WorkQueue
from tailrace_operator.names import Kind
from tests.harness.operator import send_status, status_server

KEY = ("team", "app")


def pod(uid, version, name="app-0"):
    metadata = {"namespace": "team", "name": name, "uid": uid, "resourceVersion": str(version)}
    return {"kind": "Pod", "metadata": {**metadata, "labels": names.labels("app")}, "spec": {}}


def versions(cache):
    return [(body["metadata"]["uid"], int(body["metadata"]["resourceVersion"])) for body in cache.labelled(KEY)]


def test_the_cache_ends_the_same_in_whatever_order_news_arrives():
    news = [(pod("a", 1), False), (pod("a", 2), False), (pod("a", 3), True), (pod("b", 4), False), (pod("b", 5), False)]
    for known, expected in ((news, [("b", 5)]), (news[:3], [])):
        for order in itertools.permutations(known):
            cache = Cache(lambda key: None)
            for body, is_deleted in order:
                cache.see(body, is_deleted)
            assert versions(cache) == expected


def test_a_list_drops_what_a_watch_missed_but_not_what_is_newer_than_it():
    woken = []
    cache = Cache(woken.append)
    for body in (pod("gone", 1, "app-0"), pod("listed", 2, "app-1"), pod("newer", 9, "app-2")):
        cache.see(body)
    cache.prune(Kind.POD, None, {"listed"}, 5)
    assert (versions(cache), woken) == ([("listed", 2), ("newer", 9)], [KEY] * 4)


def test_an_object_that_gets_its_labels_back_returns_but_one_that_we_deleted_does_not():
    cache = Cache(lambda key: None)
    cache.see(pod("a", 2), is_deleted=True)
    cache.see(pod("a", 3))
    assert versions(cache) == [("a", 3)]
    cache.forget(pod("a", 3))
    cache.see(pod("a", 4), is_deleted=True)
    cache.see(pod("a", 5))
    assert versions(cache) == []


def test_the_queue_merges_repeats_puts_changes_first_and_never_hands_out_a_key_in_use():
    async def scenario():
        queue = WorkQueue()
        for key in "abc":
            queue.add(key, Urgency.ROUTINE)
        queue.add("c")
        queue.add("c", Urgency.ROUTINE)
        taken = [await queue.take()]
        queue.add("c")
        taken += [await queue.take(), await queue.take()]
        fourth = asyncio.create_task(queue.take())
        await asyncio.sleep(0)
        assert not fourth.done()
        queue.done("c", again_in=None)
        taken.append(await fourth)
        queue.failed("a")
        return [*taken, await queue.take()]

    assert asyncio.run(scenario()) == list("cabca")


def fetch(answer):
    async def run(host, port):
        async with polling.open_session() as session:
            return await polling.fetch_status(session, host, port)

    with status_server(answer, port=0) as address:
        return asyncio.run(run(*address))


def respond(code, body=b"", **headers):
    def answer(handler):
        if handler.path != "/status":
            return send_status(handler, PodStatus())
        handler.send_response(code)
        for name, value in headers.items():
            handler.send_header(name.replace("_", "-"), value)
        handler.end_headers()
        return handler.wfile.write(body)

    return answer


def test_a_pods_status_is_read():
    assert fetch(respond(200, encode(PodStatus(pod="app-0")))).pod == "app-0"


@pytest.mark.parametrize(
    "answer",
    [
        respond(302, Location="/elsewhere"),
        respond(500, b"{}"),
        respond(200, b"<html>"),
        respond(200, b'{"ready": "yes"}'),
        respond(200, b'{"x":' + b"[" * 100_000),
        respond(200, b"{}" + b" " * polling.SIZE_LIMIT),
        respond(200, gzip.compress(b"{}"), Content_Encoding="gzip"),
    ],
    ids=["redirect", "error", "html", "wrong type", "deep", "huge", "compressed"],
)
def test_any_other_answer_is_unknown(answer):
    assert fetch(answer) is None


def test_a_pod_that_hangs_is_given_up_on(monkeypatch):
    monkeypatch.setattr(polling, "TIME_LIMIT", 0.05)
    released = threading.Event()
    try:
        assert fetch(lambda handler: released.wait()) is None
    finally:
        released.set()
