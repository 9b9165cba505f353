"""The one module that talks to the API server. It speaks dicts, and hides both kopf and the `kubernetes` client."""

import asyncio
import json
import logging
import os
import re
import threading
from collections.abc import Callable, Iterator, Mapping, Sequence
from concurrent.futures import ThreadPoolExecutor
from functools import partial
from typing import Any, cast

import kopf
import kubernetes
import urllib3
from kubernetes.dynamic.client import DynamicClient
from kubernetes.dynamic.resource import Resource

from tailrace.errors import ConfigError, TailraceError
from tailrace_operator.names import FIELD_MANAGER, Kind, Object

_TIMEOUT = (3, 10)  # to connect, and to answer
_PAGE = 200
_REFUSALS = (400, 403, 404, 413, 422)
_MISFIT = (
    "failed to create typed patch object"  # server-side apply's 500 for a field that is unknown, or of the wrong type
)
_ONLY_METADATA = "application/json;as={};g=meta.k8s.io;v=v1"
_WATCH_SECONDS = 300


class ApiError(TailraceError):
    """`code` is the HTTP status, or 0 if there was no answer."""

    def __init__(self, code: int, message: str) -> None:
        super().__init__(message)
        self.code = code

    @property
    def is_refusal(self) -> bool:
        """Whether the same request would get the same answer until somebody changes something."""
        return self.code in _REFUSALS or (self.code == 500 and str(self).startswith(_MISFIT))


def _load_configuration() -> Any:
    """The kubeconfig that KUBECONFIG names, or else the pod's service account; never a default kubeconfig."""
    configuration, loaders = kubernetes.client.Configuration(), cast(Any, kubernetes.config)  # which are untyped
    try:
        if os.environ.get("KUBECONFIG"):
            loaders.load_kube_config(os.environ["KUBECONFIG"], client_configuration=configuration)
        else:
            loaders.load_incluster_config(configuration)
    except kubernetes.config.ConfigException as error:
        raise ConfigError(f"No way to reach Kubernetes: {error} Outside a cluster, set KUBECONFIG.") from None
    return configuration


class Api:
    def __init__(self, connections: int, on_request: Callable[[str, int], None]) -> None:
        configuration = _load_configuration()
        configuration.connection_pool_maxsize = connections
        configuration.retries = False  # the work queue retries, after looking again
        # The dynamic client takes and gives plain JSON. The typed ones take seconds to import, and parse every answer.
        # Our kinds are fixed, so it needs no discovery, which would also keep a cache on a read-only disk.
        self._client: Any = cast(Any, DynamicClient)(
            kubernetes.client.ApiClient(configuration), discoverer=lambda *_: None
        )
        self._resources = {kind: _resource(kind) for kind in Kind}
        self._threads = ThreadPoolExecutor(connections, thread_name_prefix="api")
        self._on_request = on_request

    async def get(self, kind: Kind, namespace: str, name: str) -> Object | None:
        try:
            return await self._call("GET", self._client.get, self._resources[kind], name, namespace)
        except ApiError as error:
            if error.code == 404:
                return None
            raise

    async def list_each(self, kind: Kind, namespace: str | None, labels: str, see: Callable[[Object], None]) -> int:
        """Shows `see` every object, a page at a time. Returns the list's resource version."""
        get_page = partial(self._call, "GET", self._client.get, self._resources[kind], None, namespace)
        token = None
        while True:
            page = await get_page(label_selector=labels, limit=_PAGE, _continue=token)
            for item in page["items"] or []:
                see({**item, **kind.header()})
            if not (token := page["metadata"].get("continue")):
                return int(page["metadata"]["resourceVersion"])

    def changes(self, kind: Kind, namespace: str | None) -> Iterator[tuple[str, str]]:
        """The namespace and name of each object that changes in the next few minutes. It blocks, so give it a thread.

        Only metadata is sent, which kopf cannot ask for. That makes it cheap to follow objects that are not ours.
        """
        get = partial(self._client.get, self._resources[kind], None, namespace, serialize=False)
        try:
            accept = {"Accept": _ONLY_METADATA.format("PartialObjectMetadataList")}
            present = json.loads(get(limit=1, header_params=accept, _request_timeout=_TIMEOUT).data)
            events = get(
                watch=True,
                resource_version=present["metadata"]["resourceVersion"],
                timeout_seconds=_WATCH_SECONDS,
                header_params={"Accept": _ONLY_METADATA.format("PartialObjectMetadata")},
                _request_timeout=(_TIMEOUT[0], _WATCH_SECONDS + 30),
            )
            for event in map(json.loads, events):
                if event["type"] != "ERROR":  # which ends the watch
                    yield event["object"]["metadata"]["namespace"], event["object"]["metadata"]["name"]
        except (kubernetes.client.ApiException, urllib3.exceptions.HTTPError, OSError, ValueError) as error:
            raise ApiError(0, f"Cannot watch {kind.plural}: {error}") from None

    async def create(self, body: Object) -> Object:
        return await self._write("POST", self._client.create, body)

    async def replace(self, body: Object) -> Object:
        return await self._write("PUT", self._client.replace, body)

    async def apply(self, body: Object) -> Object:
        arguments = (self._resources[Kind.of(body)], _as_yaml(body), *_name_and_namespace(body))
        options = {"field_manager": FIELD_MANAGER, "force_conflicts": True}
        return await self._call("PATCH", self._client.server_side_apply, *arguments, **options)

    async def patch(self, body: Object, changes: Object) -> Object:
        """Fails with 409 if the object has changed since `body` was read."""
        identity = {field: body["metadata"][field] for field in ("namespace", "name", "resourceVersion")}
        changes = {**changes, "kind": body["kind"], "metadata": {**changes.get("metadata", {}), **identity}}
        return await self._write("PATCH", self._client.patch, changes, content_type="application/merge-patch+json")

    async def write_status(self, body: Object, status: Object) -> Object:
        """Fails with 409 if the object has changed since `body` was read, so a stale plan is never acted on."""
        changes = [
            {"op": "replace", "path": "/metadata/resourceVersion", "value": body["metadata"]["resourceVersion"]},
            {"op": "add", "path": "/status", "value": status},
        ]
        subresource = self._resources[Kind.of(body)].subresources["status"]
        options = {"content_type": "application/json-patch+json", "field_manager": FIELD_MANAGER}
        return await self._call(
            "PATCH", self._client.patch, subresource, changes, *_name_and_namespace(body), **options
        )

    async def delete(self, body: Object, propagation: str) -> Object | None:
        """The object if it lingers, or None if it has gone."""
        options = {"propagationPolicy": propagation, "preconditions": {"uid": body["metadata"]["uid"]}}
        resource = self._resources[Kind.of(body)]
        try:
            answer = await self._call("DELETE", self._client.delete, resource, *_name_and_namespace(body), options)
        except ApiError as error:
            if error.code in (404, 409):
                return None
            raise
        metadata = answer.get("metadata", {})
        return answer if metadata.get("finalizers") or metadata.get("deletionGracePeriodSeconds") else None

    async def _write(self, method: str, request: Callable[..., Any], body: Object, **options: object) -> Object:
        resource = self._resources[Kind.of(body)]
        return await self._call(method, request, resource, body, field_manager=FIELD_MANAGER, **options)

    async def _call(self, method: str, request: Callable[..., Any], *arguments: object, **options: object) -> Object:
        """Makes one of the client's requests on a thread. `method` is what it is counted as."""

        def send() -> tuple[int, bytes]:
            try:
                response = request(*arguments, serialize=False, _request_timeout=_TIMEOUT, **options)
                return response.status, response.data
            except kubernetes.client.ApiException as error:
                return error.status or 0, str(error.body or error.reason).encode()
            except (urllib3.exceptions.HTTPError, OSError) as error:
                return 0, str(error).encode()

        code, data = await asyncio.get_running_loop().run_in_executor(self._threads, send)
        self._on_request(method, code)
        if not 200 <= code < 300:
            raise ApiError(code, _message(data) if code else f"no answer from the API server: {_message(data)}")
        answer: Object = json.loads(data)
        return answer


