"""The same topology and input give the same records here as in Java's Kafka Streams."""

import pytest

from tests.conformance import ours
from tests.conformance.cases import LIKE_JAVA
from tests.conformance.comparison import explain, internal_topics
from tests.conformance.scripts import LENGTH, SEEDS

each_case = pytest.mark.parametrize("case", LIKE_JAVA.values(), ids=LIKE_JAVA)


@each_case
def test_records_are_javas(case, java):
    written_to = set()
    for label, script in case.scripts(range(SEEDS), LENGTH).items():
        if report := explain(case, script, java, shortest=False):
            pytest.fail(f"({label}) {report}", pytrace=False)
        written_to.update(*java.play(case, script).steps)
    assert written_to >= set(case.outputs), "the case's inputs never reach some of its outputs"


@each_case
def test_internal_topics_have_javas_names_and_settings(case, java):
    expected, actual = java.play(case, []), ours.play(case, [])
    assert internal_topics(actual, expected) == internal_topics(expected, actual)
