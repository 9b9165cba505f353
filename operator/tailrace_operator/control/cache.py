"""The latest version seen of every StreamApp, and of every object that carries an app's labels.

Watches, lists and the answers to our own writes all feed it, in any order. The newest version wins and a deleted
object never comes back, so a pass always sees what the pass before it did.
"""

from collections import OrderedDict
from collections.abc import Callable, Iterable

from tailrace_operator import names
from tailrace_operator.names import Kind, Object

AppKey = tuple[str, str]
"""A StreamApp's namespace and name."""

_TOMBSTONES = 20_000


class Cache:
    def __init__(self, on_change: Callable[[AppKey], None]) -> None:
        self.apps: dict[AppKey, Object] = {}
        self._labelled: dict[AppKey, dict[tuple[str, str], Object]] = {}
        self._deleted: OrderedDict[str, int] = OrderedDict()
        self._on_change = on_change

    def labelled(self, key: AppKey) -> list[Object]:
        return list(self._labelled.get(key, {}).values())

    def see(self, body: Object, is_deleted: bool = False) -> None:
        metadata = body["metadata"]
        is_app = body["kind"] == Kind.STREAM_APP.title
        app = metadata["name"] if is_app else metadata.get("labels", {}).get(names.APP_LABEL)
        # To a watch, an object that loses its labels is deleted too. That one can return, in a later version.
        if app is None or _version(body) <= self._deleted.get(metadata["uid"], -1):
            return
        key, slot = (metadata["namespace"], app), (body["kind"], metadata["name"])
        known = self.apps.get(key) if is_app else self._labelled.get(key, {}).get(slot)
        if is_deleted:
            self._deleted[metadata["uid"]] = _version(body)
            if len(self._deleted) > _TOMBSTONES:
                self._deleted.popitem(last=False)
            if known is None or known["metadata"]["uid"] != metadata["uid"] or _version(known) > _version(body):
                return
            if is_app:
                del self.apps[key]
            else:
                del self._labelled[key][slot]
                if not self._labelled[key]:
                    del self._labelled[key]
        elif known is not None and _version(known) >= _version(body):
            return
        elif is_app:
            self.apps[key] = body
        else:
            self._labelled.setdefault(key, {})[slot] = _slim(body)
        self._on_change(key)

    def forget(self, body: Object) -> None:
        """We know that it is gone for good, whatever version a watch may still bring."""
        self.see({**body, "metadata": {**body["metadata"], "resourceVersion": 2**63}}, is_deleted=True)

    def prune(self, kind: Kind, namespace: str | None, listed: set[str], version: int) -> None:
        """Drops what a list shows to be gone. A watch that has to start over does not report what it missed."""
        for body in list(self._everything()):
            metadata = body["metadata"]
            is_covered = body["kind"] == kind.title and namespace in (None, metadata["namespace"])
            if is_covered and metadata["uid"] not in listed and _version(body) <= version:
                self.see({**body, "metadata": {**metadata, "resourceVersion": version}}, is_deleted=True)

    def _everything(self) -> Iterable[Object]:
        yield from self.apps.values()
        for bodies in self._labelled.values():
            yield from bodies.values()


def _version(body: Object) -> int:
    return int(body["metadata"]["resourceVersion"])


def _slim(body: Object) -> Object:
    """Without the bulk that no plan reads."""
    metadata = {name: value for name, value in body["metadata"].items() if name != "managedFields"}
    slim = {**body, "metadata": metadata}
    if body["kind"] == Kind.JOB.title:
        del slim["spec"]
    elif body["kind"] == Kind.POD.title:
        slim["spec"] = {
            kind: [{"name": each["name"], "resources": each.get("resources", {})} for each in body["spec"][kind]]
            for kind in body["spec"].keys() & {"initContainers", "containers"}
        }
    elif body["kind"] == Kind.CONFIG_MAP.title and names.is_source(
        metadata["labels"][names.APP_LABEL], metadata["name"]
    ):
        slim.pop("data", None)
        slim.pop("binaryData", None)
    return slim
