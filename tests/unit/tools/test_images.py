"""The tool's choices and messages. The cluster tier builds, pushes and runs the images for real."""

import pytest

from tools import images


def test_docker_without_its_engine_gives_way_to_podman(install, monkeypatch):
    docker, podman = install("docker", failing="info"), install("podman")
    monkeypatch.setenv("TAG", "7")
    monkeypatch.setenv("PLATFORM", "linux/amd64")
    monkeypatch.setenv("BASE_IMAGE", "")  # as make passes a variable that is not set
    assert images.main(["build"]) == 0
    assert docker() == ["info"]
    assert podman()[1:] == [
        f"build --target {target} --tag tailrace-{target}:7 --platform linux/amd64 {images.ROOT}"
        for target in ("runtime", "operator")
    ]


def test_push_prints_the_install_line(install, capsys):
    docker = install("docker")
    assert images.main(["push", "--registry", "example.com:5000/me/", "--tag", "1.10"]) == 0
    assert docker()[-2:] == [f"push example.com:5000/me/tailrace-{target}:1.10" for target in ("runtime", "operator")]
    line = capsys.readouterr().out.splitlines()[-1]
    assert line.startswith("helm install tailrace charts/tailrace ")
    assert line.endswith("--set-string image.registry=example.com:5000/me --set-string image.tag=1.10")


@pytest.mark.parametrize(
    ("arguments", "failing", "advice"),
    [
        (["push", "--registry", ""], "nothing", "make push REGISTRY="),
        (["push", "--registry", "https://example.com"], "nothing", "no scheme"),
        (["push", "--registry", "example.com/Me"], "nothing", "lower-case"),
        (["build", "--tag", "a/b"], "nothing", "TAG is 'a/b'"),
        (["build", "--container-tool", "nerdctl"], "nothing", "not a program on PATH"),
        (["build"], "info", "Start its engine"),
        (["push", "--registry", "example.com"], "build", "Could not build example.com/tailrace-runtime"),
        (["push", "--registry", "example.com"], "push", "docker login"),
    ],
)
def test_a_failure_gives_advice_and_no_install_line(install, capsys, arguments, failing, advice):
    install("docker", failing=failing)
    assert images.main(arguments) == 1
    printed = capsys.readouterr()
    assert advice in printed.err
    assert "helm" not in printed.out


def test_no_tool_at_all(install, capsys):
    assert images.main(["build"]) == 1
    assert "needs docker, podman or buildah" in capsys.readouterr().err
