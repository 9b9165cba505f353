"""The loop: watches feed a cache and a queue, and each pass is observe, plan, apply."""

import asyncio
import logging
import threading
import time
from collections.abc import Sequence
from dataclasses import dataclass, replace
from datetime import UTC, datetime
from functools import partial

from tailrace_operator import names
from tailrace_operator.control.api import Api, ApiError, watch
from tailrace_operator.control.applying import Applier
from tailrace_operator.control.cache import AppKey, Cache
from tailrace_operator.control.metrics import Metrics
from tailrace_operator.control.polling import Poller, open_session
from tailrace_operator.control.queue import Urgency, WorkQueue
from tailrace_operator.names import Kind, Object
from tailrace_operator.plan.actions import MOVING
from tailrace_operator.plan.observation import Observation
from tailrace_operator.plan.planner import plan
from tailrace_operator.plan.rivals import prior_claim
from tailrace_operator.plan.views import StoredApp

WORKERS = 8
WATCHED = {Kind.STREAM_APP: ""} | dict.fromkeys(
    (Kind.STATEFUL_SET, Kind.POD, Kind.CLAIM, Kind.CONFIG_MAP, Kind.SERVICE, Kind.BUDGET, Kind.JOB), names.MANAGED
)

_SOURCE_SECONDS = 10.0  # a source ConfigMap is read this often, in case its watch has missed an edit
_RELIST_SECONDS = 300.0
_STUCK_SECONDS = 300.0

log = logging.getLogger(__name__)


@dataclass
class _Tracked:
    """What is kept between one app's passes. None of it is needed to resume."""

    uid: str
    applier: Applier
    poller: Poller
    interval: float = MOVING
    source_name: str | None = None
    source: Object | None = None
    source_version: str | None = None
    source_generation: int | None = None
    """The app's, when the source was read. None if it has been edited since."""
    source_read_at: float = 0.0


