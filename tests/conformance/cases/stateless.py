"""Sources, sinks and the steps that keep nothing."""

import io
import re

from tests.conformance.scripts import traffic

from .case import case, text

WORDS = traffic(values=["", "one", "one two", "Zwölf 日本 one", "a b c d"])


def is_short(_key, value):
    return value is None or len(value) < 3


@case(outputs=("out", "rest"))
def filters(_library, builder):
    source = text(builder)
    source.filter(is_short).to("out")
    source.filter_not(is_short).to("rest")


@case()
def maps(_library, builder):
    swapped = text(builder).map(lambda key, value: (value, key), value=str)
    swapped.map_values(lambda value: None if value == "b" else f"<{value}>", value=str).to("out")


@case(random=WORDS)
def flat_maps(_library, builder):
    words = text(builder).flat_map_values(lambda line: [None] if line is None else line.split(), value=str)
    words.flat_map(lambda key, word: [(word, key), (None, word)] if word != "a" else [], value=str).to("out")


@case()
def select_key(_library, builder):
    text(builder).select_key(lambda key, value: None if key == "b" else f"{key}/{value}").to("out")


@case(forgets=True)  # what it has seen lives outside any store
def peek_and_foreach(_library, builder):
    seen = []
    source = text(builder).peek(lambda key, _value: seen.append(f"peek {key}"))
    source.foreach(lambda _key, value: seen.append(f"foreach {value}"))
    source.map_values(lambda _value: " ".join(seen[-3:]), value=str).to("out")


@case(random=traffic(null_keys=0, null_values=0), forgets=True)  # a null is printed as each language spells it
def printing(_library, builder):
    file, source = io.StringIO(), text(builder)
    source.print(label="seen", file=file)
    source.map_values(lambda _value: file.getvalue()[-40:], value=str).to("out")


@case(outputs=("out", "short", "rest"))
def branch(_library, builder):
    first, second, rest = text(builder).branch(lambda key, _value: key == "a", is_short)
    first.to("out")
    second.to("short")
    rest.to("rest")


@case(random=traffic(["in", "second", "third"]))
def merge(_library, builder):
    text(builder).merge(text(builder, "second"), text(builder, "third")).to("out")


@case(random=WORDS)
def fan_out_is_depth_first(_library, builder):
    words = text(builder).flat_map_values(lambda line: (line or "").split(), value=str)
    upper = words.map_values(str.upper, value=str)
    lengths = words.map_values(lambda word: str(len(word)), value=str)
    lengths.merge(upper).merge(words).to("out")


@case(outputs=("out", "out-a", "out-b"))
def routing(_library, builder):
    text(builder).to(lambda key, _value: f"out-{key}" if key in {"a", "b"} else "out")


@case()
def partitioners(_library, builder):
    """Java's driver has one partition. That still shows each kind of answer, and that no partition drops a record."""

    def choose(key, value, count):
        return [] if value is None else {"a": count - 1, "ab": [0, 0], "b": []}.get(key)

    text(builder).to("out", partitioner=choose)


@case(random=traffic(["in", "second"]))
def topic_list(_library, builder):
    text(builder, ["in", "second"]).to("out")


@case(random=traffic(["in-1", "in-2"]))
def topic_pattern(_library, builder):
    text(builder, re.compile(r"in-\d")).to("out")


@case()
def custom_timestamps(_library, builder):
    """Negative ones drop the record."""
    text(builder, timestamp=lambda record: -1 if record.key == "b" else record.timestamp * 2 + len(record.headers)).to(
        "out"
    )


@case()
def repartition(_library, builder):
    """Java drops the records that have no key: see defects.py."""
    rekeyed = text(builder).select_key(lambda key, value: value if key == "a" else key)
    rekeyed.filter(lambda key, _value: key is not None).repartition(name="moved").to("out")


@case(outputs=("out", "between"))
def through(_library, builder):
    text(builder).through("between").map_values(lambda value: f"{value}!", value=str).to("out")


@case(random=traffic(values=["0", "1", "-1", "255", "-32768", "32767"], null_values=0))
def number_serdes(library, builder):
    serdes = library.serdes
    numbers = text(builder).map_values(int)
    numbers.to("out")
    for serde in (serdes.Short, serdes.Integer, serdes.Long):
        numbers.to("out", value=serde)
    for serde in (serdes.Float, serdes.Double):
        numbers.map_values(lambda number: number / 8).to("out", value=serde)
    numbers.map_values(lambda number: number > 0).to("out", value=serdes.Boolean)
