"""Build the runtime and operator images with docker, podman or buildah, and publish them.

Settings come from options or, so that they pass through `make`, from the environment variables that the help names.
"""

import argparse
import os
import re
import shlex
import shutil
import subprocess
import sys
import tomllib
from collections.abc import Sequence
from pathlib import Path

from tools import ROOT

TARGETS = ("runtime", "operator")
CONTAINER_TOOLS = ("docker", "podman", "buildah")

_REGISTRY = re.compile(r"[A-Za-z0-9][A-Za-z0-9.-]*(:\d+)?(/[a-z0-9]+([._-]+[a-z0-9]+)*)*")
_TAG = re.compile(r"\w[\w.-]{0,127}", re.ASCII)


class ImageError(Exception):
    """Something that the person at the terminal can put right."""


def repository(target: str, registry: str | None) -> str:
    return f"tailrace-{target}" if registry is None else f"{registry}/tailrace-{target}"


def install_command(registry: str, tag: str) -> list[str]:
    """The command that installs the chart with these images."""
    values = ["--set-string", f"image.registry={registry}", "--set-string", f"image.tag={tag}"]
    return [*helm_install("charts/tailrace"), *values]


def helm_install(*chart: str) -> list[str]:
    return ["helm", "install", "tailrace", *chart, "--namespace", "tailrace", "--create-namespace", "--wait"]


def project_version() -> str:
    return str(tomllib.loads((ROOT / "pyproject.toml").read_text())["project"]["version"])


def find_container_tool(chosen: str | None) -> str:
    if chosen is not None:
        if shutil.which(chosen) is None:
            raise ImageError(f"CONTAINER_TOOL is {chosen!r}, which is not a program on PATH.")
        return chosen
    installed = [tool for tool in CONTAINER_TOOLS if shutil.which(tool) is not None]
    for tool in installed:  # docker's client is often there without its engine
        if subprocess.run([tool, "info"], capture_output=True, check=False).returncode == 0:
            return tool
    if installed:
        raise ImageError(f"`{installed[0]} info` fails. Start its engine, or name another tool in CONTAINER_TOOL.")
    raise ImageError("Building images needs docker, podman or buildah. Install one of them.")


def build(tool: str, target: str, image: str, *, base_image: str | None, platform: str | None) -> None:
    options = ["--target", target, "--tag", image]
    if Path(tool).name == "buildah":
        options.append("--layers")  # the others cache layers unasked
    if base_image is not None:
        options += ["--build-arg", f"BASE_IMAGE={base_image}"]
    if platform is not None:
        options += ["--platform", platform]
    run([tool, "build", *options, str(ROOT)], f"Could not build {image}; the cause is above.")


def push(tool: str, image: str) -> None:
    run([tool, "push", image], f"Could not push {image}. Check the registry's name, and `{Path(tool).name} login`.")


def checked_registry(registry: str | None, make_target: str) -> str:
    if registry is None:
        raise ImageError(
            f"Name a registry that your cluster can pull from: make {make_target} REGISTRY=registry.example.com/me"
        )
    registry = registry.strip().rstrip("/")
    if _REGISTRY.fullmatch(registry) is None:
        raise ImageError(
            f"REGISTRY is {registry!r}. Give a host and a lower-case path, with no scheme or tag, "
            "such as registry.example.com/me."
        )
    return registry


def checked_tag(tag: str | None) -> str:
    if tag is None:
        return project_version()
    if _TAG.fullmatch(tag) is None:
        raise ImageError(f"TAG is {tag!r}. A tag is up to 128 letters, digits, dots, dashes and underscores.")
    return tag


def run(command: Sequence[str], advice: str) -> None:
    print(shlex.join(command), flush=True)
    if subprocess.run(command, check=False).returncode != 0:
        raise ImageError(advice)


def _parse(arguments: Sequence[str] | None) -> argparse.Namespace:
    parser = argparse.ArgumentParser(prog="python -m tools.images", description=__doc__)
    parser.add_argument("action", choices=("build", "push"), help="push builds first")
    for variable, meaning in {
        "REGISTRY": "where push publishes, such as registry.example.com/me",
        "TAG": "by default, the project's version",
        "BASE_IMAGE": "any image with Python 3.11 or later and pip",
        "PLATFORM": "that of your nodes, such as linux/amd64, if it is not this machine's",
        "CONTAINER_TOOL": f"by default, the first that works of {', '.join(CONTAINER_TOOLS)}",
    }.items():
        option = "--" + variable.lower().replace("_", "-")
        parser.add_argument(option, default=os.environ.get(variable, ""), type=lambda text: text or None, help=meaning)
    return parser.parse_args(arguments)


def main(arguments: Sequence[str] | None = None) -> int:
    options = _parse(arguments)
    try:
        registry = checked_registry(options.registry, "push") if options.action == "push" else None
        tag = checked_tag(options.tag)
        tool = find_container_tool(options.container_tool)
        images = {target: f"{repository(target, registry)}:{tag}" for target in TARGETS}
        for target, image in images.items():
            build(tool, target, image, base_image=options.base_image, platform=options.platform)
        if registry is None:
            print("Built", " and ".join(images.values()))
            return 0
        for image in images.values():
            push(tool, image)
    except ImageError as error:
        print(error, file=sys.stderr)
        return 1
    print(f"Pushed {' and '.join(images.values())}. Install them with:\n\n{shlex.join(install_command(registry, tag))}")
    return 0


if __name__ == "__main__":
    sys.exit(main())
