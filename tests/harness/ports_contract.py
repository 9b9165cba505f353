"""What the engine may rely on from its Kafka port. The same tests run in memory and on a real broker.

A module that subclasses these provides two fixtures: `connect(config)`, which gives the port, and `bootstrap`.
"""

from contextlib import ExitStack, closing
from threading import Event

import pytest

from tailrace.config import Config
from tailrace.ports import (
    AbortNeeded,
    Committed,
    IncarnationLost,
    KafkaTrouble,
    Superseded,
    TopicSpec,
    plan_topic,
    read_committed,
)
from tailrace.spec.status import Reason
from tests.harness.kafka import unique
from tests.harness.waiting import wait_for_value, wait_until

NEVER_SET = Event()


class App:
    """One application's clients, and a topic of its own."""

    def __init__(self, connect, bootstrap, stack, properties=None, partitions=1, settings=None):
        config = Config.parse({"application.id": unique("app"), "bootstrap.servers": bootstrap} | (properties or {}))
        self.id, self.kafka, self._stack = config.application_id, connect(config), stack
        self.admin = self.kafka.admin()
        self.topic = unique("topic")
        self.first = self.topic, 0
        self.admin.create([plan_topic(config), TopicSpec(self.topic, partitions, settings or {})])
        self.group = self.source().group_metadata()

    def producer(self, name="one"):
        producer = self.kafka.producer(f"{self.id}-{name}", lambda: True)
        self._stack.callback(producer.discard)
        return producer

    def source(self, start=None):
        source = self._stack.enter_context(closing(self.kafka.source("consumer", [self.topic])))
        if start is not None:
            source.add({self.first: start}, {self.first: start})
        return source

    def send(self, producer, *values, key=b"k", timestamp=1000, partition=-1, callback=None):
        for value in values:
            producer.send_internal(self.topic, value, key, partition, callback, None, timestamp, None)
        producer.wait_for_queue(0)

    def commit(self, producer, *values, **options):
        """Returns once the marker is in the log too, which on a broker is a moment after the commit."""
        self.send(producer, *values, **options)
        producer.commit({}, self.group)
        self.wait_until_stable()

    def wait_until_stable(self):
        wait_until(lambda: self.end() == self.end(stable=True), "the transaction's marker")

    def end(self, stable=False):
        return self.admin.end_offsets([self.first], stable=stable)[self.first]

    def start(self):
        return self.admin.start_offsets([self.first])[self.first]

    def messages(self):
        return list(read_committed(self.kafka, self.admin, [self.topic]))

    def records(self):
        return [(message.offset(), message.value()) for message in self.messages()]

    def offsets(self, stable=True):
        return self.admin.committed(self.id, [self.first], stable=stable)

    def read_to(self, source, position):
        """The offsets that the source hands over until it stands there with nothing more to fetch."""
        offsets = []

        def has_arrived():
            offsets.extend(message.offset() for _, run in source.fetch(100, 0.05).runs for message in run)
            cursor = source.cursors[self.first]
            return (cursor.position, cursor.fetchable) == (position, 0)

        wait_until(has_arrived, f"position {position}", interval=0)
        return offsets


class _Fixtures:
    @pytest.fixture
    def new_app(self, connect, bootstrap):
        with ExitStack() as stack:
            yield lambda *arguments, **options: App(connect, bootstrap, stack, *arguments, **options)

    @pytest.fixture
    def app(self, new_app):
        return new_app()


