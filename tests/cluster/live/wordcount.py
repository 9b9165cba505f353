"""Deploying `words.py`, and the faults that several tests bring upon a word count."""

import contextlib
import re
from pathlib import Path

from tests.harness.cluster.installation import PATIENCE
from tests.harness.cluster.streamapp import StreamApp, eventually
from tests.harness.cluster.traffic import PARTITIONS
from tests.harness.kafka import unique

CODE = Path(__file__).with_name("words.py").read_text()
RAISING_LINE = CODE[: CODE.index("raise ValueError")].count("\n") + 1


def edited(code=CODE, **constants):
    for name, value in constants.items():
        code, found = re.subn(rf"^{name} = .*", f"{name} = {value!r}", code, flags=re.MULTILINE)
        assert found == 1, name
    return code


def deploy(cluster, name, code=CODE, **spec):
    """A word count from the topic <name>-in to <name>-out."""
    topics = [{"name": "INPUT", "value": f"{name}-in"}, {"name": "OUTPUT", "value": f"{name}-out"}]
    return StreamApp(cluster, name).create(code, env=topics, **spec)


def changelog_of(app, store="counts"):
    return f"{app.application_id}-{store}-changelog"


def active_tasks(reports):
    return {task.id: pod for pod, report in reports.items() for task in report.active_tasks}


@contextlib.contextmanager
def restoration_held(kafka, changelog):
    """Restorations that begin meanwhile stop short of the end, so a test can see them on a machine of any speed.

    They read only what is committed, and this leaves a transaction open on every partition.
    """
    producer = kafka.producer({"transactional.id": unique("hold"), "transaction.timeout.ms": 900_000})
    producer.init_transactions(PATIENCE)
    producer.begin_transaction()
    for partition in range(kafka.partitions(changelog)):
        producer.produce(changelog, b"never committed", b"aborted", partition)
    assert producer.flush(PATIENCE) == 0
    try:
        yield
    finally:
        producer.abort_transaction(PATIENCE)


@contextlib.contextmanager
def replacement_held(app, pod):
    """Keeps a deleted pod's record, and so its name, until the block ends. Yields a wait for its processes to end."""
    app.cluster.patch("pod", pod, {"metadata": {"finalizers": ["tailrace.dev/test"]}})
    try:
        yield lambda: eventually(lambda: app.pods()[pod]["status"]["phase"] in ("Succeeded", "Failed"))
    finally:
        app.cluster.patch("pod", pod, {"metadata": {"finalizers": None}})


def pour_until(app, traffic, line, backlog, condition):
    """Keep about `backlog` of these wordless lines waiting until the condition holds, however fast the app is."""
    application_id = app.application_id

    def topped_up():
        for number in range(backlog - traffic.backlog(application_id)):
            traffic.send(number % PARTITIONS, [], line=line)
        return condition()

    return eventually(topped_up, "the backlog to have its effect")
