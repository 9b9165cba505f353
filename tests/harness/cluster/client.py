"""kubectl and helm, bound to one kubeconfig and blind to those of the machine."""

import json
import os
import sys
from pathlib import Path

from tests.harness.cluster import programs


class Kubernetes:
    def __init__(self, kubeconfig, scratch):
        self.kubeconfig = Path(kubeconfig)
        inherited = {
            name: value
            for name, value in os.environ.items()
            if not name.startswith(("KUBE", "HELM_")) and not name.upper().endswith("_PROXY")
        }
        self.environment = inherited | {
            "PATH": programs.search_path(programs.clients(), Path(sys.executable).parent),  # with kubectl-tailrace
            "KUBECONFIG": str(kubeconfig),
            "KUBERC": "off",
            "KUBECACHEDIR": str(scratch / "kubectl"),
            **{f"HELM_{kind}_HOME": str(scratch / "helm") for kind in ("CACHE", "CONFIG", "DATA")},
        }

    def kubectl(self, *arguments, input=None):
        """What kubectl printed. Raises ProgramError, with `.stderr`, if it fails."""
        return programs.run("kubectl", *arguments, env=self.environment, input=input)

    def helm(self, *arguments):
        return programs.run("helm", *arguments, env=self.environment)

    def get(self, *arguments):
        """`kubectl get`, parsed: one named object, or None if it does not exist."""
        printed = self.kubectl("get", *arguments, "--output=json", "--ignore-not-found")
        return json.loads(printed) if printed else None

    def list(self, *arguments):
        return json.loads(self.kubectl("get", *arguments, "--output=json"))["items"]

    def apply(self, *objects, namespace=None):
        flags = [] if namespace is None else [f"--namespace={namespace}"]
        listed = {"apiVersion": "v1", "kind": "List", "items": objects}
        return self.kubectl("apply", *flags, "--filename=-", input=json.dumps(listed))

    def patch(self, kind, name, changes, *flags):
        return self.kubectl("patch", kind, name, "--type=merge", f"--patch={json.dumps(changes)}", *flags)
