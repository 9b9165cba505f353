"""The Processor API. A processor here reports what it reads from its store, so the reads are compared too."""

from tests.conformance.scripts import traffic

from .case import STORAGES, case, ms, table_case, text

KEYED = traffic(null_keys=0, keys=["", "a", "aa", "ab", "b", "é"], null_values=0.25)


def show(rows):
    return " ".join(
        f"{key}={value}" if isinstance(key, str) else f"{key.key}[{key.start},{key.end}]={value}" for key, value in rows
    )


def reporting(library, builder, store, use):
    """Runs `use(store, record)` for each record, and sends on each thing that it yields."""

    class Report(library.Processor):
        def process(self, record):
            for finding in use(self.context.store("state"), record):
                self.context.forward(record.replace(value=f"{finding}"))

    text(builder).process(Report, stores=[store], value=str).to("out")


@case(each={"storage": STORAGES}, random=KEYED)
def key_value_store(library, builder, storage):
    def use(store, record):
        yield store.get(record.key)
        if record.timestamp % 3 == 0:
            store.put(record.key, record.value)
        elif record.value is None:
            yield store.delete(record.key)
        else:
            yield store.put_if_absent(record.key, record.value)
        yield show(store.range("a", "ab"))
        yield show(store.range(record.key, "é", reverse=True))
        yield show(store.prefix("a"))
        yield show(store.all())

    reporting(library, builder, library.stores.key_value("state", value=str, store=storage), use)


# Which entry is least recently *read* is in no changelog, Java's or ours.
@case(random=KEYED, forgets=True)
def lru_store(library, builder):
    def use(store, record):
        if record.timestamp % 3 == 0:
            yield store.get(record.key)
        else:
            store.put(record.key, record.value)

    reporting(library, builder, library.stores.lru("state", 3, value=str), use)


@case(each={"storage": STORAGES}, random=KEYED)
def window_store(library, builder, storage):
    def use(store, record):
        start = record.timestamp - record.timestamp % 5
        yield store.get(record.key, start)
        store.put(record.key, record.value, start)
        yield show(store.fetch(record.key, max(0, start - 30), start))
        yield show(store.fetch(record.key, max(0, start - 10), start + 10, reverse=True))
        yield sorted(show(store.all()).split())  # Java's order depends on the kind of store

    reporting(library, builder, library.stores.window("state", ms(5), retention=ms(15), value=str, store=storage), use)


@case(each={"storage": STORAGES}, random=KEYED)
def session_store(library, builder, storage):
    in_order = sorted if storage == "memory" else list  # Java's two stores order sessions with one end differently

    def by_time(rows):
        return [row for _, row in in_order(((row[0].end, row[0].start), row) for row in rows)]

    def use(store, record):
        now = record.timestamp
        near = by_time(store.find(record.key, max(0, now - 6), now))
        yield show(near)
        if record.value is not None:
            store.put(library.Windowed(record.key, max(0, now - len(record.headers)), now), record.value)
        elif near:
            store.delete(near[0][0])
        yield show(by_time(store.fetch(record.key)))

    reporting(library, builder, library.stores.session("state", retention=ms(15), value=str, store=storage), use)


@case(random=KEYED)
def versioned_store(library, builder):
    def use(store, record):
        if record.value is None:
            store.delete(record.key, record.timestamp)
        else:
            store.put(record.key, record.value, record.timestamp)
        for as_of in (None, record.timestamp, max(0, record.timestamp - 3), max(0, record.timestamp - 11)):
            found = store.get(record.key, as_of=as_of)
            yield None if found is None else f"{found.value}@{found.timestamp}"

    reporting(library, builder, library.stores.versioned("state", ms(10), value=str), use)


@case()
def forwarding(library, builder):
    class Vary(library.Processor):
        def process(self, record):
            self.context.forward(record.replace(key=record.value, timestamp=record.timestamp + 7))
            self.context.forward(record.replace(headers=[*record.headers, ("added", b"1")]))
            self.context.forward(library.Record("time", f"{self.context.stream_time}", record.timestamp, ()))
            self.context.commit()

    text(builder).process(Vary, value=str).to("out")


