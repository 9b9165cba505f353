import sys
from types import SimpleNamespace

import pytest

from tailrace.cli.main import main
from tests.harness.stepped import stepped  # noqa: F401


@pytest.fixture
def here(tmp_path, monkeypatch):
    """An empty working directory, whose modules are forgotten after the test."""
    monkeypatch.chdir(tmp_path)
    monkeypatch.setattr(sys, "path", list(sys.path))
    monkeypatch.setattr(sys, "dont_write_bytecode", True)
    yield tmp_path
    forget_modules(tmp_path)


@pytest.fixture
def tailrace(here, monkeypatch, capsys):
    """The command, in this process."""

    def run(*arguments, status=0):
        __tracebackhide__ = True
        forget_modules(here)
        monkeypatch.setattr(sys, "argv", ["tailrace", *map(str, arguments)])
        with pytest.raises(SystemExit) as ended:
            main()
        out, err = capsys.readouterr()
        assert ended.value.code == status, out + err
        return SimpleNamespace(out=out, err=err)

    return run


def forget_modules(directory):
    for name, module in list(sys.modules.items()):
        if str(vars(module).get("__file__")).startswith(f"{directory}/"):
            del sys.modules[name]
