"""Counts words, exactly once."""

import unicodedata
from itertools import groupby

from tailrace import StreamsBuilder, serdes


def is_part_of_word(character: str) -> bool:
    # Letters, marks and numbers. A regular expression's \w leaves out marks, and so cuts Hindi words apart.
    return unicodedata.category(character)[0] in "LMN" or character == "'"


def words(line: str) -> list[str]:
    text = unicodedata.normalize("NFC", line.lower()).replace("\N{RIGHT SINGLE QUOTATION MARK}", "'")
    runs = ("".join(run).strip("'") for is_word, run in groupby(text, is_part_of_word) if is_word)
    return [word for word in runs if word]


builder = StreamsBuilder()

(
    builder.stream("text-input", value=str)
    .drop_nulls()
    .flat_map_values(words)
    .group_by(lambda _key, word: word)
    .count(name="word-counts")
    .to_stream()
    .to("word-count-output", value=serdes.Long)
)