def watch(
    selectors: Mapping[Kind, str], namespaces: Sequence[str], see: Callable[[Object, bool], None], stop: threading.Event
) -> None:
    """Calls `see(object, is_deleted)` for every change until `stop` is set. It blocks, so give it a thread.

    Of kopf, only `on.event` is used. Its other handlers add finalizers and annotations, and its timers can die.
    """
    registry = kopf.OperatorRegistry()
    settings = kopf.OperatorSettings()
    settings.scanning.disabled = True  # so that a Role is enough
    settings.posting.enabled = False
    settings.watching.chunk_size = _PAGE
    settings.watching.server_timeout = _WATCH_SECONDS
    settings.watching.client_timeout = _WATCH_SECONDS + 30
    settings.watching.connect_timeout = settings.networking.connect_timeout = _TIMEOUT[1]
    settings.queueing.idle_timeout = 0.1
    settings.process.ultimate_exiting_timeout = None
    logging.getLogger("kopf").setLevel(logging.WARNING)
    logging.getLogger("kopf._core.reactor.running").setLevel(logging.ERROR)  # it warns that signals are left to us

    async def on_event(event: kopf.RawEvent, param: Kind, **_: Any) -> None:
        see({**event["object"], **param.header()}, event["type"] == "DELETED")

    kopf.on.login(registry=registry)(_log_in)
    for kind, labels in selectors.items():
        group, _, version = kind.api_version.rpartition("/")
        kopf.on.event(group, version, kind.plural, id=kind.plural, param=kind, registry=registry)(on_event)  # type: ignore[arg-type]
        if labels:
            settings.watching.label_selectors[group, version, kind.plural] = labels
    kopf.run(
        registry=registry,
        settings=settings,
        standalone=True,
        clusterwide=not namespaces,
        namespaces=namespaces,
        stop_flag=stop,
    )


def _log_in(**_: Any) -> kopf.ConnectionInfo:
    configuration = _load_configuration()
    header = configuration.get_api_key_with_prefix("BearerToken") or ""
    return kopf.ConnectionInfo(
        server=configuration.host,
        ca_path=configuration.ssl_ca_cert,
        insecure=not configuration.verify_ssl,
        token=header.rpartition(" ")[2] or None,
        certificate_path=configuration.cert_file,
        private_key_path=configuration.key_file,
    )


def _resource(kind: Kind) -> Any:
    group, _, version = kind.api_version.rpartition("/")
    return cast(Any, Resource)(
        prefix="apis" if group else "api",
        group=group,
        api_version=version,
        kind=kind.title,
        name=kind.plural,
        namespaced=True,
        subresources={"status": {"kind": kind.title, "name": f"{kind.plural}/status", "namespaced": True}},
    )


def _name_and_namespace(body: Object) -> tuple[str, str]:
    return body["metadata"]["name"], body["metadata"]["namespace"]


def _as_yaml(body: Object) -> bytes:
    """An apply is read as YAML. That takes JSON, except for the pair of escapes by which it writes an emoji."""
    text = json.dumps(body, ensure_ascii=False)
    return re.sub(r"[\x7f-\uffff]", lambda found: f"\\u{ord(found[0]):04x}", text).encode()


def _message(data: bytes) -> str:
    try:
        return str(json.loads(data)["message"])
    except (ValueError, KeyError, TypeError):
        return data[:500].decode(errors="replace")
