"""What stops a release. The cluster tier publishes one for real, and installs it."""

import pytest

from tools import release
from tools.images import project_version

REGISTRY = ["--registry", "example.com/me"]


def test_both_images_are_built_for_both_platforms_before_the_chart_is_pushed(install, capsys):
    buildah, helm = install("buildah"), install("helm", failing="show")
    assert release.main([*REGISTRY, "--git-tag", f"v{project_version()}"]) == 0

    assert sum("--platform linux/amd64,linux/arm64" in call for call in buildah()) == 2
    assert [call.split()[-1] for call in buildah() if call.startswith("manifest push --all")] == [
        f"docker://example.com/me/tailrace-{target}:{project_version()}" for target in ("runtime", "operator")
    ]
    assert helm()[-1].endswith(".tgz oci://example.com/me/charts")
    printed = capsys.readouterr().out
    assert printed.rindex("buildah manifest push") < printed.index("helm push")


@pytest.mark.parametrize(
    ("arguments", "failing", "advice"),
    [
        ([], "nothing", "make release REGISTRY="),
        (["--registry", "example.com/Me"], "nothing", "lower-case"),
        ([*REGISTRY, "--git-tag", "v99.0.0"], "nothing", "The tag is v99.0.0, but pyproject.toml has version"),
        ([*REGISTRY, "--container-tool", "docker"], "nothing", "needs buildah"),
        ([*REGISTRY, "--container-tool", "/no/buildah"], "nothing", "/no/buildah, which is not a program on PATH"),
        (REGISTRY, "build", "qemu-user-static"),
        (REGISTRY, "manifest", "buildah login"),
    ],
)
def test_a_failure_gives_advice_and_publishes_no_chart(install, capsys, arguments, failing, advice):
    install("buildah", failing=failing)
    install("helm", failing="show")
    assert release.main(arguments) == 1
    printed = capsys.readouterr()
    assert advice in printed.err
    assert "helm" not in printed.out
