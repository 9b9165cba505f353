import pytest


@pytest.fixture
def install(tmp_path, monkeypatch):
    """Puts a program on an otherwise empty PATH, which fails at one subcommand and notes all that it is asked."""
    monkeypatch.setenv("PATH", str(tmp_path))
    for variable in (
        "REGISTRY",
        "TAG",
        "BASE_IMAGE",
        "PLATFORM",
        "PLATFORMS",
        "CONTAINER_TOOL",
        "GIT_TAG",
        "PLAIN_HTTP",
    ):
        monkeypatch.delenv(variable, raising=False)

    def install(name, *, failing="nothing"):
        program, calls = tmp_path / name, tmp_path / f"{name}.calls"
        program.write_text(f'#!/bin/sh\necho "$@" >>{calls}\n[ "$1" != {failing} ]\n')
        program.chmod(0o755)
        return lambda: calls.read_text().splitlines()

    return install
