"""`kubectl tailrace deploy` up to where pods would start, and the pod templates that the new fields make."""

import subprocess

import pytest

from tailrace.spec.manifest import parse_app
from tailrace_operator.plugin.deploy.manifests import files_in
from tests.harness.commands import tailrace
from tests.harness.manifests import AWKWARD_FILES, PLACED, manifest
from tests.harness.waiting import wait_until

pytestmark = pytest.mark.usefixtures("operator")


@pytest.fixture
def folder(tmp_path):
    tailrace("init", "app", cwd=tmp_path)
    return tmp_path / "app"


@pytest.fixture
def deploy(team, folder):
    def run(*flags, status):
        command = ["kubectl", "tailrace", "deploy", team.flag, "--timeout=0", *flags]
        done = subprocess.run(
            command, cwd=folder, env=team.server.environment, capture_output=True, text=True, check=False
        )
        assert done.returncode == status, done.stderr
        return done

    return run


def mounted(team):
    """The files that the StatefulSet's pods get, from the operator's copy."""
    volumes = team.wait_for("statefulset")["spec"]["template"]["spec"]["volumes"]
    (volume,) = (each["configMap"] for each in volumes if each["name"] == "source")
    source = parse_app(team.get("streamapp")).spec.source
    assert volume["items"] == source.as_written()["items"]
    return files_in(team.get("configmap", volume["name"]), source)


def test_each_byte_reaches_the_pods_and_a_second_deploy_shows_and_replaces_it(team, folder, deploy):
    files = AWKWARD_FILES | {"large.txt": b"0123456789\n" * 90_000}
    for path, content in files.items():
        (folder / path).parent.mkdir(parents=True, exist_ok=True)
        (folder / path).write_bytes(content)
    files["app.py"] = (folder / "app.py").read_bytes()

    first = deploy(status=4).stderr
    assert first.startswith("Deploying app to context ") and f"namespace {team.name}\n" in first
    assert mounted(team) == files

    (folder / "large.txt").unlink()
    del files["large.txt"]
    (folder / "streamapp.yaml").write_text(
        (folder / "streamapp.yaml").read_text().replace("replicas: 2", "replicas: 1")
    )
    second = deploy("--no-check", status=4).stderr
    assert [line.strip() for line in second.splitlines() if line.startswith(("  +", "  -", "  ~"))] == [
        "- large.txt",
        "-   replicas: 2",
        "+   replicas: 1",
    ]
    wait_until(lambda: mounted(team) == files)
    assert len([name for name in team.names("configmap") if name.startswith("app-code-")]) == 1


def test_nothing_is_applied_by_a_dry_run_a_print_or_a_failed_check(team, folder, deploy):
    assert "Nothing was changed" in deploy("--dry-run", "--no-check", status=0).stderr
    printed = deploy("--print", "--no-check", status=0).stdout
    (folder / "local.py").touch()
    (folder / ".gitignore").write_text("local.py")
    (folder / "app.py").write_text("import local")

    assert "It needs 'local'" in deploy(status=1).stderr
    assert team.names("streamapp,configmap") == []

    team.kubectl("apply", "--filename=-", input=printed)
    team.wait_for("pod", "app-0")


def test_the_api_server_takes_the_pods_of_every_field_that_places_one(team):
    team.server.apply(
        {"apiVersion": "scheduling.k8s.io/v1", "kind": "PriorityClass", "metadata": {"name": "streams"}, "value": 7}
    )
    team.kubectl("create", "serviceaccount", "shop")
    team.kubectl("apply", "--filename=-", input=manifest(PLACED).decode())

    pod = team.wait_for("pod", "app-0")
    assert (pod["spec"]["priority"], pod["spec"]["serviceAccountName"]) == (7, "shop")
    assert pod["metadata"]["labels"]["example.com/team"] == "payments"
