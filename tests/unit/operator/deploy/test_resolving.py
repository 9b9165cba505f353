"""The real uv, and an index on loopback."""

import os
import re
import subprocess

import pytest
from uv import find_uv_bin

from tailrace.cli.packages.pip import Index
from tailrace.errors import ConfigError
from tailrace_operator.plugin.deploy.resolving import (
    RUNTIME_PYTHON,
    Platform,
    ResolutionError,
    Resolver,
    find_requirements,
)
from tests.harness.package_index import PASSWORD, USERNAME, package_index
from tools import ROOT

POD = Platform("3.12", "amd64")
PROJECT = '[project]\nname = "shop"\nversion = "1"\nrequires-python = ">=3.11"\ndependencies = ["money"]\n'


@pytest.fixture
def index(monkeypatch):
    for name in [name for name in os.environ if name.startswith("UV_")]:
        monkeypatch.delenv(name)
    monkeypatch.setenv("UV_NO_CONFIG", "1")
    monkeypatch.setenv("UV_NO_CACHE", "1")
    monkeypatch.setattr("tailrace.logs._secrets", [])
    with package_index() as index:
        yield index


@pytest.fixture
def pin(index, tmp_path):
    def resolved(platform=POD, deployed="", password=PASSWORD):
        return Resolver(find_requirements(tmp_path, None), Index(index.url, USERNAME, password)).pin(platform, deployed)

    return resolved


def versions(pins):
    return dict(re.findall(r"^(\S+)==(\S+)", pins, re.MULTILINE))


@pytest.mark.slow
def test_it_resolves_for_the_pod_and_not_for_this_machine(index, pin, tmp_path):
    needs = ["on_arm; platform_machine == 'aarch64'", "on_mac; sys_platform == 'darwin'", "tailrace"]
    first = index.publish("money", "1", requires=needs)
    index.publish("money", "2", python=">=3.14", tag="cp314-cp314-manylinux_2_28_x86_64")
    index.publish("on_arm", "1")
    (tmp_path / "pyproject.toml").write_text(PROJECT.replace('"money"', '"money", "tailrace[dev]>=9"'))

    assert " ".join(pin().replace("\\", "").split()) == first
    assert versions(pin(Platform("3.14", "amd64"))) == {"money": "2"}
    assert versions(pin(Platform("3.14", "arm64"))) == {"money": "1", "on-arm": "1"}


@pytest.mark.slow
def test_versions_stay_as_they_were_deployed_or_locked(index, pin, tmp_path):
    index.publish("money", "1")
    (tmp_path / "pyproject.toml").write_text(PROJECT)
    deployed = pin()
    index.publish("money", "2")
    assert (pin(deployed=deployed), versions(pin())) == (deployed, {"money": "2"})

    login = {"UV_DEFAULT_INDEX": Index(index.url, USERNAME, PASSWORD).url_with_login}
    subprocess.run(
        [find_uv_bin(), "lock", "-q", "--no-python-downloads"], cwd=tmp_path, env=os.environ | login, check=True
    )
    index.publish("money", "3")
    assert versions(pin(deployed=deployed)) == {"money": "2"}


def test_hashes_that_the_project_has_pinned_are_kept(index, pin, tmp_path):
    index.publish("money", "1")
    (tmp_path / "requirements.txt").write_text(f"money==1 --hash=sha256:{'a' * 64}")

    assert re.findall("sha256:(.*)", pin()) == ["a" * 64]


@pytest.mark.parametrize(
    ("line", "password", "words"),
    [
        ("msgspec<0.2", PASSWORD, r"msgspec>=0\.19"),
        ("money", "hunter2", "401 Unauthorized"),
        ("./lib", PASSWORD, "from a path"),
    ],
    ids=["what Tailrace needs", "a wrong password", "a path"],
)
def test_a_failure_has_its_cause_and_no_password(index, pin, tmp_path, line, password, words):
    index.publish("msgspec", "0.1")
    (tmp_path / "lib").mkdir()
    (tmp_path / "lib/pyproject.toml").write_text('[project]\nname = "lib"\nversion = "1"\n')
    (tmp_path / "requirements.txt").write_text(line)

    with pytest.raises(ResolutionError, match=words) as failed:
        pin(password=password)
    assert "hunter2" not in str(failed.value)


@pytest.mark.parametrize(
    ("project", "requirements", "found"),
    [
        (PROJECT, "money", "pyproject.toml"),
        ("[tool.ruff]", "# with a lone carriage return\rmoney", "requirements.txt"),
        ('[project]\ndynamic = ["dependencies"]', "money", "requirements.txt"),
        ("[tool.ruff]", "# none yet\n\n", None),
    ],
)
def test_which_file_has_the_dependencies(tmp_path, project, requirements, found):
    (tmp_path / "pyproject.toml").write_text(project)
    (tmp_path / "requirements.txt").write_text(requirements)

    assert find_requirements(tmp_path, None) == (found and tmp_path / found)


@pytest.mark.parametrize(
    ("project", "message"), [('[tool.poetry.dependencies]\nmoney = "1"', "outside"), ("[project", "not valid TOML")]
)
def test_dependencies_that_cannot_be_read_are_not_taken_for_none(tmp_path, project, message):
    (tmp_path / "pyproject.toml").write_text(project)
    (tmp_path / "requirements.txt").write_text("# none yet\n")

    with pytest.raises(ConfigError, match=message):
        find_requirements(tmp_path, None)


def test_the_default_python_is_the_images():
    assert f"ARG BASE_IMAGE=docker.io/library/python:{RUNTIME_PYTHON}-" in (ROOT / "Dockerfile").read_text()