class PortsContract(_Fixtures):
    # Transactions

    def test_a_record_arrives_as_it_was_sent(self, app):
        producer, headers = app.producer(), [("trace", b"1"), ("empty", None)]
        producer.send_output(app.topic, b"v", b"k", -1, None, None, 1234, headers)
        producer.send_output(app.topic, None, None, 0, None, None, 5, None)
        app.commit(producer)
        assert [
            (m.topic(), m.partition(), m.key(), m.value(), m.timestamp()[1], m.headers()) for m in app.messages()
        ] == [
            (app.topic, 0, b"k", b"v", 1234, headers),
            (app.topic, 0, None, None, 5, None),
        ]

    def test_a_record_says_whether_its_producer_or_the_broker_dated_it(self, new_app):
        def dated(by):
            app = new_app(settings={"message.timestamp.type": by})
            app.commit(app.producer(), b"v", timestamp=1234)
            ((kind, timestamp),) = (message.timestamp() for message in app.messages())
            return kind, timestamp == 1234

        assert (dated("CreateTime"), dated("LogAppendTime")) == ((1, True), (2, False))

    def test_keys_are_placed_as_java_places_them(self, new_app):
        app = new_app(partitions=5)
        producer = app.producer()
        for key in (b"21", b"foobar", b"abc"):
            app.send(producer, b"v", key=key)
        app.commit(producer)
        wait_for_value(lambda: {m.key(): m.partition() for m in app.messages()}, {b"21": 0, b"foobar": 1, b"abc": 2})

    def test_markers_and_aborted_records_take_offsets_and_are_never_read(self, app):
        producer = app.producer()
        app.commit(producer, b"a", b"b")
        app.send(producer, b"aborted")
        assert (app.end(stable=True), app.end(), app.records()) == (3, 4, [(0, b"a"), (1, b"b")])
        producer.abort()
        app.commit(producer, b"c")
        assert (app.end(), app.records()) == (7, [(0, b"a"), (1, b"b"), (5, b"c")])

    def test_a_callback_hears_its_records_offset_by_the_end_of_the_commit(self, app):
        producer, heard = app.producer(), []
        app.commit(producer, b"a")
        producer.send_internal(app.topic, b"b", b"k", 0, lambda e, m: heard.append((e, m.offset())), None, 1, None)
        assert heard == []
        producer.commit({}, app.group)
        assert heard == [(None, 2)]

    def test_offsets_and_their_metadata_commit_or_abort_with_the_transaction(self, app):
        producer, first = app.producer(), {app.first: Committed(3, "clocks")}
        assert app.offsets() == {}
        producer.commit(first, app.group)

        def refuse():
            assert app.offsets(stable=False) == first
            with pytest.raises(KafkaTrouble):
                app.kafka.admin(timeout=0.1).committed(app.id, [app.first])
            raise LookupError

        assert app.offsets() == first
        with pytest.raises(LookupError):
            producer.commit({app.first: Committed(9, "later")}, app.group, refuse)
        producer.abort()
        assert app.offsets() == first

    @pytest.mark.parametrize("how", ["fence", "successor"])
    def test_a_fenced_producer_loses_its_open_transaction_and_commits_no_more(self, app, how):
        producer = app.producer()
        app.commit(producer, b"kept")
        app.send(producer, b"lost")
        app.kafka.fence([f"{app.id}-one"], NEVER_SET) if how == "fence" else app.producer()
        app.wait_until_stable()
        with pytest.raises(IncarnationLost) as raised:
            producer.commit({app.first: Committed(1, "")}, app.group)
        assert raised.value.fenced
        assert (app.records(), app.offsets()) == ([(0, b"kept")], {})

    def test_under_at_least_once_only_outputs_outlast_an_abort(self, new_app):
        app = new_app({"processing.guarantee": "at_least_once"})
        producer = app.producer()
        producer.send_output(app.topic, b"output", b"k", -1, None, None, 1, None)
        producer.wait_for_queue(0)
        app.send(producer, b"internal")
        producer.abort()
        app.wait_until_stable()
        assert app.records() == [(0, b"output")]

    def test_a_record_that_the_broker_refuses_fails_its_transaction_and_can_be_found_alone(self, new_app):
        app = new_app({"compression.type": "none"}, settings={"max.message.bytes": "500"})
        producer, record = app.producer(), (app.topic, b"x" * 1000, b"k", 0, None, None, 1, None)
        producer.send_output(*record)
        with pytest.raises(AbortNeeded) as in_bulk:
            producer.commit({}, app.group)
        producer.abort()
        with pytest.raises(AbortNeeded) as alone:
            producer.send_alone(producer.send_output, *record)
        producer.abort()
        assert (in_bulk.value.rejection is not None, alone.value.rejection) == (True, "record")
        try:
            app.commit(producer, b"small")
        except AbortNeeded:  # librdkafka may first have to get over the sequence numbers that the refusals skipped
            producer.abort()
            app.commit(producer, b"small")
        assert [value for _, value in app.records()] == [b"small"]

    def test_a_record_that_is_too_large_to_send_is_its_own_fault(self, new_app):
        app = new_app({"message.max.bytes": 2000})
        producer = app.producer()
        with pytest.raises(Exception, match=r"too large|over the limit") as raised:
            app.send(producer, b"x" * 3000)
        assert not producer.is_broken(raised.value)
        app.commit(producer, b"small")
        assert app.records() == [(0, b"small")]

    # Fetching

    def test_a_source_passes_markers_and_stops_at_an_open_transaction(self, app):
        one, other, source = app.producer(), app.producer("other"), app.source(0)
        app.commit(one, b"a", b"b")
        assert app.read_to(source, 3) == [0, 1]
        app.send(one, b"open")
        app.send(other, b"behind it")
        other.commit({}, app.group)
        wait_for_value(app.end, 6)
        newcomer = app.source(0)
        assert app.read_to(newcomer, 3) == [0, 1]
        assert (newcomer.cursors[app.first].lag, newcomer.cursors[app.first].is_blocked) == (3, True)
        one.abort()
        assert app.read_to(source, 7) == [4]
        assert (source.cursors[app.first].lag, source.cursors[app.first].is_blocked) == (0, False)

    @pytest.mark.parametrize("start", [0, 2], ids=["after a record", "with no record yet"])
    def test_what_an_open_transaction_hides_is_lag_and_the_source_tells_as_it_grows(self, app, start):
        producer = app.producer()
        app.commit(producer, b"a")
        source = app.source(start)
        app.read_to(source, 2)
        cursor = source.cursors[app.first]
        for lag in (1, 2):
            app.send(producer, b"open")

            def is_told(lag=lag):
                return app.first in source.fetch(100, 0.05).moved and (cursor.lag, cursor.is_blocked) == (lag, True)

            wait_until(is_told, f"a lag of {lag}", interval=0)
            assert (cursor.position, cursor.fetchable) == (2, 0)
        producer.commit({}, app.group)
        assert app.read_to(source, 5) == [2, 3]

    def test_a_source_keeps_to_its_limit_and_can_pause_and_go_back(self, app):
        producer = app.producer()
        app.commit(producer, b"a", b"b", b"c", b"d")
        source = app.source(1)
        fetched = wait_until(lambda: (each := source.fetch(1, 0.05)).count and each, interval=0)
        assert [(p, [m.offset() for m in run]) for p, run in fetched.runs] == [(app.first, [1])]
        assert app.first in fetched.moved and source.cursors[app.first].lag == 3
        source.pause(app.first)
        assert source.fetch(100, 0.1).runs == []
        source.refetch([app.first])
        assert app.read_to(source, 5) == [2, 3]
        source.restart({app.first: 0})
        assert app.read_to(source, 5) == [0, 1, 2, 3]
        source.remove([app.first, ("unassigned", 0)])
        app.commit(producer, b"e")
        assert (source.fetch(100, 0.1).runs, source.cursors) == ([], {})

    @pytest.mark.parametrize("start", [1, 99], ids=["deleted", "beyond the end"])
    def test_a_source_stops_rather_than_pass_over_missing_offsets(self, app, start):
        app.commit(app.producer(), b"a", b"b", b"c")
        app.admin.purge({app.first: 2})
        assert (app.start(), app.records()) == (2, [(2, b"c")])
        source = app.source(start)
        stopped = wait_until(lambda: source.fetch(100, 0.05).stopped, interval=0)
        assert (stopped[app.first].reason, source.cursors) == (Reason.OFFSETS_LOST, {})

    def test_a_range_is_read_up_to_its_end_and_no_further(self, app):
        app.commit(app.producer(), b"a", b"b", b"c", b"d")
        assert [message.value() for message in app.kafka.read_ranges({app.first: (1, 3)})] == [b"b", b"c"]

    # Topics

    def test_a_topic_that_is_created_again_has_another_id_and_no_offsets(self, app):
        app.producer().commit({app.first: Committed(1, "")}, app.group)
        before = app.admin.describe([app.topic, unique("absent")])
        app.admin.create([TopicSpec(app.topic, 7)])
        assert app.admin.describe([app.topic]) == before and list(before) == [app.topic]
        app.admin.delete_with_offsets(app.id, [app.topic])
        assert app.admin.ask_about([app.topic])[app.topic].result(60) is None
        app.admin.create([TopicSpec(app.topic, 2)])
        after = app.admin.ask_about([app.topic])[app.topic].result(60)
        assert (after.partitions, app.admin.partition_counts()[app.topic], app.offsets()) == (2, 2, {})
        assert before[app.topic].id != after.id == app.admin.describe([app.topic])[app.topic].id

    def test_one_setting_can_be_changed_without_the_others(self, new_app):
        app = new_app(settings={"cleanup.policy": "compact", "retention.ms": "5"})
        app.admin.alter(app.topic, {"retention.ms": "-1"})
        names = "cleanup.policy", "retention.ms", "message.timestamp.type"
        wait_for_value(
            lambda: [app.admin.settings([app.topic])[app.topic][name] for name in names],
            ["compact", "-1", "CreateTime"],
        )

    def test_records_cannot_be_deleted_from_a_topic_that_is_only_compacted(self, new_app):
        app = new_app(settings={"cleanup.policy": "compact"})
        app.commit(app.producer(), b"a")
        with pytest.raises(KafkaTrouble):
            app.admin.purge({app.first: 1})
        assert app.start() == 0

    def test_offsets_are_found_by_time(self, app):
        producer = app.producer()
        app.send(producer, b"a", timestamp=1000)
        app.commit(producer, b"b", timestamp=2000)
        far_future = 10**13
        found = [app.admin.offsets_at([app.first], time)[app.first] for time in (1000, 1001, far_future)]
        assert found == [0, 1, 3]

    # Plans

    def test_only_the_latest_plan_writer_can_write_and_its_offsets_go_with_the_plan(self, app):
        with closing(app.kafka.plan_reader(app.admin, NEVER_SET)) as reader:
            assert reader.latest(stable=True) is None
            old, offsets = app.kafka.plan_writer(NEVER_SET), {app.first: Committed(4, "notes")}
            old.write(b"first", {}, reader.group_metadata)
            new = app.kafka.plan_writer(NEVER_SET)
            with pytest.raises(Superseded):
                old.write(b"stale", {}, reader.group_metadata)
            assert reader.latest(stable=False) == b"first"
            new.write(b"second", offsets, reader.group_metadata)
            assert (reader.latest(stable=False), app.offsets()) == (b"second", offsets)

    def test_deleting_a_group_that_has_no_members_deletes_its_offsets(self, app):
        app.producer().commit({app.first: Committed(1, "")}, app.group)
        assert (app.offsets() != {}, app.admin.members(app.id)) == (True, frozenset())
        app.admin.delete_group(app.id)
        assert app.offsets() == {}


