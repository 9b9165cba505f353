import io
import pdb

import pytest

from tailrace import ProcessingError, Serde, StreamsBuilder, TopologyTestDriver


def letter_about(message):
    def call(_value):
        raise ConnectionError(message)

    builder = StreamsBuilder(on_error="dead_letter")
    builder.stream("in").map_values(call).to("out")
    with TopologyTestDriver(builder) as driver:
        driver.input("in").pipe("a", 1)
        (letter,) = driver.output("test-dead-letters").read()
    return {name.removeprefix("__streams.errors."): text.decode() for name, text in letter.headers}


def test_a_dead_letters_headers_are_redacted_as_the_log_is():
    headers = letter_about("GET https://svc:hunter2@host/?token=hunter3 failed")
    assert headers["message"] == "GET https://svc:[hidden]@host/?token=[hidden] failed"
    assert headers["message"] in headers["stacktrace"]
    assert "hunter" not in str(headers)


@pytest.mark.parametrize("message", ["." * 8170 + "https://svc:hunter2hunter2@host", "token=" + "hunter2" * 2000])
def test_cutting_a_long_header_short_lays_no_credential_bare(message):
    assert "hunter" not in str(letter_about(message))


def debug(value):
    pdb.Pdb(stdin=io.StringIO("quit\n"), stdout=io.StringIO(), nosigint=True, readrc=False).set_trace()
    return value


def debug_and_wrap(value):
    try:
        return debug(value)
    except Exception:
        raise ValueError("bad record") from None


class Debugged(Serde):
    def serialize(self, obj):
        return obj

    def deserialize(self, data):
        return debug(data)


@pytest.mark.parametrize("on_error", ["skip", "dead_letter", lambda failure: "skip"])
@pytest.mark.parametrize(
    "steps",
    [
        lambda builder: builder.stream("in", value=bytes).map_values(debug),
        lambda builder: builder.stream("in", value=bytes).map_values(debug_and_wrap),
        lambda builder: builder.stream("in", value=bytes).map_batch(debug, size=1),
        lambda builder: builder.stream("in", value=Debugged()),
    ],
    ids=["step", "wrapped", "batch", "serde"],
)
def test_quitting_a_debugger_costs_no_record(steps, on_error):
    builder = StreamsBuilder(on_error=on_error)
    steps(builder).to("out")
    with TopologyTestDriver(builder) as driver:
        with pytest.raises(ProcessingError, match="a debugger was quit"):
            driver.input("in").pipe("a", b"good")
        assert not any(driver.dropped.values())
