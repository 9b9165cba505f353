import codecs

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from tailrace.config import parse_assignments, read_properties, write_properties
from tailrace.errors import ConfigError

TEXT = "# a comment\napplication.id=café\n\nbootstrap.servers = a:1,\\\n    b:2\n"
EXPECTED = {"application.id": "café", "bootstrap.servers": "a:1,b:2"}


def read(tmp_path, data):
    path = tmp_path / "app.properties"
    path.write_bytes(data.encode() if isinstance(data, str) else data)
    return read_properties(path)


@pytest.mark.parametrize(
    "data",
    [
        TEXT.encode(),
        codecs.BOM_UTF8 + TEXT.replace("\n", "\r\n").encode(),
        TEXT.replace("\n", "\r").encode(),
        TEXT.encode("utf-16"),
        TEXT.encode("latin-1"),
        TEXT.replace("é", "\\u00e9").encode(),
    ],
    ids=["utf-8", "bom-crlf", "cr", "utf-16", "latin-1", "escaped"],
)
def test_a_file_reads_the_same_however_it_was_saved(tmp_path, data):
    assert read(tmp_path, data) == EXPECTED


@pytest.mark.parametrize(
    ("line", "expected"),
    [
        ("a:b", {"a": "b"}),
        ("a b c", {"a": "b c"}),
        ("  a\t=  b=c#d ", {"a": "b=c#d "}),
        ("a", {"a": ""}),
        ("! comment \\\na=1", {"a": "1"}),
        (r"a\=b\ c=d\:e", {"a=b c": "d:e"}),
        ("a=c:\\\\\nb=2", {"a": "c:\\", "b": "2"}),
        ("a=1\\\n#2", {"a": "1#2"}),
        ("a=1\\", {"a": "1"}),
        (r"a=\ud83d\ude00", {"a": "😀"}),
    ],
)
def test_javas_syntax(tmp_path, line, expected):
    assert read(tmp_path, line) == expected


@settings(derandomize=True, deadline=None)
@given(st.dictionaries(st.text(min_size=1), st.text(), max_size=4))
def test_what_is_written_reads_back(tmp_path_factory, properties):
    assert read(tmp_path_factory.getbasetemp(), write_properties(properties)) == properties


def test_a_bad_escape_names_its_line_without_quoting_it(tmp_path):
    with pytest.raises(ConfigError, match="line 2") as raised:
        read(tmp_path, "a=1\nsasl.password=hunter\\u2\n")
    assert "hunter" not in str(raised.value)


@pytest.mark.parametrize("encoding", ["utf-16-le", "utf-16-be", "utf-32"])
def test_a_file_that_would_be_garbled_is_refused_without_quoting_it(tmp_path, encoding):
    with pytest.raises(ConfigError, match="Save it as UTF-8"):
        read(tmp_path, "sasl.password=hunter2\n".encode(encoding))


def test_the_marks_of_joined_files_are_dropped(tmp_path):
    assert read(tmp_path, "\ufeffa=1\n\ufeff# more\n\ufeffb=2\n") == {"a": "1", "b": "2"}


@given(st.binary(max_size=30) | st.text("a=: \\u0d8#!\r\n\f", max_size=20).map(str.encode))
def test_any_file_is_read_or_refused_by_name(tmp_path_factory, data):
    try:
        properties = read(tmp_path_factory.getbasetemp(), data)
    except ConfigError as error:
        assert "app.properties" in str(error)
    else:
        assert read(tmp_path_factory.getbasetemp(), write_properties(properties)) == properties


def test_a_missing_file_is_named(tmp_path):
    with pytest.raises(ConfigError, match=r"nowhere\.properties: No such file"):
        read_properties(tmp_path / "nowhere.properties")


def test_flags():
    assert parse_assignments(["a=b=c", " d =", "a=e"]) == {"a": "e", "d": ""}
    with pytest.raises(ConfigError, match="number 2 is not KEY=VALUE") as raised:
        parse_assignments(["a=b", "sasl.password:hunter2"])
    assert "hunter2" not in str(raised.value)
