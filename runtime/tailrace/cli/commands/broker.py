import signal
import time
from pathlib import Path
from typing import Annotated

import typer

from tailrace.cli.options import AsJson
from tailrace.cli.output.terminal import err, out, print_json
from tailrace.config import Config, parse_assignments
from tailrace.dev.broker import KAFKA_VERSION, Broker, BrokerError
from tailrace.errors import ConfigError
from tailrace.kafka.admin import Admin
from tailrace.kafka.clients import Clients
from tailrace.ports import TopicSpec


def broker(
    port: Annotated[int, typer.Option(min=0, max=65535, metavar="N", help="On 127.0.0.1; 0 picks a free one.")] = 9092,
    topic: Annotated[
        list[str] | None, typer.Option(metavar="NAME[:PARTITIONS]", help="A topic to create. May be repeated.")
    ] = None,
    data_dir: Annotated[
        Path | None, typer.Option(metavar="DIR", help="Keep the data here. Default: delete it on exit.")
    ] = None,
    config: Annotated[
        list[str] | None, typer.Option("--config", "-c", metavar="KEY=VALUE", help="A broker setting.")
    ] = None,
    as_json: AsJson = False,
) -> None:
    """Run a real Kafka on this machine until Ctrl-C. The first run downloads it.

    Example:

        tailrace broker --topic text-input:4 --topic word-count-output
    """
    topics = [_topic(text) for text in topic or ()]
    signal.signal(signal.SIGTERM, signal.default_int_handler)
    err.print(f"Starting Kafka {KAFKA_VERSION}")
    with Broker(data_dir, port=port or None, properties=parse_assignments(config or ())) as kafka:
        properties = {"application.id": "tailrace", "bootstrap.servers": kafka.bootstrap}
        Admin(Clients(Config.parse(properties))).create(topics)
        try:
            if as_json:
                print_json({"bootstrap_servers": kafka.bootstrap}, indent=None)
            else:
                out.print(f"Kafka is ready at {kafka.bootstrap}. Ctrl-C stops it.")
            out.file.flush()
            while kafka.nodes[0].running:
                time.sleep(0.5)
        except KeyboardInterrupt:
            return
        raise BrokerError(f"Kafka ended. Its last words:\n{kafka.nodes[0].last_words()}")


def _topic(text: str) -> TopicSpec:
    name, colon, partitions = text.partition(":")
    if colon and not (partitions.isdecimal() and int(partitions) > 0):
        raise ConfigError(f"--topic {text}: the partition count must be 1 or more, as in {name}:4.")
    return TopicSpec(name, int(partitions or 1), {})
