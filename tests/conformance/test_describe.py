"""`describe()` has Java's layout, so tools that draw Java's topologies draw ours."""

import re

import pytest

import tailrace
from tests.conformance.cases import LIKE_JAVA

# Stateful steps are made of fewer nodes here, and take their stores' names.
SAME_NODES = [
    "by_hand",
    "global_store",
    "filters",
    "flat_maps",
    "select_key",
    "topic_list",
    "topic_pattern",
    "forwarding",
]


def with_sorted_lists(description):
    """Java lists topics, children and parents in the order of a hash set."""
    return re.sub(r"[\w-]+(, [\w-]+)+", lambda names: ", ".join(sorted(names[0].split(", "))), description).rstrip()


def outline(description):
    """What each sub-topology reads and writes."""
    parts = re.split(r"Sub-topology: \d+", with_sorted_lists(description))[1:]
    return sorted(sorted(set(re.findall(r"\((topics?: .*)\)", part))) for part in parts)


@pytest.mark.parametrize("name", SAME_NODES)
def test_the_text_is_javas(name, java):
    case = LIKE_JAVA[name]
    assert with_sorted_lists(case.topology(tailrace).describe()) == with_sorted_lists(java.describe(case))


@pytest.mark.parametrize("case", LIKE_JAVA.values(), ids=LIKE_JAVA)
def test_sub_topologies_are_javas(case, java):
    assert outline(case.topology(tailrace).describe()) == outline(java.describe(case))
