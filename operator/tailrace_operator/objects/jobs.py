"""Jobs, for what the app's pods cannot do. They have the app's image, service account and credentials."""

import copy

from tailrace.spec.app import StreamApp
from tailrace.spec.lifecycle import Reset
from tailrace_operator import names
from tailrace_operator.names import Kind, Object
from tailrace_operator.objects.pod import CONFIG_PATH, PROPERTIES_FILE, app_container
from tailrace_operator.objects.revision import Revision


def reset_job(app: StreamApp, revision: Revision, reset: Reset) -> Object:
    arguments = ["reset", app.spec.topology, "--config-file", CONFIG_PATH, "--yes"]
    arguments += [f"--id={reset.id}", f"--to={reset.to}", f"--state={reset.state}"]
    template = _template(app, revision, arguments)
    name = names.job(app.metadata.name, "reset", arguments, revision.name)
    return {
        **Kind.JOB.header(),
        "metadata": {"name": name, "annotations": {names.RESET_ANNOTATION: reset.id}},
        "spec": {"backoffLimit": 3, "template": template},
    }


def clean_up_job(app: StreamApp, revision: Revision, name: str, seconds_left: int) -> Object:
    """It mounts none of the StreamApp's children, which a foreground deletion has already taken."""
    template = _template(app, revision, ["delete-topics", "--config-file", CONFIG_PATH, "--yes"])
    template["metadata"]["annotations"][names.PROPERTIES_ANNOTATION] = revision.properties
    field = {"fieldPath": f"metadata.annotations['{names.PROPERTIES_ANNOTATION}']"}
    _replace_volume(template, "config", {"downwardAPI": {"items": [{"path": PROPERTIES_FILE, "fieldRef": field}]}})
    _replace_volume(template, "source", {"emptyDir": {}})
    if revision.requirements is not None:  # it runs none of the app's code, so it needs none of its packages
        _take_installer(template)
        app_container(template)["command"] = ["tailrace"]
    return {
        **Kind.JOB.header(),
        "metadata": {"name": name},
        "spec": {
            "backoffLimit": 3,
            "activeDeadlineSeconds": seconds_left,  # it must never run once a StreamApp of this name can exist again
            "ttlSecondsAfterFinished": 600,
            "template": template,
        },
    }


def trial_job(app: StreamApp, revision: Revision) -> Object:
    """Only installs the revision's requirements. It runs beside the app's pods, so it does not keep away from them."""
    template = _template(app, revision, [])
    template["spec"]["containers"] = [_take_installer(template)]
    if isinstance(affinity := template["spec"].get("affinity"), dict):  # the API server explains any other form
        affinity.pop("podAntiAffinity", None)
    evicted = {"action": "Ignore", "onPodConditions": [{"type": "DisruptionTarget", "status": "True"}]}
    name = names.job(app.metadata.name, "trial", revision.name)
    return {
        **Kind.JOB.header(),
        "metadata": {"name": name, "annotations": {names.TRIAL_ANNOTATION: revision.name}},
        "spec": {
            "backoffLimit": 0,  # pip has retries of its own
            "podFailurePolicy": {"rules": [evicted]},
            "activeDeadlineSeconds": app.spec.upgrade.deadline_seconds,
            "template": template,
        },
    }


def _take_installer(template: Object) -> Object:
    installer: Object = template["spec"]["initContainers"].pop()
    return installer


def _template(app: StreamApp, revision: Revision, arguments: list[str]) -> Object:
    template = copy.deepcopy(revision.template)
    template["metadata"]["labels"] |= names.labels(app.metadata.name, "job")
    container = app_container(template)
    for field in ("ports", "startupProbe", "livenessProbe", "readinessProbe"):
        container.pop(field, None)
    container["args"] = arguments
    # Any other container would keep the Job from finishing. Sidecars among initContainers stay, and do not.
    template["spec"] |= {"containers": [container], "restartPolicy": "Never", "topologySpreadConstraints": []}
    for volume in (names.STATE_VOLUME, "token", names.QUERY_TOKEN_VOLUME):
        _replace_volume(template, volume, {"emptyDir": {}})
    return template


def _replace_volume(template: Object, name: str, source: Object) -> None:
    others = [volume for volume in template["spec"]["volumes"] if volume["name"] != name]
    template["spec"]["volumes"] = [*others, {"name": name, **source}]
