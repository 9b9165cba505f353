"""The Processor API: Python processors inside Java's tasks, and hand-built topologies."""

from jpype import JProxy

from .serdes import key_serde, value_serde
from .values import (
    Record,
    duration,
    java_headers,
    kstream,
    python_headers,
    python_record,
    streams,
    to_java,
    to_python,
)

api = streams.processor.api


class Processor:
    def init(self, context):
        self.context = context


class Context:
    def __init__(self, context, stores):
        self.java = context
        self.stores = {store.name: store for store in stores}

    def forward(self, record, to=None):
        outgoing = api.Record(
            to_java(record.key), to_java(record.value), record.timestamp, java_headers(record.headers)
        )
        self.java.forward(outgoing, *([] if to is None else [to]))

    def store(self, name):
        return self.stores[name].view(self.java.getStateStore(name))

    def schedule(self, interval, fn, clock="stream"):
        kinds = streams.processor.PunctuationType
        punctuator = streams.processor.Punctuator @ (lambda now: fn(int(now)))
        return self.java.schedule(
            duration(interval), kinds.STREAM_TIME if clock == "stream" else kinds.WALL_CLOCK_TIME, punctuator
        )

    def commit(self):
        self.java.commit()

    @property
    def stream_time(self):
        return int(self.java.currentStreamTimeMs())

    @property
    def wall_time(self):
        return int(self.java.currentSystemTimeMs())


class FixedKeyContext(Context):
    """Java lets a fixed-key processor forward only variants of the record that it was given."""

    current = None

    def forward(self, record, to=None):
        outgoing = self.current.withValue(to_java(record.value)).withTimestamp(record.timestamp)
        self.java.forward(outgoing.withHeaders(java_headers(record.headers)))


class TransformerContext(Context):
    """On a table, Java has a transformer, which returns its one result instead of forwarding it."""

    result = None

    def forward(self, record, to=None):
        self.result = to_java(record.value)


class Hosted:
    """A Python processor, as any of Java's three kinds."""

    def __init__(self, factory, context_type, stores):
        self.processor = factory()
        self.context = context_type(None, stores)

    def init(self, context):
        self.context.java = context
        self.processor.init(self.context)

    def process(self, record):
        self.context.current = record
        self.processor.process(python_record(record))

    def transform(self, key, value):
        context = self.context
        context.result = None
        headers = python_headers(context.java.headers())
        self.processor.process(Record(to_python(key), to_python(value), int(context.java.timestamp()), headers))
        return context.result

    def close(self):
        pass


def _supplier(supplier_type, processor_type, context_type):
    def supply(factory, stores):
        return supplier_type @ (lambda: JProxy(processor_type, inst=Hosted(factory, context_type, stores)))

    return supply


processor_supplier = _supplier(api.ProcessorSupplier, api.Processor, Context)
fixed_key_supplier = _supplier(api.FixedKeyProcessorSupplier, api.FixedKeyProcessor, FixedKeyContext)
transformer_supplier = _supplier(
    kstream.ValueTransformerWithKeySupplier, kstream.ValueTransformerWithKey, TransformerContext
)


class Topology:
    def __init__(self, java=None):
        self.java = streams.Topology() if java is None else java
        self.stores = []

    def add_source(self, name, topics, key=None, value=None):
        topics = [topics] if isinstance(topics, str) else topics
        self.java.addSource(name, key_serde(key).deserializer(), value_serde(value).deserializer(), *topics)
        return self

    def add_processor(self, name, factory, parents, stores=()):
        self.java.addProcessor(name, processor_supplier(factory, self.stores), *parents)
        self.stores += stores
        for store in stores:
            self.java.addStateStore(store.java, name)
        return self

    def add_sink(self, name, topic, parents, key=None, value=None):
        self.java.addSink(name, topic, key_serde(key).serializer(), value_serde(value).serializer(), *parents)
        return self

    def add_global_store(self, store, topic):
        class Update(Processor):
            def process(self, record):
                self.context.store(store.name).put(record.key, record.value)

        self.stores.append(store)
        self.java.addGlobalStore(
            store.java.withLoggingDisabled(),
            f"{store.name}-source",
            store.key.deserializer(),
            store.value.deserializer(),
            topic,
            store.name,
            processor_supplier(Update, [store]),
        )
        return self

    def describe(self):
        return self.java.describe().toString()
