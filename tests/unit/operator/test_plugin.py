import json
import re

import pytest
from rich.console import Console
from typer.testing import CliRunner

from tailrace.spec.status import Problem, Restoration, Task
from tailrace_operator.plugin.kubectl import KubectlError
from tailrace_operator.plugin.main import commands
from tailrace_operator.plugin.view import render
from tests.harness.planner_world import World


def test_status_shows_tasks_standbys_lag_restoration_and_problems_as_plain_text():
    def touch_up(pod, report):
        report.state = "running"
        if pod["metadata"]["name"] == "app-1":
            restoration = Restoration(done=250, left=750, rate=50)
            report.workers[0].tasks.append(Task(id="0_0", role="standby", state="restoring", restoration=restoration))
            report.problems = [Problem(reason="DiskNearlyFull", message="[red]\x1b[2J", severity="warning")]

    world = World(replicas=2).settle()
    world.lag, world.touch_up = 6000, touch_up
    console = Console(width=120, color_system=None)
    with console.capture() as captured:
        console.print(render(world.run(2).resource, world.observe().pods, {}))
    text = re.sub(" +", " ", captured.get())
    assert "team/app Running 2 of 2 pods ready, lag 6,000, 100 records/s" in text
    assert f"app-1 running {world.status['revision']} 0_1 0_3 0_5 0_0 3,000 50% unknown" in text
    assert f"app-1 0_0 standby {'█' * 5}{'░' * 15} 25% 750 15 s" in text
    assert "DiskNearlyFull app-1: [red]" in text
    assert "\x1b" not in text


@pytest.mark.parametrize(
    ("arguments", "advice"),
    [
        (["skip", "app", "lines:3:1042"], "lines/3@1042"),
        (["reset", "app", "--to", "noon"], "'noon' is not earliest"),
        (["status", "Word Count"], "not a StreamApp's name"),
        (["restart", "app"], "kubectl is not on the PATH"),
    ],
)
def test_a_mistake_gets_advice(arguments, advice, monkeypatch, tmp_path):
    monkeypatch.setenv("PATH", str(tmp_path))
    result = CliRunner().invoke(commands, arguments)
    assert result.exit_code != 0
    assert advice in (str(result.exception) if isinstance(result.exception, KubectlError) else result.output)


def test_a_reset_becomes_a_patch_with_kubectls_own_options(monkeypatch, tmp_path):
    kubectl = tmp_path / "kubectl"
    kubectl.write_text(
        '#!/bin/sh\necho "$@" > "$0.last"\necho \'{"metadata": {"namespace": "team", "name": "app"}}\'\n'
    )
    kubectl.chmod(0o755)
    monkeypatch.setenv("PATH", str(tmp_path))

    result = CliRunner().invoke(commands, ["reset", "app", "-n", "team", "--state", "keep", "--id", "7", "--yes"])

    assert result.exit_code == 0, result.output
    assert (tmp_path / "kubectl.last").read_text() == (
        "--namespace=team patch streamapps.tailrace.dev app --type=merge "
        '--patch={"spec": {"reset": {"id": "7", "to": "earliest", "state": "keep"}}}\n'
    )


@pytest.mark.parametrize(
    ("arguments", "inside"),
    [
        (["skip", "app", "--dry-run"], "skip {} --dry-run"),
        (["explain", "app", "lines/3@7", "--json"], "explain {} lines/3@7 --json"),
        (["explain", "app", "lines/3@7", "--as-test"], "explain {} lines/3@7 --print-test"),
        (["dlq", "replay", "app", "--cause", "KeyError", "-y"], "dlq replay {} --cause KeyError -y"),
    ],
)
def test_the_repair_commands_run_in_a_pod_on_its_own_code_and_properties(arguments, inside, monkeypatch, tmp_path):
    pod = World(replicas=1).settle().observe().pods[0].body
    (tmp_path / "kubectl.pods").write_text(json.dumps({"items": [pod]}))
    kubectl = tmp_path / "kubectl"
    kubectl.write_text(
        '#!/bin/sh\nif [ "$1" = get ]; then /bin/cat "$0.pods"; else echo "$@" > "$0.last"; echo pass; fi\n'
    )
    kubectl.chmod(0o755)
    monkeypatch.setenv("PATH", str(tmp_path))
    monkeypatch.chdir(tmp_path)

    result = CliRunner().invoke(commands, arguments)

    assert result.exit_code == 0, result.output
    _, module, _, properties, *_ = pod["spec"]["containers"][0]["args"]
    command = inside.format(f"{module} --config-file={properties}")
    assert (tmp_path / "kubectl.last").read_text() == f"exec app-0 --container=app -- tailrace {command}\n"
    written = [(file.name, file.read_text()) for file in tmp_path.glob("*.py")]
    assert written == ([("test_lines_3_7.py", "pass\n")] if "--as-test" in arguments else [])
