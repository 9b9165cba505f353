import json

from tailrace.dev.ports import free_port
from tests.harness.commands import in_background, tailrace
from tests.harness.waiting import wait_for_value

APP = """
from tailrace import StreamsBuilder, serdes

builder = StreamsBuilder()
builder.stream("{source}", value=str).group_by_key().count(name="n").to_stream().to("{sink}", value=serdes.Long)
"""


def test_run_reset_and_clean_up_with_the_operators_command_lines(kafka, tmp_path):
    source, sink, name = kafka.create_topic(), kafka.create_topic(), kafka.unique("app")
    changelog = f"{name}-n-changelog"
    (tmp_path / "counter.py").write_text(APP.format(source=source, sink=sink))
    (tmp_path / "app.properties").write_text(f"application.id={name}\nbootstrap.servers={kafka.bootstrap}\n")
    file = ("--config-file", "app.properties")
    reset = ("reset", "counter", *file, "--id", "first", "--to", "latest", "--state", "clear")
    run = ("run", "counter", *file, "--state-dir", "state", "--workers", 1, "--listen", f"127.0.0.1:{free_port()}")
    kafka.produce(source, [("a", "x")] * 3)

    with in_background(*run, cwd=tmp_path, log=tmp_path / "log") as app:
        wait_for_value(lambda: kafka.counts(sink), {"a": 3})

        dry = json.loads(tailrace("reset", "counter", *file, "--dry-run", "--json", cwd=tmp_path).stdout)
        assert dry["offsets"] == [{"topic": source, "partition": 0, "old": 3, "new": 0}]
        assert changelog in dry["deleted_topics"]
        assert "pass --yes" in tailrace(*reset, cwd=tmp_path, status=1).stderr
        kafka.produce(source, [("a", "x")])
        wait_for_value(lambda: kafka.counts(sink), {"a": 4})

        tailrace(*reset, "--yes", cwd=tmp_path)
        kafka.produce(source, [("a", "x")])
        wait_for_value(lambda: kafka.counts(sink), {"a": 1})
        assert "already run" in tailrace(*reset, "--yes", cwd=tmp_path).stdout
    assert app.returncode == 0

    assert f"{changelog} would be deleted" in tailrace("delete-topics", *file, cwd=tmp_path, status=1).stdout
    assert changelog in kafka.topics()
    tailrace("delete-topics", *file, "--yes", cwd=tmp_path)
    wait_for_value(lambda: {topic for topic in kafka.topics() if topic.startswith(name)}, set())
    assert {source, sink} <= kafka.topics()
    tailrace("delete-topics", *file, "--yes", cwd=tmp_path)
