import codecs
import io

import pytest
from hypothesis import given
from hypothesis import strategies as st

from tailrace.cli.records.lines import LONGEST_LINE, InputError, read_lines
from tests.harness.strategies import examples

MARKED = {
    "utf-8": codecs.BOM_UTF8,
    "utf-16-le": codecs.BOM_UTF16_LE,
    "utf-16-be": codecs.BOM_UTF16_BE,
    "utf-32-le": codecs.BOM_UTF32_LE,
    "utf-32-be": codecs.BOM_UTF32_BE,
}
LINE = st.text(st.characters(codec="utf-8", exclude_characters="\r\n\0\ufeff"), max_size=20)


def lines(data, encoding=None):
    return list(read_lines(io.BufferedReader(io.BytesIO(data)), "in.txt", encoding))


@examples(150)
@given(st.lists(LINE), st.sampled_from(["\n", "\r\n", "\r"]), st.booleans(), st.sampled_from([None, *MARKED]))
def test_however_a_file_is_saved_it_has_the_same_lines(written, ending, final_newline, marked):
    text = ending.join(written) + ending * final_newline
    data = text.encode() if marked is None else MARKED[marked] + text.encode(marked)

    assert lines(data) == [(number, line) for number, line in enumerate(written, start=1) if line.strip()]


@examples(150)
@given(st.sampled_from([b"", *MARKED.values()]), st.binary(max_size=40), st.sampled_from([None, "utf-16", "shift_jis"]))
def test_any_bytes_are_read_or_refused_by_name(mark, data, encoding):
    try:
        for _, line in lines(mark + data, encoding):
            assert line.encode().decode() == line
    except InputError as error:
        assert str(error).startswith("in.txt")


def test_another_encoding_is_refused_at_its_line_until_it_is_named():
    data = b"plain\n" * 5000 + "café\n".encode("cp1252")

    with pytest.raises(InputError, match=r"line 5001: it is not utf-8 text.*--encoding"):
        lines(data)
    assert lines(data, "cp1252")[-1] == (5001, "café")


def test_utf_16_without_a_mark_is_not_misread():
    with pytest.raises(InputError, match="utf-16-le"):
        lines("hello\n".encode("utf-16-le"))
    assert lines("hello\n".encode("utf-16-le"), "utf-16-le") == [(1, "hello")]


def test_a_mark_beats_the_named_encoding():
    assert lines("é".encode("utf-8-sig"), "cp1252") == [(1, "é")]


def test_the_marks_of_joined_files_are_dropped():
    assert lines("a\n".encode("utf-8-sig") + "b\n".encode("utf-8-sig")) == [(1, "a"), (2, "b")]


@pytest.mark.parametrize("name", ["klingon", "base64"])
def test_an_unknown_encoding_is_named(name):
    with pytest.raises(InputError, match=name):
        lines(b"a", name)


def test_an_endless_line_is_refused_without_reading_it_all():
    source = io.BytesIO(b"x" * (2 * LONGEST_LINE))

    with pytest.raises(InputError, match="line 1: it is longer than"):
        list(read_lines(file := io.BufferedReader(source), "in.txt"))
    assert file.tell() < 1.6 * LONGEST_LINE
