from typing import Annotated

import typer

from tailrace.cli.apps import App, connect
from tailrace.cli.options import DEFAULT_MANIFEST, AppArgument, AsJson, Connection
from tailrace.cli.output.terminal import out, print_json, table
from tailrace.config.topics import DeclaredTopic
from tailrace.engine.blueprints import default_dead_letter_topic, written_topics
from tailrace.engine.topics.declared import topic_spec
from tailrace.kafka.admin import Admin
from tailrace.kafka.clients import Clients

_DEFAULT_PARTITIONS = 4


def topics(
    app: AppArgument = DEFAULT_MANIFEST,
    create: Annotated[bool, typer.Option("--create", help="Create the inputs and outputs that are missing.")] = False,
    partitions: Annotated[
        int | None,
        typer.Option(
            min=1,
            metavar="N",
            help=f"Unless in `spec.topics`. Default: as the largest input, or {_DEFAULT_PARTITIONS}.",
        ),
    ] = None,
    as_json: AsJson = False,
    *,
    given: Connection,
) -> None:
    """List the topics that an app uses, and whether they exist. The app creates its internal ones itself.

    Example:

        tailrace topics streamapp.yaml --create -b localhost:9092
    """
    found = App.find(app)
    settings = connect(found, given.properties(), application_id=None)
    blueprint = found.blueprint(settings)
    uses = dict.fromkeys(blueprint.input_topics, "input")
    for name in written_topics(blueprint, settings):
        uses[name] = "input and output" if name in uses else "output"
    declared = {topic.name: topic for topic in settings.declared_topics}
    uses |= {name: "declared" for name in declared if name not in uses}
    admin = Admin(Clients(settings))
    if create:
        existing = admin.describe(uses)
        known = declared | existing
        inputs = [known[name].partitions for name in blueprint.input_topics if name in known]
        count = partitions or max(inputs, default=_DEFAULT_PARTITIONS)
        missing = [declared.get(name, DeclaredTopic(name, count)) for name in uses if name not in existing]
        admin.create([topic_spec(blueprint, topic) for topic in missing], inputs=blueprint.input_topics)
    uses |= {name: topic.kind for name, topic in blueprint.internal_topics.items()}
    if (dead_letters := default_dead_letter_topic(blueprint, settings)) is not None:
        uses[dead_letters] = "dead letters"
    counts = {name: topic.partitions for name, topic in admin.describe(uses).items()}
    if as_json:
        print_json([{"topic": name, "use": use, "partitions": counts.get(name)} for name, use in uses.items()])
    else:
        rows = [(name, use, counts.get(name, "missing")) for name, use in uses.items()]
        out.print(table(("Topic", "Use", "Partitions"), rows))
