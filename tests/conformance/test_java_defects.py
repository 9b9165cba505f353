"""Where Java is wrong, we agree with a plain model of the rules instead."""

from collections import Counter

import pytest

from tests.conformance import ours
from tests.conformance.cases import CASES, DEFECTS
from tests.conformance.scripts import LENGTH, Send, written

each_defect = pytest.mark.parametrize("case", DEFECTS.values(), ids=DEFECTS)


def results(transcript):
    """Each step's results. The models say nothing of their order, which the comparison with Java covers."""
    outputs = (step.get("out", []) for step in transcript.steps)
    return [Counter((text(key), text(value), time) for key, value, time, _ in output) for output in outputs]


def text(data):
    return None if data is None else data.decode()


@each_defect
def test_we_follow_the_rules(case):
    for label, script in case.scripts(range(4), LENGTH).items():
        steps = zip(results(ours.play(case, script)), case.model(script), strict=True)
        for number, (actual, expected) in enumerate(steps):
            assert actual == Counter(expected), "\n".join(map(str, [label, *script[: number + 1][-12:]]))


@each_defect
def test_java_does_not(case, java):
    """When this fails, Java has been fixed, and the way around it in the other cases can go."""
    script = written(case.edges[0])
    if case.name == "a_left_join_with_grace_takes_null_keys":
        with pytest.raises(RuntimeError, match="NullPointerException"):
            java.play(case, script)
    else:
        assert results(java.play(case, script)) != list(map(Counter, case.model(script)))


@pytest.mark.parametrize("name", ["tumbling-0-close", "session_on_close", "stream_stream-left_join-even"])
def test_java_gives_one_keys_result_the_headers_of_another(name, java):
    script = [Send("in", key, "1", time, (("tenant", key.encode()),)) for key, time in (("a", 1), ("b", 100))]

    def released(transcript):
        return [record.headers for record in transcript.steps[1]["out"]]

    assert released(java.play(CASES[name], script)) == [(("tenant", b"b"),)]
    assert released(ours.play(CASES[name], script)) == [()]
