"""kubectl and helm, bound to one kubeconfig and blind to those of the machine."""

import json
import os
import sys
from functools import cached_property
from http import HTTPStatus
from pathlib import Path

import kubernetes

from tests.harness.cluster import programs

_PLURALS = {"pvc": "persistentvolumeclaims", "pdb": "poddisruptionbudgets"}
_GROUPS = {
    "streamapps": "apis/tailrace.dev/v1",
    "statefulsets": "apis/apps/v1",
    "jobs": "apis/batch/v1",
    "poddisruptionbudgets": "apis/policy/v1",
}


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
            **programs.GO_SETTINGS,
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

    def read(self, kind, namespace, name=None, selector=None):
        """As `get`, or with no name as `list`. It is for waits, in which kubectl would take half a core."""
        plural = _PLURALS.get(kind, f"{kind.removesuffix('s')}s")
        path = f"/{_GROUPS.get(plural, 'api/v1')}/namespaces/{namespace}/{plural}" + (f"/{name}" if name else "")
        query = [] if selector is None else [("labelSelector", selector)]
        request = self._api.param_serialize("GET", path, None, query, {}, auth_settings=["BearerToken"])
        response = self._api.call_api(*request[:3], _request_timeout=60)
        body = json.loads(response.read())
        if response.status == HTTPStatus.NOT_FOUND and body.get("details", {}).get("name") == name is not None:
            return None
        assert response.status == HTTPStatus.OK, body
        return body if name else body["items"]

    @cached_property
    def _api(self):
        configuration = kubernetes.client.Configuration(proxy="")
        kubernetes.config.load_kube_config(str(self.kubeconfig), None, configuration, persist_config=False)
        return kubernetes.client.ApiClient(configuration)

    def apply(self, *objects, namespace=None):
        flags = [] if namespace is None else [f"--namespace={namespace}"]
        listed = {"apiVersion": "v1", "kind": "List", "items": objects}
        return self.kubectl("apply", *flags, "--filename=-", input=json.dumps(listed))

    def patch(self, kind, name, changes, *flags):
        return self.kubectl("patch", kind, name, "--type=merge", f"--patch={json.dumps(changes)}", *flags)
