from pathlib import Path

import pytest

from tailrace.loading import load_topology
from tailrace.testing import TopologyTestDriver


@pytest.fixture
def driver():
    with TopologyTestDriver(load_topology("wordcount", Path(__file__).parent)) as driver:
        yield driver


def test_each_word_updates_its_count(driver):
    driver.input("text-input").pipe(None, "Hello, Kafka! hello")

    updates = [(record.key, record.value) for record in driver.output("word-count-output").read()]
    assert updates == [("hello", 1), ("kafka", 1), ("hello", 2)]


def test_counts_survive_a_restart(driver):
    driver.input("text-input").pipe(None, "again")
    driver.restart()
    driver.input("text-input").pipe(None, "again")

    assert driver.store("word-counts").get("again") == 2


def test_words_in_any_script_stay_whole(driver):
    driver.input("text-input").pipe(None, "नमस्ते Привет café cafe\u0301 'it's' it\u2019s")

    assert dict(driver.store("word-counts").all()) == {"नमस्ते": 1, "привет": 1, "café": 2, "it's": 2}
