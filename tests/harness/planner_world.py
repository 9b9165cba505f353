"""A model of Kubernetes and of an app's pods, with a clock, for the planner's tests. It judges nothing itself.

How a pod behaves follows from its image: see `World._run`.
"""

import copy
import itertools
from datetime import UTC, datetime, timedelta

from tailrace.spec import status as doc
from tailrace_operator import names
from tailrace_operator.plan.actions import Apply, Create, Delete, EnsureToken, Grow, Note, Patch, SetFinalizer
from tailrace_operator.plan.load import Sample
from tailrace_operator.plan.observation import Observation
from tailrace_operator.plan.planner import plan
from tests.harness.operator import stream_app

TASKS = 6
START_SECONDS = DRAIN_SECONDS = 3


class World:
    def __init__(self, name="app", **spec):
        self.now = self.watching_since = datetime(2026, 1, 1, tzinfo=UTC)
        self.name = name
        self.runtime_image = "runtime:1"
        self.objects = {}
        self.source = None
        self.rival = None
        self.refuse = lambda action: None  # the API server's reason, if it has one
        self.touch_up = lambda pod, report: None  # changes a pod's report
        self.restore_seconds = 0
        self.lag, self.rate, self.busy, self.commits = 0, 100.0, 0.5, 1
        self.silent = set()
        self.down = set()
        self.touch_up_status = lambda pod, status: None  # changes what Kubernetes says of a pod
        self.done, self.events, self.deleted_pods, self.samples = [], [], [], []
        self.status_writes = 0
        self._refusals, self._reports = {}, {}
        self._uids = itertools.count()
        self.create(**spec)

    def create(self, **spec):
        self.resource = stream_app(self.name, "team", **{"image": "good:1", "upgrade": {"soakSeconds": 10}, **spec})
        self.resource["spec"] = {field: value for field, value in self.spec.items() if value is not None}
        self._stamp(self.resource)

    @property
    def spec(self):
        return self.resource["spec"]

    @property
    def status(self):
        return self.resource.get("status", {})

    @property
    def phase(self):
        return self.status["rollout"]["phase"]

    def edit(self, **fields):
        self.resource["spec"] = {name: value for name, value in (self.spec | fields).items() if value is not None}
        self.resource["metadata"]["generation"] += 1

    def delete(self):
        self.resource["metadata"]["deletionTimestamp"] = self.now.isoformat()

    def condition(self, name):
        found = next(each for each in self.status["conditions"] if each["type"] == name)
        return found["status"] == "True", found["reason"]

    def message(self, name):
        return next(each["message"] for each in self.status["conditions"] if each["type"] == name)

    def all(self, kind):
        return [body for (each, _), body in sorted(self.objects.items()) if each == kind]

    def names(self, kind):
        return [body["metadata"]["name"] for body in self.all(kind)]

    @property
    def stateful_set(self):
        return self.objects.get(("StatefulSet", self.name))

    @property
    def images(self):
        return [pod["spec"]["containers"][0]["image"] for pod in self.all("Pod")]

    def observe(self):
        return Observation(
            resource=self.resource,
            now=self.now,
            watching_since=self.watching_since,
            runtime_image=self.runtime_image,
            labelled=list(self.objects.values()),
            reports=self._reports,
            samples=self.samples,
            source=self.source,
            rival=self.rival,
            refusals=self._refusals,
        )

    def reconcile(self, crash_after=None):
        """One pass. With `crash_after`, the operator dies once it has made that many writes."""
        seen = self.observe()
        decided = plan(seen)
        if decided.status is not None and crash_after != 0:
            self.resource["status"] = decided.status.as_json()
            self.status_writes += 1
            self.events += decided.notes
        self._refusals = {}
        for action in decided.actions[: None if crash_after is None else max(crash_after - 1, 0)]:
            if (reason := self.refuse(action)) is None:
                self._perform(action, seen)
                continue
            self._refusals[action.key] = Note("VolumeNotExpandable" if isinstance(action, Grow) else "Refused", reason)
            if not isinstance(action, Grow):
                break
        return decided

    def run(self, seconds, step=1):
        for _ in range(0, seconds, step):
            self.reconcile()
            self.tick(step)
        return self

    def until(self, condition, limit=900):
        for _ in range(limit):
            self.run(1)
            if condition():
                return self
        raise AssertionError(f"It never happened. The status is {self.status}")

    def settle(self):
        self.run(1)
        return self.until(lambda: self.phase == "Stable" and self.condition("Ready")[0]).run(1)

    def tick(self, seconds=1):
        """Time passes, and Kubernetes' own controllers act."""
        self.now += timedelta(seconds=seconds)
        for pod in self.all("Pod"):
            owner = names.controller_of(pod)
            if owner is not None and owner["uid"] not in {body["metadata"]["uid"] for body in self.objects.values()}:
                self._evict(pod)
            if "deletionTimestamp" in pod["metadata"] and self._age(pod, "deletionTimestamp") >= DRAIN_SECONDS:
                del self.objects["Pod", pod["metadata"]["name"]]
        if self.stateful_set is not None:
            self._control(self.stateful_set)
        pods = [pod for pod in self.all("Pod") if names.pod_ordinal(self.name, pod["metadata"]["name"]) is not None]
        self._reports = {pod["metadata"]["uid"]: report for pod in pods if (report := self._run(pod, pods)) is not None}
        sample = Sample.take(self.observe().pods, self.now)
        self.samples = [] if sample is None else [*self.samples, sample]

    def end_job(self, outcome, said=None):
        (job,) = (job for job in self.all("Job") if "status" not in job)
        job["status"] = {"conditions": [{"type": outcome, "status": "True"}]}
        if said is not None:
            ended = {"state": {"terminated": {"exitCode": 1, "message": said}}}
            pod = {"kind": "Pod", "metadata": {"name": "job-pod", "ownerReferences": [_owner(job)]}}
            self._store({**pod, "status": {"phase": "Failed", "containerStatuses": [ended]}})

    def hold_job(self, reason, message):
        (job,) = self.all("Job")
        waiting = {"state": {"waiting": {"reason": reason, "message": message}}}
        pod = {"kind": "Pod", "metadata": {"name": "job-pod", "ownerReferences": [_owner(job)]}}
        self._store({**pod, "status": {"phase": "Pending", "containerStatuses": [waiting]}})

    def _perform(self, action, seen):
        self.done.append(action)
        self.events += filter(None, [action.note])
        key = (action.body["kind"], action.name)
        match action:
            case Apply() if key in self.objects:
                live = self.objects[key]
                if key[0] == "StatefulSet":
                    assert live["spec"]["volumeClaimTemplates"] == action.body["spec"]["volumeClaimTemplates"]
                live |= {**copy.deepcopy(action.body), "metadata": live["metadata"] | action.body["metadata"]}
                live["metadata"]["generation"] += 1
            case Apply() | Create() | EnsureToken() if key not in self.objects:
                self._store(copy.deepcopy(action.body))
            case Patch() if key[0] == "StreamApp":
                self.edit(**action.changes["spec"])
            case Patch():
                self.objects[key]["metadata"]["annotations"] |= action.changes["metadata"]["annotations"]
            case Grow():
                self.objects[key]["spec"]["resources"]["requests"]["storage"] = action.size
            case Delete() if key[0] == "Pod":
                self.deleted_pods.append((action.name, copy.deepcopy({pod.name: pod for pod in seen.pods})))
                self._evict(self.objects[key])
            case Delete():
                del self.objects[key]
                for pod in self.all("Pod") if action.keep_children else ():
                    pod["metadata"]["ownerReferences"] = []
            case SetFinalizer():
                self.resource["metadata"]["finalizers"] = [names.FINALIZER] if action.present else []

    def _control(self, stateful_set):
        spec = stateful_set["spec"]
        stateful_set["status"] = {"observedGeneration": stateful_set["metadata"]["generation"]}
        for pod in self.all("Pod"):
            if (ordinal := names.pod_ordinal(self.name, pod["metadata"]["name"])) is not None:
                pod["metadata"]["ownerReferences"] = pod["metadata"]["ownerReferences"] or [_owner(stateful_set)]
                if ordinal >= spec["replicas"]:
                    self._evict(pod)
        for name in (f"{self.name}-{ordinal}" for ordinal in range(spec["replicas"])):
            if ("Pod", name) not in self.objects:
                pod = {"kind": "Pod", "restoreSeconds": self.restore_seconds, **copy.deepcopy(spec["template"])}
                pod["metadata"] |= {"name": name, "ownerReferences": [_owner(stateful_set)]}
                self._store(pod)
            if ("PersistentVolumeClaim", f"state-{name}") not in self.objects:
                claim = copy.deepcopy(spec["volumeClaimTemplates"][0]["spec"])
                metadata = {"name": f"state-{name}", "labels": spec["selector"]["matchLabels"]}
                bound = {"phase": "Bound", "capacity": dict(claim["resources"]["requests"])}
                self._store({"kind": "PersistentVolumeClaim", "metadata": metadata, "spec": claim, "status": bound})

    def _run(self, pod, pods):
        """Sets the pod's status, and returns its report."""
        name, age = pod["metadata"]["name"], self._age(pod, "creationTimestamp")
        behaviour = pod["spec"]["containers"][0]["image"].partition(":")[0]
        container, report = {"state": {"running": {}}, "restartCount": 0}, None
        if behaviour == "missing":
            container["state"] = {"waiting": {"reason": "ImagePullBackOff", "message": "no such image"}}
        elif behaviour == "crashing" and age >= START_SECONDS:
            last = {"terminated": {"exitCode": 1, "message": "Traceback\nImportError: no module"}}
            container = {"state": {"waiting": {"reason": "CrashLoopBackOff"}}, "lastState": last}
            container["restartCount"] = int(age // 10)
        elif age >= START_SECONDS and name not in self.down:
            report = self._report(pod, pods, behaviour, age - START_SECONDS)
        ready = str(report is not None and report.ready)
        before = next((each for each in pod.get("status", {}).get("conditions", []) if each["type"] == "Ready"), {})
        since = before.get("lastTransitionTime") if before.get("status") == ready else self.now.isoformat()
        pod["status"] = {
            "phase": "Pending" if behaviour == "missing" else "Running",
            "podIP": "192.0.2.1",
            "conditions": [{"type": "Ready", "status": ready, "lastTransitionTime": since}],
            "containerStatuses": [{"name": names.CONTAINER, **container}],
        }
        self.touch_up_status(pod, pod["status"])
        return None if name in self.silent or pod["status"]["phase"] != "Running" else report

    def _report(self, pod, pods, behaviour, uptime):
        is_restoring = uptime < pod["restoreSeconds"]
        restoration = doc.Restoration(done=int(uptime), left=int(pod["restoreSeconds"] - uptime), rate=1.0)
        tasks = [
            doc.Task(
                id=f"0_{number}",
                state="restoring" if is_restoring else "running",
                restoration=restoration if is_restoring else None,
                inputs=[doc.Input(topic="lines", partition=number, lag=self.lag // TASKS)],
            )
            for number in range(pods.index(pod), TASKS, len(pods))
        ]
        worker = doc.WorkerStatus(id="w", tasks=tasks, plan=1, task_count=TASKS, settled=True)
        worker.counters.commits, worker.last_commit_at = self.commits, int(self.now.timestamp() * 1000)
        report = doc.PodStatus(ready=not is_restoring, workers=[worker], input_rate=self.rate / len(pods))
        report.busy_fraction = self.busy
        if behaviour == "renamed" and names.STATE_LOSS_ANNOTATION not in pod["metadata"]["annotations"]:
            refuse(report)
        if behaviour == "poisoned":
            park(report)
        self.touch_up(pod, report)
        return report

    def _evict(self, pod):
        pod["metadata"].setdefault("deletionTimestamp", self.now.isoformat())

    def _age(self, body, since):
        return (self.now - datetime.fromisoformat(body["metadata"][since])).total_seconds()

    def _stamp(self, body):
        body["metadata"] |= {"uid": str(next(self._uids)), "generation": 1, "creationTimestamp": self.now.isoformat()}

    def _store(self, body):
        self._stamp(body)
        self.objects[body["kind"], body["metadata"]["name"]] = body


def refuse(report):
    report.ready = False
    report.problems = [doc.Problem(reason="IncompatibleTopology", message="The store counts is removed.")]


def park(report):
    failure = doc.Failure(type="ValueError", file="app.py", line=12, topic="lines", partition=3, offset=1042)
    report.problems = [doc.Problem(reason="RecordFailed", message="A record failed.", failure=failure)]


def ail(report, reason, *, ready=False, severity="error"):
    problem = doc.Problem(reason=reason, message=f"It has {reason}.", severity=severity)
    report.ready = report.ready and ready
    report.problems, report.workers[0].problems = [problem, *report.problems], [problem, *report.workers[0].problems]


def leave_pending(status):
    unschedulable = {"type": "PodScheduled", "status": "False", "reason": "Unschedulable", "message": "no node fits"}
    status |= {"phase": "Pending", "conditions": [unschedulable], "containerStatuses": []}


def _owner(body):
    return {"uid": body["metadata"]["uid"], "controller": True}