class AgeingContract(_Fixtures):
    """Also needs the fixtures `now_ms`, and `age()`, which gives retention and compaction a chance to act."""

    def test_retention_deletes_by_the_records_own_timestamps(self, new_app, age, now_ms):
        app = new_app(
            {"processing.guarantee": "at_least_once"}, settings={"retention.ms": "3600000", "segment.ms": "50"}
        )
        producer = app.producer()
        for value, timestamp in [(b"old", now_ms - 2 * 3_600_000), (b"new", now_ms)]:
            producer.send_output(app.topic, value, b"k", 0, None, None, timestamp, None)
            producer.wait_for_queue(0)
        wait_until(lambda: age() or app.start() > 0)
        assert (app.start(), app.records()) == (1, [(1, b"new")])

    def test_compaction_keeps_each_keys_last_record_at_its_offset_and_in_time_drops_tombstones(
        self, new_app, age, now_ms
    ):
        hasty = {"segment.ms": "50", "min.cleanable.dirty.ratio": "0", "delete.retention.ms": "50"}
        app = new_app(settings={"cleanup.policy": "compact", **hasty})
        producer, times = app.producer(), iter(range(now_ms, 2 * now_ms, 1000))
        app.send(producer, b"1", b"2", key=b"kept", timestamp=now_ms)
        app.commit(producer, b"1", None, key=b"gone", timestamp=now_ms)

        def compacted():
            app.commit(producer, b"", key=b"tick", timestamp=next(times))  # a broker leaves its last segment alone
            age()
            return [(m.offset(), m.key(), m.value()) for m in app.messages() if m.key() != b"tick"]

        wait_for_value(compacted, [(1, b"kept", b"2")])
        assert app.start() <= 1
