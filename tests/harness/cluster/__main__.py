"""`python -m tests.harness.cluster [COMMAND...]`: a shell, or a command, on the network of a new test cluster.

There, kubectl, helm and `make push` use that cluster, and so does pytest, which leaves it up for a look afterwards.
"""

import os
import subprocess
import sys
import tempfile
from pathlib import Path

from tests.harness.cluster import site
from tests.harness.cluster.client import Kubernetes

if cause := site.obstacle():
    sys.exit(f"No cluster: {cause}")
with tempfile.TemporaryDirectory(prefix="tailrace-logs-") as logs, site.open_site(Path(logs)) as here, here.network():
    environment = Kubernetes(here.kubeconfig, Path(logs)).environment
    path = os.pathsep.join([environment["PATH"], here.build_environment.get("PATH", "")])
    names = {site.KUBECONFIG_VARIABLE: str(here.kubeconfig), site.REGISTRY_VARIABLE: here.registry, "PATH": path}
    print(f"The cluster is up, with its logs in {logs}. It ends with this command.", flush=True)
    command = sys.argv[1:] or [os.environ.get("SHELL", "sh")]
    sys.exit(subprocess.run(command, env=environment | here.build_environment | names, check=False).returncode)