@table_case()
def process_then_count(library, builder):
    """A processor may change the key, so a repartition follows. Its timestamps are the ones that count."""

    class Move(library.Processor):
        def process(self, record):
            self.context.forward(record.replace(key=f"{record.key}"[:1], timestamp=record.timestamp + 5))

    moved = text(builder).process(Move, value=str)
    moved.group_by_key().windowed_by(library.TimeWindows(ms(10), grace=ms(0))).count(name="counts").to_stream().to(
        "out"
    )


@table_case(random=KEYED)
def process_values_then_count(library, builder):
    class Previous(library.Processor):
        def process(self, record):
            store = self.context.store("state")
            previous = store.get(record.key)
            store.put(record.key, record.value)
            self.context.forward(record.replace(value=previous))

    previous = text(builder).process_values(Previous, stores=[library.stores.key_value("state", value=str)], value=str)
    previous.group_by_key().count(name="counts").to_stream().to("out")


@case(
    each={"clock": ["stream", "wall"]},
    random=traffic(waits=True),
    edges=("a@3 a@9 a@10 a@10 a@5 a@45 a@49 a@50",),
    forgets=True,
)
def punctuation(library, builder, clock):
    class Tick(library.Processor):
        def init(self, context):
            self.context = context
            self.left = 5
            context.schedule(ms(10), lambda now: self.report("tick", now), clock=clock)
            self.brief = context.schedule(ms(7), self.count_down, clock=clock)

        def count_down(self, now):
            self.report("brief", now)
            self.left -= 1
            if self.left == 0:
                self.brief.cancel()

        def report(self, name, now):
            self.context.forward(library.Record(name, f"{self.context.stream_time} {self.context.wall_time}", now, ()))

        def process(self, record):
            self.context.forward(record)

    text(builder).process(Tick, value=str).to("out")


@case(random=traffic(null_keys=0), forgets=True)
def punctuation_empties_a_store(library, builder):
    class Hold(library.Processor):
        def init(self, context):
            self.context = context
            self.held = context.store("state")
            context.schedule(ms(10), self.release)

        def release(self, now):
            for key, value in list(self.held.all()):
                self.held.delete(key)
                self.context.forward(library.Record(key, value, now, ()))

        def process(self, record):
            self.held.put(record.key, record.value)

    text(builder).process(Hold, stores=[library.stores.key_value("state", value=str)], value=str).to("out")


@case(random=traffic(["in", "second", "third"], null_keys=0), outputs=("out", "changes"))
def by_hand(library, _builder):
    shared = library.stores.key_value("state", value=str)

    class Write(library.Processor):
        def process(self, record):
            self.context.store("state").put(record.key, record.value)
            self.context.forward(record, to="changes")
            if record.key == "a":
                self.context.forward(record.replace(key="b"))

    class Read(library.Processor):
        def process(self, record):
            self.context.forward(record.replace(value=self.context.store("state").get(record.key)))

    return (
        library.Topology()
        .add_source("writes", ["in", "third"], value=str)
        .add_source("reads", "second", value=str)
        .add_processor("write", Write, parents=["writes"], stores=[shared])
        .add_processor("read", Read, parents=["reads", "write"], stores=[shared])
        .add_sink("changes", "changes", parents=["write"], value=str)
        .add_sink("answers", "out", parents=["read"], value=str)
    )


@case(random=traffic(["in", "rows"], null_keys=0))
def global_store(library, _builder):
    class Read(library.Processor):
        def process(self, record):
            self.context.forward(record.replace(value=show(self.context.store("rows").all())))

    return (
        library.Topology()
        .add_source("source", "in", value=str)
        .add_processor("read", Read, parents=["source"])
        .add_sink("sink", "out", parents=["read"], value=str)
        .add_global_store(library.stores.key_value("rows", value=str), "rows")
    )
