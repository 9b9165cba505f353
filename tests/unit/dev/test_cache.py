import threading
from concurrent.futures import ThreadPoolExecutor

import pytest

from tailrace.dev import jvm
from tailrace.dev.cache import cached


@pytest.fixture(autouse=True)
def own_cache(monkeypatch, tmp_path):
    monkeypatch.setenv("TAILRACE_CACHE_DIR", str(tmp_path / "cache"))


def test_an_entry_is_filled_once_however_many_ask_at_a_time():
    fills, together = [], threading.Barrier(8)

    def fill(entry):
        fills.append(entry)
        for number in range(200):
            (entry / f"{number}.jar").touch()

    def ask(_):
        together.wait()
        return len(list(cached("jars/x", fill).glob("*.jar")))

    with ThreadPoolExecutor(8) as pool:
        assert list(pool.map(ask, range(8))) == [200] * 8
    assert len(fills) == 1


def test_an_interrupted_download_leaves_nothing_to_trust():
    def interrupted(entry):
        (entry / "half.jar").touch()
        raise KeyboardInterrupt

    with pytest.raises(KeyboardInterrupt):
        cached("x", interrupted)

    entry = cached("x", lambda entry: (entry / "whole.jar").touch())
    assert [file.name for file in entry.glob("*.jar")] == ["whole.jar"]


@pytest.mark.parametrize(("version", "is_used"), [("21.0.2", True), ("17", True), ("11.0.9", False), ("1.8.0", False)])
def test_a_java_that_is_too_old_for_kafka_is_passed_over(monkeypatch, tmp_path, version, is_used):
    (tmp_path / "bin").mkdir()
    (tmp_path / "bin/java").touch()
    (tmp_path / "release").write_text(f'JAVA_VERSION="{version}"\n')
    fetched = cached("jdk", lambda _: None)
    monkeypatch.setenv("JAVA_HOME", str(tmp_path))
    monkeypatch.setenv("PATH", "")

    assert jvm.jdk_tool.__wrapped__("java") == (tmp_path if is_used else fetched / "lib/jvm") / "bin/java"
