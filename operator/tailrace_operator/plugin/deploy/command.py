"""The steps of a deploy. All that it says goes to standard error, so that standard output has only `--print`'s YAML."""

import re
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Annotated, Literal

import typer

from tailrace.cli.options import DEFAULT_MANIFEST
from tailrace.cli.output.escaping import printable_lines
from tailrace.cli.output.terminal import err, plural
from tailrace.cli.packages.pip import Index
from tailrace.cli.program import OptionGroup
from tailrace.errors import TailraceError
from tailrace.spec.app import StreamApp
from tailrace_operator.names import Object
from tailrace_operator.plugin.deploy.changes import file_changes, spec_changes
from tailrace_operator.plugin.deploy.checking import Package, check
from tailrace_operator.plugin.deploy.cluster import Cluster
from tailrace_operator.plugin.deploy.following import Exit, Until, follow, has_failed
from tailrace_operator.plugin.deploy.manifests import PINS_FILE, Manifests, as_yaml, files_in
from tailrace_operator.plugin.deploy.packing import pack
from tailrace_operator.plugin.deploy.resolving import MACHINES, RUNTIME_PYTHON, Platform, Resolver, find_requirements
from tailrace_operator.plugin.kubectl import Kubectl
from tailrace_operator.status import AppStatus

_LARGEST_ANNOTATION = 256 * 1024
_DEPENDENCIES = "Dependencies"


@dataclass(frozen=True)
class Dependencies(OptionGroup):
    python_version: Annotated[
        str, typer.Option(metavar="3.N", help="That of the pods' image.", rich_help_panel=_DEPENDENCIES)
    ] = RUNTIME_PYTHON
    arch: Annotated[
        Literal["amd64", "arm64"] | None,
        typer.Option(help="Default: that of the nodes, or amd64.", rich_help_panel=_DEPENDENCIES),
    ] = None
    upgrade: Annotated[
        bool,
        typer.Option(
            "--upgrade", help="Take the newest versions, not the deployed ones.", rich_help_panel=_DEPENDENCIES
        ),
    ] = False

    def __post_init__(self) -> None:
        if re.fullmatch(r"3\.[0-9]{2}(\.[0-9]+)?", self.python_version) is None:
            raise typer.BadParameter("Write it like 3.12.", param_hint="--python-version")


def deploy(
    path: Annotated[Path, typer.Argument(metavar="DIR", help="The app's folder, or its manifest in it.")] = Path(),
    dry_run: Annotated[bool, typer.Option("--dry-run", help="Stop after showing what would change.")] = False,
    print_only: Annotated[bool, typer.Option("--print", help="Print the manifests, and use no cluster.")] = False,
    checks: Annotated[bool, typer.Option("--check/--no-check", help="Import the app here, and check it.")] = True,
    until: Annotated[Until, typer.Option(help="`ready` does not wait for the soak period.")] = Until.STABLE,
    timeout: Annotated[int, typer.Option(min=0, metavar="SECONDS", help="How long to follow the rollout.")] = 1800,
    *,
    dependencies: Dependencies,
    kubectl: Kubectl,
) -> None:
    """Pack a folder, pin its dependencies, check it, apply it, and follow the rollout to its end.

    Exits with 1 if it stops before the rollout, 3 if the rollout fails, and 4 if that has not ended in time.

    Example:

        kubectl tailrace deploy
        kubectl tailrace deploy shop --print > gitops/shop.yaml
    """
    file = path / DEFAULT_MANIFEST if path.is_dir() else path
    manifests = Manifests.read(file).in_namespace(kubectl.namespace)
    name, cluster = manifests.model.metadata.name, None
    if not print_only:
        cluster = Cluster.find(replace(kubectl, namespace=manifests.namespace), name)
        manifests = manifests.in_namespace(cluster.kubectl.namespace)
        _say(f"Deploying {name} to context {cluster.kubectl.context}, namespace {manifests.namespace}", "bold")

    app = manifests.model
    is_in_image = app.spec.source is None and app.spec.image is not None
    package = None if is_in_image else _package(file.parent, app, cluster, dependencies)
    if package is not None:
        manifests = manifests.with_code(package.files, package.pins)
    is_unchanged = cluster is not None and _show_changes(cluster, manifests)
    if checks:
        check(manifests.app, package or file.parent, None if cluster is None else _lock_to_fit(cluster, app))

    if cluster is None:
        _print(manifests)
    elif dry_run:
        _say("Nothing was changed.")
    else:
        raise typer.Exit(_roll_out(cluster, manifests, until, timeout, is_unchanged=is_unchanged))


