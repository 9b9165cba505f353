"""Installations into empty environments, outside the checkout, as a stranger would make them."""

import os
import shutil
import subprocess
import sys
from pathlib import Path
from urllib.parse import quote

import psutil
import pytest

from tests.harness.cluster.programs import conda
from tests.harness.commands import ROOT, tailrace

pytestmark = pytest.mark.timeout(900)


def run(*command, **options):
    result = subprocess.run(command, capture_output=True, text=True, check=False, **options)
    assert result.returncode == 0, result.stdout + result.stderr
    return result.stdout


def find_python(version):
    """That Python from the PATH or pyenv if the machine has it, and otherwise from conda-forge."""
    pyenv = Path(os.environ.get("PYENV_ROOT") or Path.home() / ".pyenv")
    for candidate in (*pyenv.glob(f"versions/{version}.*/bin/python"), shutil.which(f"python{version}")):
        check = [candidate, "-c", "import ensurepip"]
        if candidate is not None and subprocess.run(check, capture_output=True, check=False).returncode == 0:
            return candidate
    return conda(f"python-{version}", [f"python={version}"]) / "python"


@pytest.fixture
def clone(tmp_path):
    """The work tree's files in a repository of their own: edits are in, and ignored files are not."""
    target = tmp_path / "tailrace"
    for name in run("git", "ls-files", "-coz", "--exclude-standard", cwd=ROOT).split("\0"):
        if (ROOT / name).is_file():
            (target / name).parent.mkdir(parents=True, exist_ok=True)
            shutil.copy(ROOT / name, target / name)
    git = ("git", "-c", "user.name=test", "-c", "user.email=test@example.com", "-c", "commit.gpgsign=false")
    for arguments in (("init",), ("add", "."), ("commit", "-m", "Copy")):
        run(*git, *arguments, cwd=target)
    return target


@pytest.mark.parametrize(("version", "source"), [("3.12", "git"), ("3.13", "wheel")])
def test_init_and_dev_work_where_it_is_installed(clone, tmp_path, version, source):
    if source == "wheel":
        run(sys.executable, "-m", "build", "--wheel", cwd=clone)
        (requirement,) = clone.glob("dist/*.whl")
    else:
        requirement = f"tailrace[dev] @ git+file://localhost{quote(str(clone))}"  # older pips need the host
    programs = tmp_path / "venv" / "bin"
    run(find_python(version), "-m", "venv", programs.parent)
    run(programs / "pip", "install", "--no-compile", "-c", ROOT / "constraints.txt", requirement)
    shutil.rmtree(clone)
    installed = (programs / "tailrace",)

    tailrace("init", "shop", cwd=tmp_path, command=installed)
    output = tailrace("dev", "--once", cwd=tmp_path / "shop", command=installed).stdout

    assert 'ada\t{"orders": 2, "cents": 1500}' in output
    assert len(list(programs.parent.glob("lib/*/site-packages/tailrace*/py.typed"))) == 2


def test_make_demo_in_a_fresh_clone(clone, tmp_path):
    text = tmp_path / "my notes.txt"
    text.write_bytes("Ünï ünï, नमस्ते!\r\n\r\nÜNÏ b b".encode("utf-16"))
    (scratch := tmp_path / "scratch").mkdir()
    variables = {name: value for name, value in os.environ.items() if "MAKE" not in name}
    variables |= {"TMPDIR": str(scratch), "PYTHONIOENCODING": "utf-8"}

    output = run("make", "demo", f"TEXT={text}", f"PYTHON={find_python('3.11')}", cwd=clone, env=variables)

    assert "6 words, 3 of them different" in output
    assert [line.split()[:2] for line in output.splitlines() if "#" in line] == [
        ["3", "ünï"],
        ["2", "b"],
        ["1", "नमस्ते"],
    ]
    assert list(scratch.iterdir()) == []
    assert run("git", "status", "--porcelain", cwd=clone) == ""
    left = [each for each in psutil.process_iter(["cmdline"]) if str(tmp_path) in " ".join(each.info["cmdline"] or ())]
    assert left == []
