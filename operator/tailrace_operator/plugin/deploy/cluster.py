"""All that a deploy asks of the cluster, and does to it."""

import base64
import json
from dataclasses import dataclass, replace
from functools import cached_property

from tailrace.cli.packages.pip import Index
from tailrace.errors import TailraceError
from tailrace.server.client import Client
from tailrace.spec import source
from tailrace.spec.app import StreamApp
from tailrace_operator import names
from tailrace_operator.names import Object
from tailrace_operator.plugin.deploy.manifests import Manifests, files_in
from tailrace_operator.plugin.deploy.packing import Files
from tailrace_operator.plugin.kubectl import RESOURCE, Kubectl, KubectlError, RemoteApp


@dataclass(frozen=True)
class Cluster:
    kubectl: Kubectl
    name: str

    @classmethod
    def find(cls, kubectl: Kubectl, name: str) -> "Cluster":
        """From here on the context is named in every call, so that a switch in another terminal changes nothing."""
        try:
            (current,) = json.loads(kubectl.run("config", "view", "--minify", "--output=json"))["contexts"]
        except KubectlError as error:
            raise KubectlError(f"Cannot tell which cluster to deploy to: {error}") from None
        namespace = kubectl.namespace or current["context"].get("namespace") or "default"
        return cls(replace(kubectl, context=current["name"], namespace=namespace), name)

    @property
    def app(self) -> RemoteApp:
        return RemoteApp(self.name, self.kubectl)

    @cached_property
    def before(self) -> Object | None:
        """The StreamApp as the deploy found it."""
        try:
            return self._get(RESOURCE, self.name)
        except KubectlError as error:
            if "doesn't have a resource type" not in str(error):
                raise
            raise KubectlError("This cluster has no StreamApps. Install Tailrace's chart first.") from None

    @cached_property
    def files(self) -> Files:
        """Those that the StreamApp had."""
        if self.before is None or "source" not in self.before["spec"]:
            return {}
        written = source.Source.model_validate(self.before["spec"]["source"])
        return files_in(self._get("configmap", written.config_map) or {}, written)

    def running_lock(self) -> Object:
        """Raises TailraceError if no pod gives it."""
        with self.app.forward(self.app.pick(None)) as (url, _):
            return Client(url).lock()

    def architectures(self, app: StreamApp) -> set[str]:
        """Those of the nodes that its selector allows. It is empty for a user who may not list nodes."""
        selector = ",".join(f"{name}={value}" for name, value in app.spec.node_selector.items())
        try:
            found = self.kubectl.run("get", "nodes", f"--selector={selector}", "--output=jsonpath={..architecture}")
        except KubectlError:
            return set()
        return set(found.split())

    def login(self, index: source.Index) -> Index:
        """With what its Secret holds. For a user who may not read that, uv looks in `.netrc`."""
        try:
            secret = None if index.secret is None else self._get("secret", index.secret)
        except KubectlError:
            return Index(index.url)
        if secret is None:
            return Index(index.url)
        keys = (index.username_key, index.password_key)
        if missing := [key for key in keys if key not in secret.get("data", {})]:
            raise TailraceError(f"Secret {index.secret}, which spec.source.index names, has no key {missing[0]}.")
        return Index(index.url, *(base64.b64decode(secret["data"][key]).decode().strip("\r\n") for key in keys))

    def preview(self, manifests: Manifests) -> Object:
        """The StreamApp as the API server would store it. Raises KubectlError if it would refuse it."""
        return self._apply(manifests.app, "--dry-run=server")

    def apply(self, manifests: Manifests) -> Object:
        for other in manifests.others:
            self._apply(other)
        if manifests.code is not None:
            self._apply(manifests.code, "--server-side")  # otherwise it would also have to fit in an annotation
        return self._apply(manifests.app)

    def packed_config_maps(self) -> list[str]:
        """Those that deploys of this app have made."""
        selector = f"--selector={names.SOURCE_LABEL}={self.name}"
        return self.kubectl.run("get", "configmaps", selector, "--output=jsonpath={.items[*].metadata.name}").split()

    def delete_unused(self, config_maps: list[str]) -> None:
        """The operator has its own copy of whatever a pod or a rollback needs."""
        if not config_maps:
            return
        in_use = self.app.resource()["spec"].get("source", {}).get("configMap")
        if unused := [name for name in config_maps if name != in_use]:
            self.kubectl.run("delete", "configmap", "--ignore-not-found", "--wait=false", *unused)

    def _get(self, kind: str, name: str) -> Object | None:
        printed = self.kubectl.run("get", kind, name, "--ignore-not-found", "--output=json")
        return json.loads(printed) if printed else None

    def _apply(self, body: Object, *flags: str) -> Object:
        stored: Object = json.loads(
            self.kubectl.run("apply", "--filename=-", "--output=json", *flags, input=json.dumps(body))
        )
        return stored
