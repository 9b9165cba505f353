"""Carries out one app's plans, and remembers what the API server refused, so that it is reported and not hammered."""

import logging
import secrets
import time
from dataclasses import dataclass
from datetime import UTC, datetime

from tailrace_operator import names
from tailrace_operator.control.api import Api, ApiError
from tailrace_operator.control.cache import Cache
from tailrace_operator.names import FIELD_MANAGER, Kind, Object
from tailrace_operator.plan.actions import (
    Action,
    Apply,
    Create,
    Delete,
    EnsureToken,
    Grow,
    Note,
    Patch,
    Plan,
    SetFinalizer,
)

_FIRST_RETRY = 2.0
_LAST_RETRY = 300.0
_MAX_EVENT = 1024

log = logging.getLogger(__name__)


class _NameTakenError(Exception):
    pass


@dataclass(frozen=True)
class _Refusal:
    note: Note
    pause: float
    retry_at: float


class Applier:
    def __init__(self, api: Api, cache: Cache) -> None:
        self._api = api
        self._cache = cache
        self._refused: dict[str, _Refusal] = {}
        self._fruitless: dict[str, str] = {}

    @property
    def refusals(self) -> dict[str, Note]:
        return {key: refusal.note for key, refusal in self._refused.items()}

    async def apply(self, resource: Object, plan: Plan) -> bool:
        """Returns whether the refusals have changed. Raises ApiError for what a later try may get past."""
        if plan.status is not None:
            resource = await self._api.write_status(resource, plan.status.as_json())
            self._cache.see(resource)
        before = self.refusals
        actions = {action.key: action for action in plan.actions}
        self._refused = {key: refusal for key, refusal in self._refused.items() if key in actions}
        self._fruitless = {key: version for key, version in self._fruitless.items() if key in actions}
        notes = list(plan.notes)
        try:
            for key, action in actions.items():
                if key not in self._refused or time.monotonic() >= self._refused[key].retry_at:
                    notes += await self._attempt(key, action, resource)
                if key in self._refused and not isinstance(action, Grow):
                    break
        finally:
            for note in notes:
                await self._post_event(resource, note)
        return self.refusals != before

    async def _attempt(self, key: str, action: Action, resource: Object) -> list[Note]:
        try:
            is_done = await self._perform(key, action, resource)
        except _NameTakenError as error:
            self._refuse(key, Note("NameTaken", str(error), warning=True))
            return []
        except ApiError as error:
            if not error.is_refusal:
                raise
            if isinstance(action, Grow):
                self._refuse(key, Note("VolumeNotExpandable", f"{action.name} cannot grow: {error}", warning=True))
            else:
                self._refuse(key, Note("Refused", f"{action.kind} {action.name}: {error}", warning=True))
            return []
        self._refused.pop(key, None)
        return [action.note] if is_done and action.note is not None else []

    def _refuse(self, key: str, note: Note) -> None:
        pause = min(2 * self._refused[key].pause, _LAST_RETRY) if key in self._refused else _FIRST_RETRY
        self._refused[key] = _Refusal(note, pause, time.monotonic() + pause)

    async def _perform(self, key: str, action: Action, resource: Object) -> bool:
        """Returns whether anything was done."""
        body = action.body
        match action:
            case Apply():
                return await self._apply(key, body, resource)
            case Create():
                if (created := await self._create(body)) is not None:
                    self._cache.see(created)
                return created is not None
            case EnsureToken():
                if key not in self._fruitless:
                    await self._create({**body, "stringData": {"token": secrets.token_urlsafe(32)}})
                    self._fruitless[key] = ""
            case Grow():
                changes = {"spec": {"resources": {"requests": {"storage": action.size}}}}
                self._cache.see(await self._api.patch(body, changes))
            case Patch():
                if key not in self._fruitless:
                    await self._patch(action, resource)
                    self._fruitless[key] = ""
            case Delete():
                await self._delete(action)
            case SetFinalizer():
                others = [name for name in resource["metadata"].get("finalizers", []) if name != names.FINALIZER]
                finalizers = [*others, names.FINALIZER] if action.present else others
                self._cache.see(await self._api.patch(resource, {"metadata": {"finalizers": finalizers}}))
                if not finalizers and "deletionTimestamp" in resource["metadata"]:
                    self._cache.forget(resource)
        return True

    async def _apply(self, key: str, body: Object, resource: Object) -> bool:
        metadata, app = body["metadata"], resource["metadata"]
        cached = self._cache.labelled((app["namespace"], app["name"]))
        live = next(
            (e for e in cached if e["kind"] == body["kind"] and e["metadata"]["name"] == metadata["name"]), None
        )
        # Something rewrites our fields, as a mutating webhook can. Applying again would end the same way.
        if live is not None and self._fruitless.get(key) == live["metadata"]["resourceVersion"]:
            return False
        if live is None or not _is_child(live, app):
            live = await self._api.get(Kind.of(body), metadata["namespace"], metadata["name"])
        if live is not None:
            _check_claim(live, app)
            body = {**body, "metadata": {**metadata, "uid": live["metadata"]["uid"]}}
            if live.get("immutable"):  # an orphan that we adopt, perhaps as another release built it
                body |= {field: live[field] for field in ("data", "binaryData") if field in live}
        applied = await self._api.apply(body)
        self._cache.see(applied)
        self._fruitless[key] = applied["metadata"]["resourceVersion"]
        return True

    async def _create(self, body: Object) -> Object | None:
        try:
            return await self._api.create(body)
        except ApiError as error:
            if error.code == 409:
                return None
            raise

    async def _patch(self, action: Patch, resource: Object) -> None:
        live = resource if action.kind == Kind.STREAM_APP.title else action.body  # writing the status changed it
        try:
            self._cache.see(await self._api.patch(live, action.changes))
        except ApiError as error:
            if not error.is_refusal:
                raise
            log.warning("%s %s was not patched: %s", action.kind, action.name, error)

    async def _delete(self, action: Delete) -> None:
        is_job = action.kind == Kind.JOB.title  # it has to stay in sight until its pods have stopped
        propagation = "Orphan" if action.keep_children else "Foreground" if is_job else "Background"
        lingering = await self._api.delete(action.body, propagation)
        if lingering is None:
            self._cache.forget(action.body)
        else:
            self._cache.see(lingering)

    async def _post_event(self, resource: Object, note: Note) -> None:
        """Nothing depends on an Event: a namespace that is being deleted takes none."""
        app = resource["metadata"]
        level = logging.WARNING if note.warning else logging.INFO
        log.log(level, "%s/%s: %s: %s", app["namespace"], app["name"], note.reason, note.message)
        now = datetime.now(UTC).isoformat(timespec="seconds")
        event = {
            **Kind.EVENT.header(),
            "metadata": {"namespace": app["namespace"], "name": f"{app['name']}.{time.time_ns():x}"},
            "involvedObject": {**Kind.STREAM_APP.header(), **{key: app[key] for key in ("namespace", "name", "uid")}},
            "type": "Warning" if note.warning else "Normal",
            "reason": note.reason,
            "message": note.message[:_MAX_EVENT],
            "source": {"component": FIELD_MANAGER},
            "firstTimestamp": now,
            "lastTimestamp": now,
            "count": 1,
        }
        try:
            await self._api.create(event)
        except ApiError as error:
            log.debug("The Event was not posted: %s", error)


def _is_child(live: Object, app: Object) -> bool:
    return bool((names.controller_of(live) or {}).get("uid") == app["uid"])


def _check_claim(live: Object, app: Object) -> None:
    """An object is ours to change if this StreamApp owns it, or if nothing does and it has this app's labels."""
    is_labelled = names.labels(app["name"]).items() <= live["metadata"].get("labels", {}).items()
    if not _is_child(live, app) and not (names.controller_of(live) is None and is_labelled):
        raise _NameTakenError(
            f"{live['kind']} {live['metadata']['name']} is not this StreamApp's: remove it, or rename the app"
        )
