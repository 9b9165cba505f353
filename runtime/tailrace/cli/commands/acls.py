import shlex
from typing import Annotated

import typer

from tailrace.cli.apps import App
from tailrace.cli.options import DEFAULT_MANIFEST, AppArgument, AsJson, Properties
from tailrace.cli.output.terminal import err, out, print_json, printable, table
from tailrace.errors import ConfigError
from tailrace.kafka.acls import Acl, caveats, least_acls

_RESOURCE_OPTIONS = {"topic": "--topic", "group": "--group", "transactionalId": "--transactional-id"}


def acls(
    app: AppArgument = DEFAULT_MANIFEST,
    create_topics: Annotated[bool, typer.Option(help="Whether the app creates its own and `spec.topics`.")] = True,
    reset: Annotated[bool, typer.Option("--reset", help="Also allow resets, and deleting its topics.")] = False,
    principal: Annotated[
        str | None, typer.Option(metavar="User:NAME", help="Print the `kafka-acls.sh` lines that grant them to this.")
    ] = None,
    as_json: AsJson = False,
    *,
    given: Properties,
) -> None:
    """Print the least that the app's Kafka user must be allowed to do.

    Example:

        tailrace acls streamapp.yaml
        tailrace acls streamapp.yaml --principal User:shop > grant.sh
    """
    if principal is not None and (as_json or ":" not in principal):
        raise typer.BadParameter("Write it like User:shop, and without --json.", param_hint="--principal")
    found, properties = App.find(app), given.properties()
    if "application.id" not in found.properties | properties:
        raise ConfigError("ACLs depend on the application's id. Pass --application-id, or name a manifest.")
    settings = found.offline_config(properties)
    blueprint = found.blueprint(settings)
    needed = least_acls(blueprint, settings, create_topics=create_topics, reset=reset)
    if as_json:
        print_json(needed)
    elif principal is not None:
        print("set -e  # Pass kafka-acls.sh's own options to this script, as in: sh grant.sh --bootstrap-server HOST")
        print("\n".join(_grant(acl, principal) for acl in needed))
    else:
        rows = [(a.resource, a.name + "*" * a.prefixed, ", ".join(a.operations), a.purpose) for a in needed]
        out.print(table(("Resource", "Name", "Operations", "For"), rows))
    for caveat in caveats(blueprint):
        err.print(printable(caveat), style="yellow")


def _grant(acl: Acl, principal: str) -> str:
    words = ["--add", "--allow-principal", principal, _RESOURCE_OPTIONS[acl.resource], acl.name]
    words += ["--resource-pattern-type", "prefixed"] if acl.prefixed else []
    words += [word for operation in acl.operations for word in ("--operation", operation)]
    return f'kafka-acls.sh "$@" {shlex.join(words)}'