def _package(folder: Path, app: StreamApp, cluster: Cluster | None, dependencies: Dependencies) -> Package:
    source, files = app.spec.source, pack(folder, app.spec.topology)
    _say(f"Packed {plural(len(files), 'file')}, {plural(sum(map(len, files.values())), 'byte')}")
    requirements = find_requirements(folder, None if source is None else source.requirements)
    if requirements is None:
        return Package(files)
    index = None
    if source is not None and source.index is not None:
        index = Index(source.index.url) if cluster is None else cluster.login(source.index)
    platform = Platform(dependencies.python_version, dependencies.arch or _architecture(app, cluster))
    _say(f"Resolving {requirements.name} for {platform}")
    deployed = b"" if cluster is None or dependencies.upgrade else cluster.files.get(PINS_FILE, b"")
    resolver = Resolver(requirements, index)
    pins = resolver.pin(platform, deployed.decode(errors="replace"))
    return Package(files, pins, resolver if pins else None)


def _architecture(app: StreamApp, cluster: Cluster | None) -> str:
    """Where nodes differ, either will do: a version's hashes cover its wheels for every platform."""
    selected = app.spec.node_selector.get("kubernetes.io/arch")
    possible = {selected} if selected is not None else set() if cluster is None else cluster.architectures(app)
    return min(possible & MACHINES.keys(), default="amd64")


def _show_changes(cluster: Cluster, manifests: Manifests) -> bool:
    """Returns whether the StreamApp's spec stays as it is."""
    before, after, source = cluster.before, cluster.preview(manifests)["spec"], manifests.model.spec.source
    files = {} if manifests.code is None or source is None else files_in(manifests.code, source)
    lines = [*file_changes(cluster.files, files), *([] if before is None else spec_changes(before["spec"], after))]
    lines += [
        f"  {other.get('kind')} {other.get('metadata', {}).get('name')} is applied too" for other in manifests.others
    ]
    is_unchanged = before is not None and before["spec"] == after
    _say("The app is new:" if before is None else "The app is unchanged." if is_unchanged else "Changes:")
    for line in lines:
        _say(f"  {line}", {"+": "green", "-": "red", "~": "yellow"}.get(line[0]))
    return is_unchanged


def _lock_to_fit(cluster: Cluster, app: StreamApp) -> Object | None:
    """The running app's, unless there will be no state to fit."""
    if cluster.before is None:
        return None
    reset, done = app.spec.reset, AppStatus.of(cluster.before).reset
    if reset is not None and reset.state == "clear" and (done is None or done.id != reset.id):
        _say(f"Upgrade check: reset {reset.id} will clear all of the app's state.", "yellow")
        return None
    try:
        lock = cluster.running_lock()
    except TailraceError as error:
        _say(f"Upgrade check: left to the first new pod, since no running one gave its lock. {error}", "yellow")
        return None
    _say("Upgrade check, against the running app:")
    return lock


def _roll_out(cluster: Cluster, manifests: Manifests, until: Until, timeout: int, *, is_unchanged: bool) -> Exit:
    earlier_code = cluster.packed_config_maps()
    applied = cluster.apply(manifests)
    if is_unchanged and has_failed(applied):
        _say("This revision has failed before. Trying it again:")
        cluster.app.restart()
    else:
        _say("Applied. Following the rollout, which goes on if you interrupt this:")
    ended = follow(cluster.app, applied, until, timeout)
    _say(ended.message, "green" if ended.exit is Exit.DONE else "red")
    try:
        cluster.delete_unused(earlier_code)
    except TailraceError as error:  # the exit status is the rollout's
        _say(f"warning: the ConfigMaps of earlier deploys stay: {error}", "yellow")
    return ended.exit


def _print(manifests: Manifests) -> None:
    text = as_yaml(*manifests.objects)
    print(text, end="")
    if len(text.encode()) > _LARGEST_ANNOTATION * 0.9:
        _say("warning: this is too large for a plain `kubectl apply`. Apply it with --server-side.", "yellow")


def _say(message: str, style: str | None = None) -> None:
    err.print(printable_lines(message), style=style)
