"""The programs that the cluster tier runs, fetched once per user. Nothing is installed on the machine."""

import asyncio
import hashlib
import os
import platform
import shutil
import subprocess
from pathlib import Path

from tailrace.dev import cache

KUBERNETES = "1.34.3"
CLIENTS = [f"kubernetes-client={KUBERNETES}", "kubernetes-helm=4.2.0"]
CONTROL_PLANE = [f"kubernetes-server={KUBERNETES}", "etcd=3.4.16"]
NODE = [f"kubernetes-node={KUBERNETES}", "coredns=1.8.4"]
CONTAINERS = ["containerd", "runc", "containernetworking-plugins", "iptables", "iproute2", "buildah", "docker-registry"]
GO_SETTINGS = {"GOGC": "300"}
"""Most of these programs are in Go. This has them collect garbage a third as often, for twice the heap."""


def run(*command, **options):
    """Run a program to its end and return its output. A failure carries all that it printed."""
    __tracebackhide__ = True  # pytest would show the environment
    done = subprocess.run([str(part) for part in command], capture_output=True, text=True, check=False, **options)
    if done.returncode != 0:
        raise ProgramError(done)
    return done.stdout


class ProgramError(Exception):
    def __init__(self, done):
        super().__init__(f"{' '.join(done.args)} exited with {done.returncode}:\n{done.stdout}{done.stderr}")
        self.stdout, self.stderr = done.stdout, done.stderr


def cached(name, recipe, make):
    """The directory that `make(directory)` fills, made once for each `recipe` however many runs ask at a time."""
    return cache.cached(f"cluster/{name}-{hashlib.sha256(repr(recipe).encode()).hexdigest()[:12]}", make)


def conda(name, specs):
    """The `bin` directory of these conda-forge packages."""

    async def install(prefix):
        import rattler  # slow to import, and needed only once per user

        records = await rattler.solve(["conda-forge"], specs, virtual_packages=rattler.VirtualPackage.detect())
        await rattler.install(records, target_prefix=prefix, show_progress=False)

    return cached(name, specs, lambda prefix: asyncio.run(install(prefix))) / "bin"


def clients():
    return conda("clients", CLIENTS)


def control_plane():
    return conda("control-plane", CONTROL_PLANE)


def node():
    return conda("node", NODE)


def prometheus():
    return conda("prometheus", ["prometheus=2.34.0"]) / "prometheus"


def workflow_linters():
    return conda("workflow-linters", ["actionlint=1.7.12", "shellcheck"])


def promtool():
    """conda-forge's Prometheus has no promtool, and Debian's has no Kubernetes discovery: hence one of each."""
    if installed := shutil.which("promtool"):
        return Path(installed)
    return cached("promtool", "prometheus", lambda root: unpack_debs(root, ["prometheus"])) / "usr/bin/promtool"


def container_tools():
    """The root under which containerd, buildah and the rest lie, with whatever this machine lacks to run them."""

    def unpack(root):
        unpack_debs(root, CONTAINERS)
        for name in ("iptables", "ip6tables"):
            for suffix in ("", "-save", "-restore"):  # the links that update-alternatives would have made
                (root / "usr/sbin" / f"{name}{suffix}").symlink_to("xtables-nft-multi")

    return cached("containers", CONTAINERS, unpack)


def container_environment():
    root = container_tools()
    libraries = root / "usr/lib" / f"{platform.machine()}-linux-gnu"
    return GO_SETTINGS | {
        "PATH": search_path(root / "usr/bin", root / "usr/sbin", root / "bin", root / "sbin"),
        "LD_LIBRARY_PATH": str(libraries),
        "XTABLES_LIBDIR": str(libraries / "xtables"),
    }


def search_path(*directories):
    return os.pathsep.join([*map(str, directories), os.environ["PATH"]])


def unpack_debs(root, packages, *, whole_system=False):
    """Unpack Debian packages under `root`: no maintainer script runs, and the machine's apt state is not touched.

    Dependencies that the machine already has are left out, unless `whole_system` is asked for.
    """
    apt = root / ".apt"
    for directory in ("lists/partial", "archives/partial"):
        (apt / directory).mkdir(parents=True)
    settings = [f"Dir::State::lists={apt}/lists", f"Dir::Cache={apt}", "Debug::NoLocking=true", "Acquire::Retries=3"]
    if whole_system:
        settings.append(f"Dir::State::status={os.devnull}")
    apt_get = ["apt-get", "--quiet", "--yes", *(f"--option={setting}" for setting in settings)]
    run(*apt_get, "update")
    run(*apt_get, "install", "--download-only", "--reinstall", "--no-install-recommends", *packages)
    for package in (apt / "archives").glob("*.deb"):
        run("dpkg", "--extract", package, root)
    shutil.rmtree(apt)