class Controller:
    def __init__(self, api: Api, metrics: Metrics, namespaces: Sequence[str], runtime_image: str) -> None:
        self.queue: WorkQueue[AppKey] = WorkQueue()
        self.cache = Cache(self._wake)
        self._api = api
        self._metrics = metrics
        self._namespaces = namespaces
        self._scopes: Sequence[str | None] = namespaces or (None,)
        self._runtime_image = runtime_image
        self._tracked: dict[AppKey, _Tracked] = {}

    @property
    def is_stuck(self) -> bool:
        return self.queue.longest_task > _STUCK_SECONDS

    async def run(self) -> None:
        """Until cancelled, or until a watch is lost for good."""
        self._since = datetime.now(UTC)
        async with open_session() as self._session, asyncio.TaskGroup() as tasks:
            tasks.create_task(self._watch())
            await self._list()  # until then, an object that the cache lacks might still exist
            self._watch_sources()
            log.info("Reconciling %d StreamApps", len(self.cache.apps))
            for _ in range(WORKERS):
                tasks.create_task(self._work())
            while True:
                await asyncio.sleep(_RELIST_SECONDS)
                try:
                    await self._list()
                except ApiError as error:
                    log.warning("%s", error)

    def _wake(self, key: AppKey) -> None:
        app = self.cache.apps.get(key)
        is_edited = app is not None and StoredApp(app).is_edited
        self.queue.add(key, Urgency.EDIT if is_edited else Urgency.CHANGE)

    async def _watch(self) -> None:
        loop, stop = asyncio.get_running_loop(), threading.Event()

        def see(body: Object, is_deleted: bool) -> None:
            loop.call_soon_threadsafe(self.cache.see, body, is_deleted)

        try:
            await asyncio.to_thread(watch, WATCHED, self._namespaces, see, stop)
        finally:
            stop.set()
        raise ApiError(0, "the watches have ended")

    def _watch_sources(self) -> None:
        """An edit to a source changes no generation, so the status is true of the new code only once we have seen it.

        A source has no label of ours, so these watches hear of every ConfigMap. They end with the process.
        """
        loop = asyncio.get_running_loop()

        def follow(namespace: str | None) -> None:
            while not loop.is_closed():
                try:
                    for changed in self._api.changes(Kind.CONFIG_MAP, namespace):
                        loop.call_soon_threadsafe(self._reread_source, *changed)
                except ApiError as error:
                    log.warning("%s", error)
                    time.sleep(_SOURCE_SECONDS)
                except RuntimeError:  # the loop has closed
                    return

        for namespace in self._scopes:
            threading.Thread(target=follow, args=(namespace,), name="sources", daemon=True).start()

    def _reread_source(self, namespace: str, name: str) -> None:
        for key, tracked in self._tracked.items():
            if (key[0], tracked.source_name) == (namespace, name):
                tracked.source_generation = None
                self.queue.add(key, Urgency.EDIT)

    async def _list(self) -> None:
        for namespace in self._scopes:
            for kind, labels in WATCHED.items():
                listed: set[str] = set()
                try:
                    version = await self._api.list_each(kind, namespace, labels, partial(self._see_listed, listed))
                except ApiError as error:
                    advice = ". Are the chart's CRD and roles installed?" if error.is_refusal else ""
                    raise ApiError(error.code, f"Cannot list {kind.plural}: {error}{advice}") from None
                self.cache.prune(kind, namespace, listed, version)

    def _see_listed(self, listed: set[str], body: Object) -> None:
        listed.add(body["metadata"]["uid"])
        self.cache.see(body)

    async def _work(self) -> None:
        while True:
            key = await self.queue.take()
            started = time.monotonic()
            try:
                again_in = await self._reconcile(key)
            except Exception as error:  # one app's trouble holds up no other
                is_routine = isinstance(error, ApiError) and error.code == 409  # it changed under us: look again
                if not is_routine:
                    log.error("%s/%s: %s", *key, error, exc_info=not isinstance(error, ApiError))
                    self._metrics.reconciled(key, "error", time.monotonic() - started)
                self.queue.failed(key)
            else:
                if key in self._tracked:
                    self._metrics.reconciled(key, "success", time.monotonic() - started)
                self.queue.done(key, again_in)
            await asyncio.sleep(0)  # a pass that writes nothing never yields

    async def _reconcile(self, key: AppKey) -> float | None:
        """Returns the seconds until the next pass is due."""
        tracked = self._track(key)
        if tracked is None:
            return None
        seen = await self._observe(key, tracked)
        if seen is None:
            return MOVING
        decided = plan(seen)
        tracked.interval = decided.period
        if await tracked.applier.apply(seen.resource, decided):
            self.queue.add(key)
        return tracked.interval

    def _track(self, key: AppKey) -> _Tracked | None:
        uid = StoredApp(self.cache.apps[key]).uid if key in self.cache.apps else None
        if key in self._tracked and self._tracked[key].uid != uid:
            self._tracked.pop(key).poller.close()
            self._metrics.forget(key)
        if uid is not None and key not in self._tracked:
            poller = Poller(self._session, partial(self.queue.add, key, Urgency.ROUTINE))
            self._tracked[key] = _Tracked(uid, Applier(self._api, self.cache), poller)
        return self._tracked.get(key)

    async def _observe(self, key: AppKey, tracked: _Tracked) -> Observation | None:
        """None until the pods have been asked once, lest a new leader take silence for news."""
        resource = self.cache.apps[key]
        source = await self._source(StoredApp(resource), tracked)
        seen = Observation(
            resource=resource,
            now=datetime.now(UTC).replace(microsecond=0),
            watching_since=self._since,
            runtime_image=self._runtime_image,
            labelled=self.cache.labelled(key),
            reports=tracked.poller.reports,
            samples=list(tracked.poller.samples),
            source=source,
            source_version=None if source is None else tracked.source_version,
            refusals=tracked.applier.refusals,
        )
        tracked.poller.poll(seen.pods, interval=0.9 * tracked.interval, window=seen.stored.load_window_seconds)
        if not tracked.poller.has_polled:
            return None
        if seen.stateful_set is None:
            return replace(seen, rival=prior_claim(resource, self.cache.apps.values()))
        return seen

    async def _source(self, app: StoredApp, tracked: _Tracked) -> Object | None:
        if (name := app.source_config_map) is None or app.leaving:
            return None
        patience = MOVING if tracked.source is None else _SOURCE_SECONDS
        if tracked.source_generation != app.generation or time.monotonic() - tracked.source_read_at > patience:
            # Set first, so that an edit during the read is not taken for one that has been read.
            tracked.source_name, tracked.source_generation = name, app.generation
            try:
                found = await self._api.get(Kind.CONFIG_MAP, app.namespace, name)
            except ApiError:
                tracked.source_generation = None
                raise
            tracked.source = (
                None if found is None else {key: found[key] for key in ("data", "binaryData") if key in found}
            )
            tracked.source_version = None if found is None else found["metadata"]["resourceVersion"]
            tracked.source_read_at = time.monotonic()
        return tracked.source
