"""Publish a release: both images for x86 and Arm, and then a chart that names them, as an OCI artifact.

The chart goes last, so a version that can be installed is whole, and a run that failed can be repeated. Settings come
from options or, so that they pass through `make`, from the environment variables that the help names.
"""

import argparse
import os
import shlex
import shutil
import subprocess
import sys
import tempfile
import uuid
from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path

from tools import ROOT, images
from tools.images import ImageError, run

PLATFORMS = "linux/amd64,linux/arm64"
_NO_REGISTRY = '\n  registry: ""\n'


@dataclass(frozen=True)
class Release:
    registry: str
    version: str
    plain_http: bool = False

    @property
    def chart(self) -> list[str]:
        """The arguments by which Helm finds it."""
        return [f"{self._charts}/tailrace", "--version", self.version, *self._transport]

    def is_published(self) -> bool:
        return subprocess.run(["helm", "show", "chart", *self.chart], capture_output=True, check=False).returncode == 0

    def publish_chart(self) -> None:
        with tempfile.TemporaryDirectory() as scratch:
            chart = shutil.copytree(ROOT / "charts/tailrace", Path(scratch, "tailrace"))
            # Edited as text, so that `helm show values` keeps the comments.
            before, after = (chart / "values.yaml").read_text().split(_NO_REGISTRY)
            (chart / "values.yaml").write_text(f'{before}\n  registry: "{self.registry}"\n{after}')
            versions = ["--version", self.version, "--app-version", self.version]
            run(["helm", "package", str(chart), *versions, "--destination", scratch], "Could not package the chart.")
            run(
                ["helm", "push", f"{scratch}/tailrace-{self.version}.tgz", self._charts, *self._transport],
                "Could not push the chart. Check `helm registry login`.",
            )

    @property
    def _charts(self) -> str:
        return f"oci://{self.registry}/charts"

    @property
    def _transport(self) -> list[str]:
        return ["--plain-http"] if self.plain_http else []


def publish_image(buildah: str, image: str, platforms: str, build_arguments: Sequence[str]) -> None:
    """Builds for each platform, and pushes them all under one name, from which a node picks its own."""
    # A build adds to any list that has the name already, so each gets a new one.
    manifest_list = f"localhost/tailrace-release:{uuid.uuid4().hex}"
    try:
        # No --layers: buildah's cache can give one platform the layer of another.
        run(
            [buildah, "build", "--platform", platforms, "--manifest", manifest_list, *build_arguments],
            f"Could not build {image}; the cause is above. Building for another CPU needs qemu-user-static.",
        )
        run(
            [buildah, "manifest", "push", "--all", manifest_list, f"docker://{image}"],
            f"Could not push {image}. Check the registry's name, and `buildah login`.",
        )
    finally:
        subprocess.run([buildah, "manifest", "rm", manifest_list], capture_output=True, check=False)


def _checked_release(options: argparse.Namespace) -> Release:
    registry, version = images.checked_registry(options.registry, "release"), images.project_version()
    if options.git_tag not in (None, f"v{version}"):
        raise ImageError(f"The tag is {options.git_tag}, but pyproject.toml has version {version}. Make them agree.")
    if Path(options.container_tool).name != "buildah":
        raise ImageError(f"CONTAINER_TOOL is {options.container_tool!r}, but a release needs buildah.")
    for program in (options.container_tool, "helm"):
        if shutil.which(program) is None:
            raise ImageError(f"A release needs {program}, which is not a program on PATH.")
    release = Release(registry, version, plain_http=options.plain_http == "true")
    if release.is_published():
        raise ImageError(f"{registry} already has {version}, and nodes keep an image once pulled. Raise the version.")
    return release


def _parse(arguments: Sequence[str] | None) -> argparse.Namespace:
    parser = argparse.ArgumentParser(prog="python -m tools.release", description=__doc__)
    for variable, default, meaning in [
        ("REGISTRY", None, "where to publish, such as registry.example.com/me"),
        ("GIT_TAG", None, "the tag that is being released, which must be v and the project's version"),
        ("PLATFORMS", PLATFORMS, f"by default, {PLATFORMS}"),
        ("BASE_IMAGE", None, "any image with Python 3.11 or later and pip"),
        ("CONTAINER_TOOL", "buildah", "the path of buildah, if it is not on PATH"),
        ("PLAIN_HTTP", None, "true, to have Helm talk to a registry that has no TLS"),
    ]:
        option = "--" + variable.lower().replace("_", "-")
        parser.add_argument(option, default=os.environ.get(variable) or default, help=meaning)
    return parser.parse_args(arguments)


def main(arguments: Sequence[str] | None = None) -> int:
    options = _parse(arguments)
    base = [] if options.base_image is None else ["--build-arg", f"BASE_IMAGE={options.base_image}"]
    try:
        release = _checked_release(options)
        for target in images.TARGETS:
            image = f"{images.repository(target, release.registry)}:{release.version}"
            publish_image(options.container_tool, image, options.platforms, ["--target", target, *base, str(ROOT)])
        release.publish_chart()
    except ImageError as error:
        print(error, file=sys.stderr)
        return 1
    print(f"Published {release.version}. Install it with:\n\n{shlex.join(images.helm_install(*release.chart))}")
    return 0


if __name__ == "__main__":
    sys.exit(main())
