"""`tailrace install`, with the real pip and an index on loopback."""

import os
import subprocess
from urllib.parse import quote

import pytest

from tailrace.cli.packages.pins import read_pins
from tailrace.errors import ConfigError
from tests.harness.package_index import PASSWORD, USERNAME, package_index

HASH = f"--hash=sha256:{'a' * 64}"


@pytest.fixture
def index(monkeypatch):
    for name in [name for name in os.environ if name.startswith("PIP_")]:
        monkeypatch.delenv(name)
    monkeypatch.setenv("PIP_CONFIG_FILE", os.devnull)
    monkeypatch.setenv("PIP_NO_INDEX", "true")  # as in an image that installs only from its own wheels
    monkeypatch.setenv("TAILRACE_INDEX_USERNAME", USERNAME)
    monkeypatch.setenv("TAILRACE_INDEX_PASSWORD", f"{PASSWORD}\n")
    monkeypatch.setattr(os, "sync", lambda: None)  # it would wait for all that other tests have written
    monkeypatch.setattr("tailrace.logs._secrets", [])
    with package_index() as index:
        yield index


@pytest.fixture
def install(tailrace, here, index):
    def run(*pins, status=0):
        (here / "pins.txt").write_text("\n".join(pins))
        return tailrace("install", "pins.txt", "--into", "packages", "--index-url", index.url, status=status).err

    return run


def evaluated(here, expression):
    command = [here / "packages/current/bin/python", "-c", f"import money, tailrace; print({expression})"]
    return subprocess.run(command, capture_output=True, text=True, check=True).stdout.strip()


@pytest.mark.slow
def test_an_install_is_kept_so_that_a_restart_and_a_rollback_need_no_index(install, index, here):
    first = index.publish("money", "1", "RATE = 1", requires=["tailrace"])
    install(first)
    install(index.publish("money", "2", "RATE = 2"))
    assert evaluated(here, "money.RATE") == "2"

    install("money==3 " + HASH, status=1)
    assert evaluated(here, "money.RATE") == "2"

    index.clients.clear()
    install(first)
    assert (evaluated(here, "money.RATE"), index.clients) == ("1", [])


@pytest.mark.slow
def test_only_the_last_three_environments_are_kept(install, here, monkeypatch):
    installed = []
    monkeypatch.setattr(
        "tailrace.cli.packages.environment.pip_install", lambda _, pins, __: installed.append(pins[0][0])
    )
    for name in "abacdab":
        install(f"{name}==1 {HASH}")

    assert "".join(installed) == "abcdb"
    assert len(list(here.glob("packages/[0-9a-f]*/pyvenv.cfg"))) - 1 == 3, "and the link to one of them"


@pytest.mark.slow
@pytest.mark.parametrize("fault", ["password", "hash", "dependency", "conflict"])
def test_a_failure_ends_with_pips_words_and_shows_no_password(install, index, here, monkeypatch, fault):
    pin = index.publish("money", "1")
    if fault == "password":
        monkeypatch.setenv("TAILRACE_INDEX_PASSWORD", f"not {PASSWORD}")
        words = "401 Client Error"
    elif fault == "hash":
        pin, words = f"money==1 {HASH}", "DO NOT MATCH THE HASHES"
    elif fault == "dependency":
        index.publish("rates", "1")
        pin, words = (
            index.publish("money", "2", requires=["rates"]),
            "must have their versions pinned with ==. These do not: rates",
        )
    else:
        pin, words = index.publish("msgspec", "0.1"), "requires msgspec>=0.19, but you have msgspec 0.1"

    said = install(pin, status=1)

    assert words in said.splitlines()[-1]
    assert "hunter2" not in said and quote(PASSWORD) not in said
    assert list((here / "packages").iterdir()) == []


PINNED = f"""# made by uv
money[fast]==1.0 ; sys_platform == 'linux' \\
    {HASH} \\
    {HASH}
    # via shop

b==2 {HASH}  # é"""


@pytest.mark.parametrize(
    "saved",
    [
        PINNED.encode(),
        PINNED.replace("\n", " \r\n").encode("utf-8-sig"),
        PINNED.encode("utf-16"),
        PINNED.encode("latin-1"),
    ],
)
def test_how_the_requirements_were_saved_changes_nothing(tmp_path, saved):
    (tmp_path / "r.txt").write_bytes(saved)

    assert read_pins(tmp_path / "r.txt") == [
        f"money[fast]==1.0 ; sys_platform == 'linux' {HASH} {HASH}",
        f"b==2 {HASH}",
    ]


@pytest.mark.parametrize(
    ("line", "message"),
    [
        ("money", "money is not pinned"),
        ("money==1", "money is not pinned"),
        (f"money>=1 {HASH}", "money is not pinned"),
        (f"money==1.* {HASH}", "money is not pinned"),
        (f"money @ https://me:hunter2@example.com/money-1-py3-none-any.whl {HASH}", "money is not pinned"),
        ("git+https://hunter2@example.com/money", "this is not pinned"),
        ("--extra-index-url https://me:hunter2@example.com", "--extra-index-url is not taken here"),
        ("-r other.txt", "-r is not taken here"),
    ],
)
def test_what_is_not_pinned_is_refused_by_its_line(tmp_path, line, message):
    (tmp_path / "r.txt").write_text(f"# first\n{line}\n")

    with pytest.raises(ConfigError, match=f"^r.txt, line 2: {message}") as refused:
        read_pins(tmp_path / "r.txt")
    assert "hunter2" not in str(refused.value)
