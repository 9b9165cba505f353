import json
from collections.abc import Iterator
from pathlib import Path
from typing import Annotated

import msgspec
import typer

from tailrace.cli.apps import App
from tailrace.cli.options import DEFAULT_MANIFEST, AppArgument, AsJson, Properties
from tailrace.cli.output.terminal import err, out, plural, print_json, printable
from tailrace.cli.source_files import modules_left_behind
from tailrace.config import Config
from tailrace.engine.blueprints import written_topics
from tailrace.errors import ConfigError, TailraceError
from tailrace.spec.plain_secrets import plain_secrets
from tailrace.spec.pod_fields import wrong_pod_fields
from tailrace.spec.properties import app_properties
from tailrace.topology import Blueprint
from tailrace.topology.differences import differences, unchecked_stores
from tailrace.topology.lock import FORMAT_VERSION, Lock


def check(
    app: AppArgument = DEFAULT_MANIFEST,
    against: Annotated[
        Path | None, typer.Option(metavar="LOCK", help="What `describe --format lock` printed for the deployed app.")
    ] = None,
    as_json: AsJson = False,
    *,
    given: Properties,
) -> None:
    """Check that the manifest and properties are valid, and that the topology builds. It needs no Kafka.

    Example:

        tailrace check streamapp.yaml --against topology.lock
    """
    found = App.find(app)
    if found.manifest is None:
        settings = found.offline_config(given.properties())
    elif (exposed := plain_secrets(found.manifest.spec)) is not None:
        raise ConfigError(f"{app} is not a valid StreamApp: {exposed}")
    elif wrong := wrong_pod_fields(found.manifest.spec):
        raise ConfigError(f"{app} is not a valid StreamApp: " + "\n  ".join(wrong))
    else:
        settings = Config.parse(app_properties(found.manifest) | given.properties())
    blueprint = found.blueprint(settings)
    lock = blueprint.lock()
    deployed = lock if against is None else _read_lock(against)
    changes, warnings = (
        differences(deployed, lock, blueprint),
        [*settings.warnings, *_unused_topics(blueprint, settings), *modules_left_behind(found)],
    )
    if unchecked := unchecked_stores(deployed, lock):
        warnings.append(
            f"{against} does not record all the fields of {', '.join(unchecked)}, so only the upgrade itself can check "
            "those, against stored rows. If the deployed code has types for them, print its lock again."
        )
    loses_state = any(change.loses_state for change in changes)
    # With one fingerprint there is no switch at which to lose the state: old and new would write side by side.
    needs_new_name = loses_state and deployed.fingerprint == lock.fingerprint
    needs_reset = any(change.needs_reset for change in changes)
    fits = not loses_state or (settings.allow_state_loss and not needs_reset and not needs_new_name)
    if as_json:
        print_json(
            {
                "ok": fits,
                "fingerprint": lock.fingerprint,
                "warnings": warnings,
                "differences": [{"message": each.message, "loses_state": each.loses_state} for each in changes],
            }
        )
    else:
        for warning in warnings:
            err.print(f"warning: {printable(warning)}", style="yellow")
        for change in changes:
            label, style = ("loses state", "red") if change.loses_state else ("safe", None)
            out.print(f"{label}: {printable(change.message)}", style=style)
    if not fits:
        way = "reset the application" if needs_reset else "accept the loss with upgrade.allowStateLoss"
        if needs_new_name:
            way = f"give the store a new name and {way}"
        raise TailraceError(
            f"{app} does not fit the state of {against}. Undo what loses state, start afresh under a new application "
            f"id, or {way}."
        )
    if not as_json:
        topics = len({*blueprint.input_topics, *blueprint.output_topics, *blueprint.internal_topics})
        out.print(f"{printable(app)} is valid: {plural(len(blueprint.stores), 'store')}, {plural(topics, 'topic')}.")


def _unused_topics(blueprint: Blueprint, settings: Config) -> Iterator[str]:
    if any(blueprint.topic_of(sink) is None for _, sink in blueprint.graph.sinks()):
        return  # a step chooses its topic for each record, and so may use any
    used = {*blueprint.input_topics, *written_topics(blueprint, settings)}
    patterns = [pattern for sub in blueprint.subtopologies for pattern in sub.patterns]
    for topic in settings.declared_topics:
        if topic.name not in used and not any(pattern.fullmatch(topic.name) for pattern in patterns):
            yield f"spec.topics has {topic.name}, which the topology neither reads nor writes. Is it misspelt?"


def _read_lock(path: Path) -> Lock:
    try:
        document = json.loads(path.read_bytes())  # which, unlike msgspec, reads UTF-16 and byte order marks
        version = document.get("version") if isinstance(document, dict) else None
        if not isinstance(version, int) or version == FORMAT_VERSION:
            return msgspec.convert(document, Lock)
    except (ValueError, msgspec.ValidationError, RecursionError) as error:
        raise ConfigError(f"{path} is not a lock: {error}. `tailrace describe --format lock` prints one.") from None
    raise ConfigError(f"{path} is a lock of version {version}, and this Tailrace reads {FORMAT_VERSION}. Upgrade it.")
