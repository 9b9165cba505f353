import codecs

import pytest
from cryptography.hazmat.primitives import serialization
from cryptography.hazmat.primitives.asymmetric import rsa
from hypothesis import given, settings
from hypothesis import strategies as st

from tailrace.config import Config, parse_assignments, read_properties, write_properties
from tailrace.config.files import read_credential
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
        TEXT.encode("utf-32"),
        "# Jürgen\n".encode("latin-1") + TEXT.encode(),
        TEXT.replace("é", "\\u00e9").encode(),
    ],
    ids=["utf-8", "bom-crlf", "cr", "utf-16", "utf-32", "latin-1 comment", "escaped"],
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


@pytest.mark.parametrize("encoding", ["utf-16-le", "utf-16-be", "utf-32-le"])
def test_a_file_that_would_be_garbled_is_refused_without_quoting_it(tmp_path, encoding):
    with pytest.raises(ConfigError, match="Save it as UTF-8"):
        read(tmp_path, "sasl.password=hunter2\n".encode(encoding))


def test_a_value_in_another_encoding_is_refused_at_its_line(tmp_path):
    with pytest.raises(ConfigError, match=r"line 2: it is not UTF-8 text\. Save it as UTF-8\.$"):
        read(tmp_path, TEXT.encode("latin-1"))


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


REQUIRED = "application.id=app\nbootstrap.servers=kafka:9093\nsecurity.protocol=SSL\n"


def refusal(tmp_path, text):
    with pytest.raises(ConfigError) as raised:
        Config.parse(read(tmp_path, REQUIRED + text))
    return str(raised.value).replace(f"{tmp_path}/", "")


@pytest.fixture(scope="module")
def pem():
    form = (serialization.Encoding.PEM, serialization.PrivateFormat.PKCS8, serialization.NoEncryption())
    return rsa.generate_private_key(65537, 2048).private_bytes(*form).decode()


def test_a_pasted_key_is_refused_by_its_line_numbers_with_advice_that_works(tmp_path, pem):
    assert refusal(tmp_path, f"ssl.key.pem={pem}") == (
        f"app.properties, lines 5 to {3 + len(pem.splitlines())}: not NAME=VALUE with a property's name. "
        "If a value goes on over several lines, as a PEM key does, end each but the last with \\n\\"
    )
    mended = "\\n\\\n".join(pem.splitlines())
    config = Config.parse(read(tmp_path, f"{REQUIRED}ssl.key.pem={mended}"))
    assert config.client("admin")["ssl.key.pem"] == pem.strip()


def test_a_key_given_as_a_name_or_as_the_wrong_value_is_not_quoted(pem):
    with pytest.raises(ConfigError) as raised:
        Config.parse(parse_assignments([f"{pem}=", f"ssl.keystore.type={pem}", f"poll.ms={pem}"]))
    assert [line for line in pem.splitlines() if line in str(raised.value)] == []


@pytest.mark.parametrize(
    "text",
    [
        "sasl.password=\nhunter2",
        "sasl.password=\nhunter.two",
        "sasl.password=\nhunter two",
        "# the password\nsasl.password-hunter2",
        "sasl.password=\nhunter2==",
    ],
)
def test_a_stray_password_is_refused_by_its_line_number(tmp_path, text):
    message = refusal(tmp_path, text)
    assert message.startswith("app.properties, line 5: not NAME=VALUE")
    assert "hunter" not in message


def test_a_password_that_a_backslash_joins_to_the_line_above_is_not_quoted(tmp_path):
    assert refusal(tmp_path, "poll.ms=5\\\nsasl.password=hunter2").endswith("it is '[hidden]'.")


def test_a_misspelt_name_is_quoted_with_its_line(tmp_path):
    assert refusal(tmp_path, "debug=a,\\\r\n b\r\nlingr.ms=5") == (
        "app.properties, line 6: 'lingr.ms' is not a property. Did you mean 'linger.ms'?"
    )


@pytest.mark.parametrize("encoding", ["utf-8", "utf-8-sig", "utf-16"])
@pytest.mark.parametrize("form", ["{}", "{}\n", "{}\r\n", "\n{}\n  \n"])
def test_a_credential_reads_the_same_however_it_was_saved(tmp_path, form, encoding):
    (tmp_path / "password").write_bytes(form.format(" pä ss ").encode(encoding))
    assert read_credential(tmp_path / "password") == " pä ss "


@pytest.mark.parametrize("encoding", ["latin-1", "utf-16-le"])
def test_a_credential_that_would_be_garbled_is_refused(tmp_path, encoding):
    (tmp_path / "password").write_bytes("päss".encode(encoding))
    with pytest.raises(ConfigError, match="UTF-8"):
        read_credential(tmp_path / "password")
