"""Images that stand in for those of public registries, so that the tier needs no registry but its own.

They are made from Debian's packages and from Maven Central, once per user. The project's own Dockerfile is then built
on the Python one, unchanged.
"""

import contextlib
import fcntl
import os
import shutil
import sys
from pathlib import Path

from tailrace.dev import jvm
from tailrace.dev.broker import KAFKA_ARTIFACTS, KAFKA_VERSION
from tailrace.dev.cache import cache_directory
from tests.harness.cluster import programs
from tests.harness.cluster.programs import cached, run
from tools import ROOT
from tools.requirements import requirements

BUILDAH = Path(__file__).parent / "scripts" / "buildah"
SYSTEM = ["base-files", "coreutils", "dash", "libstdc++6", "python3", "python3-venv"]
PATH = "/usr/local/bin:/usr/sbin:/usr/bin:/sbin:/bin"


def python_root():
    """A root file system like that of the official Python image: `python` and `pip` are in /usr/local/bin."""

    def make(directory):
        root = directory / "root"
        programs.unpack_debs(root, SYSTEM, whole_system=True)
        for unneeded in ("usr/share/doc", "usr/share/locale", "usr/share/man", "usr/share/perl5"):
            shutil.rmtree(root / unneeded, ignore_errors=True)
        (root / "etc/passwd").write_text("root:x:0:0::/:/bin/sh\n")
        (root / "etc/group").write_text("root:x:0:\n")
        (root / "etc/pip.conf").write_text("[global]\nno-index = true\nfind-links = /wheelhouse\n")
        run("chroot", root, "python3", "-m", "venv", "/usr/local", env={"PATH": PATH})

    return cached("python", SYSTEM, make) / "root"


def wheelhouse():
    """Every wheel that the Dockerfile installs, fetched by this machine's pip, which knows its index."""
    wanted = ["hatchling", *requirements(ROOT / "pyproject.toml", ["avro", "protobuf", "json-schema", "operator"])]
    constraints = ROOT / "constraints.txt"
    version = next(python_root().glob("usr/local/lib/python3.*")).name.removeprefix("python")

    def download(directory):
        pip = [sys.executable, "-m", "pip", "download", "--only-binary=:all:", f"--python-version={version}"]
        run(*pip, f"--dest={directory}", f"--constraint={constraints}", *wanted)

    return cached("wheels", (wanted, constraints.read_text(), version), download)


class Builder:
    """buildah, with storage in the user's cache. `environment` makes `tools.images` use it."""

    def __init__(self, registry):
        self.registry = registry
        self.storage = cache_directory() / "cluster" / "builder"
        self.storage.mkdir(parents=True, exist_ok=True)
        self.base_image = f"localhost/{python_root().parent.name}:test"
        self.environment = programs.container_environment() | {
            "CONTAINER_TOOL": str(BUILDAH),
            "BASE_IMAGE": self.base_image,
            "BUILDER": str(self.storage),
            "REGISTRY": registry,
            "PLAIN_HTTP": "true",
            "TOOLS": str(programs.container_tools()),
            "WHEELHOUSE": str(wheelhouse()),
        }
        with self._alone():
            self._make(self.base_image, "scratch", {"/": python_root()}, f"--env=PATH={PATH}")

    def publish_pause(self):
        with self._alone():
            image = self._make(f"{self.base_image}-pause", self.base_image, {}, '--entrypoint=["sleep", "infinity"]')
        self._buildah("push", image, f"{self.registry}/pause:test")

    def publish_kafka(self):
        """As apache/kafka has it: `java` on PATH, and the jars in /opt/kafka/libs. Its scripts are not there."""
        libraries = jvm.jars(*KAFKA_ARTIFACTS)
        image = f"{self.base_image}-{libraries.name}"
        with self._alone():
            if not self._exists(image):
                with _copy_of_java(self.storage / "java") as java:
                    contents = {"/opt/java": java, "/opt/kafka/libs": libraries}
                    self._make(image, self.base_image, contents, f"--env=PATH=/opt/java/bin:{PATH}")
        self._buildah("push", image, f"{self.registry}/apache/kafka:{KAFKA_VERSION}")

    def _make(self, image, parent, contents, *settings):
        if not self._exists(image):
            container = self._buildah("from", "--pull-never", parent).strip()
            for destination, source in contents.items():
                self._buildah("add", container, source, destination)
            self._buildah("config", *settings, container)
            self._buildah("commit", "--rm", container, image)
        return image

    def _exists(self, image):
        return image in self._buildah("images", "--format={{.Name}}:{{.Tag}}").split()

    def _buildah(self, *arguments):
        return run(BUILDAH, *arguments, env=os.environ | self.environment)

    @contextlib.contextmanager
    def _alone(self):
        with (self.storage / "making.lock").open("w") as lock:
            fcntl.flock(lock, fcntl.LOCK_EX)
            yield


@contextlib.contextmanager
def _copy_of_java(directory):
    """This machine's Java, without what only compilers need, and with its links to /etc and the like resolved."""
    unneeded = shutil.ignore_patterns("jmods", "*.zip", "ct.sym", "man", "docs", "legal", "include", "*_nocoops.jsa")
    shutil.rmtree(directory, ignore_errors=True)
    try:
        shutil.copytree(jvm.java().parent.parent, directory, ignore=unneeded, ignore_dangling_symlinks=True)
        yield directory
    finally:
        shutil.rmtree(directory, ignore_errors=True)
