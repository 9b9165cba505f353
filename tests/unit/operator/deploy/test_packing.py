import os
import subprocess

import pytest

from tailrace.spec.documents import read_objects
from tailrace.spec.manifest import parse_app
from tailrace_operator.plugin.deploy.manifests import Manifests, as_yaml, files_in
from tailrace_operator.plugin.deploy.packing import MAX_BYTES, PackingError, pack
from tests.harness.manifests import AWKWARD_FILES, manifest
from tests.harness.operator import stream_app


@pytest.fixture(autouse=True)
def _no_settings_of_this_machine(monkeypatch, tmp_path):
    monkeypatch.setenv("GIT_CONFIG_GLOBAL", os.devnull)
    monkeypatch.setenv("XDG_CONFIG_HOME", str(tmp_path))


def write(folder, *empty, **files):
    for path, content in (dict.fromkeys(empty, "") | files).items():
        (folder / path).parent.mkdir(parents=True, exist_ok=True)
        (folder / path).write_text(content)


@pytest.mark.parametrize("is_in_git", [False, True])
def test_the_code_is_packed_and_nothing_private_or_ignored(tmp_path, is_in_git):
    code = ["app.py", "shop/__init__.py", "shop/docs/é x.txt", "shop/keep.log", "shop/order.envelope.avsc"]
    private = [
        ".env",
        ".env.local",
        "shop/.env",
        "prod.ENV",
        "prod.env.local",
        "prod.env~",
        "#.env#",
        ".aws/credentials",
        "token.txt",
        "shop/a.log",
        "data/x.py",
    ]
    beside = ["README.md", "test_app.py", "tests/a.py", "samples/a.jsonl", "env/pyvenv.cfg", "env/lib/a.py", "a.pyc"]
    ignoring = {".gitignore": "token.txt\r\n/data/\r\n*.log\r\n", "shop/.gitignore": "!keep.log\n"}
    write(tmp_path, *code, *private, *beside, **ignoring, **{"staging.yaml": manifest().decode()})
    write(tmp_path, **{"k8s/login.yml": "\ufeffkind: Secret\r\n", "all.yaml": "items:\n- kind: Secret\n"})
    if is_in_git:
        subprocess.run(["git", "init", "--quiet"], cwd=tmp_path, check=True)
        subprocess.run(["git", "add", "--force", ".env", "token.txt", "data", "app.py"], cwd=tmp_path, check=True)

    assert list(pack(tmp_path, "app:builder")) == code
    assert (tmp_path / ".git").exists() == is_in_git


def test_the_rules_of_the_repository_around_it_count_and_so_do_those_of_one_inside_it(tmp_path):
    write(tmp_path, "apps/a/app.py", "apps/a/key.json", "apps/a/lib/x.py", "apps/a/lib/y.py")
    write(tmp_path, **{".gitignore": "*.json", "apps/a/lib/.gitignore": "y.py"})
    for repository in (tmp_path, tmp_path / "apps/a/lib"):
        subprocess.run(["git", "init", "--quiet"], cwd=repository, check=True)

    assert list(pack(tmp_path / "apps/a", "app")) == ["app.py", "lib/x.py"]


def test_a_src_layout_is_packed_from_there(tmp_path):
    write(tmp_path, "src/shop/app.py", "src/shop/local.py", "noxfile.py", **{".gitignore": "local.py"})

    assert list(pack(tmp_path, "shop.app:builder")) == ["shop/app.py"]


def test_a_link_may_lead_only_to_what_is_packed(tmp_path):
    write(tmp_path, ".env", **{"app.py": "x"})
    (tmp_path / "alias.py").symlink_to("app.py")
    assert pack(tmp_path, "app") == {"alias.py": b"x", "app.py": b"x"}

    (tmp_path / "settings").symlink_to(".env")
    with pytest.raises(PackingError, match="settings is a link to something that is not packed"):
        pack(tmp_path, "app")


@pytest.mark.parametrize(
    ("content", "message"),
    [
        ("x" * MAX_BYTES, r"too large for a ConfigMap: 1,048,577 bytes.* model \(1,048,576\), app.py"),
        ('{"key": "-----BEGIN PRIVATE KEY-----\\n' + "A" * 64, "model holds a private key"),
    ],
    ids=["size", "key"],
)
def test_what_a_config_map_should_not_hold_is_named(tmp_path, content, message):
    write(tmp_path, model=content, **{"app.py": "x"})

    with pytest.raises(PackingError, match=message):
        pack(tmp_path, "app")


@pytest.mark.parametrize(
    ("name", "content", "held"),
    [
        ("client.key", "-----BEGIN RSA PRIVATE KEY-----\r\nProc-Type: 4,ENCRYPTED", "a private key"),
        ("signing.asc", "-----BEGIN PGP PRIVATE KEY BLOCK-----\n\n" + "A" * 64, "a private key"),
        ("client.P12", "", "a private key"),
        ("client.properties", "sasl.username=me\r\nsasl.password = hunter2", "a password"),
    ],
)
def test_a_file_with_credentials_is_refused(tmp_path, name, content, held):
    write(tmp_path, "app.py", **{name: content})

    with pytest.raises(PackingError, match=f"^{name} holds {held}"):
        pack(tmp_path, "app")


def test_properties_that_only_refer_to_a_password_are_packed(tmp_path):
    write(tmp_path, **{"a.properties": "# sasl.password=x\nssl.key.password=\r\nsasl.password = ${env:PASSWORD}\n"})

    assert list(pack(tmp_path, "app")) == ["a.properties"]


def test_every_byte_and_path_survives_the_printed_manifests():
    env = [{"name": "A", "value": value} for value in ("y", "1e3", "0x10", "no", "")]
    printed = as_yaml(*Manifests(stream_app("app", env=env), []).with_code(AWKWARD_FILES, "").objects)

    code, app = read_objects(printed, "it")
    assert files_in(code, parse_app(app).spec.source) == AWKWARD_FILES
    assert app["spec"]["env"] == env
    assert ": |\n    import os\n" in printed
