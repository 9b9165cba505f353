"""Where the cluster tier runs: the cluster that our variables name, or else a sandbox of its own."""

import contextlib
import os
from collections.abc import Callable
from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass, field
from pathlib import Path

from tailrace.dev import jvm
from tailrace.dev.broker import KAFKA_ARTIFACTS
from tests.harness.cluster import programs, sandbox, stand_ins

KUBECONFIG_VARIABLE = "TAILRACE_TEST_KUBECONFIG"
REGISTRY_VARIABLE = "TAILRACE_TEST_REGISTRY"


@dataclass
class Site:
    kubeconfig: Path
    registry: str
    build_environment: dict = field(default_factory=dict)  # for tools.images
    network: Callable = contextlib.nullcontext  # within it, the cluster, its pods and its registry are reachable
    outlives_the_tests: bool = True


def obstacle():
    """Why the tier cannot run here, with the remedy, or None if it can."""
    if os.environ.get(KUBECONFIG_VARIABLE):
        return None
    cause = sandbox.obstacle()
    if cause is None:
        return None
    return f"{KUBECONFIG_VARIABLE} names no cluster, and none can be made, since {cause}. See docs/cluster-tests.md."


@contextlib.contextmanager
def open_site(logs):
    if named := os.environ.get(KUBECONFIG_VARIABLE):
        registry = os.environ.get(REGISTRY_VARIABLE)
        assert Path(named).is_file(), f"{KUBECONFIG_VARIABLE} is {named}, which is not a file"
        assert registry, f"{KUBECONFIG_VARIABLE} is set, so {REGISTRY_VARIABLE} must name a registry for that cluster"
        programs.clients()
        programs.prometheus()
        yield Site(Path(named).absolute(), registry)
        return

    _download_everything()  # there is no way out of the sandbox's network
    with sandbox.sandbox(logs) as cluster:
        builder = stand_ins.Builder(sandbox.REGISTRY)
        cluster.wait_until_ready()
        with cluster.network():
            builder.publish_pause()
            builder.publish_kafka()
        yield Site(cluster.kubeconfig, sandbox.REGISTRY, builder.environment, cluster.network, outlives_the_tests=False)


def _download_everything():
    def conda():
        for fetch in (programs.clients, programs.control_plane, programs.node, programs.prometheus):
            fetch()

    downloads = [conda, programs.container_tools, stand_ins.wheelhouse, lambda: jvm.jars(*KAFKA_ARTIFACTS)]
    with ThreadPoolExecutor() as pool:
        list(pool.map(lambda download: download(), downloads))
