"""A record that pydantic refuses is told by its place and its field, in the log and in the status."""

import json

import pytest

from tests.harness.waiting import wait_until

CARD = "4111222233334444"
PAYING = """
import os

from pydantic import BaseModel

from tailrace import StreamsBuilder

class Payment(BaseModel):
    card: int

builder = StreamsBuilder()
builder.{read}
"""


@pytest.mark.parametrize(
    ("read", "told"),
    [
        ('stream(os.environ["INPUT"], value=Payment).foreach(max)', "field card: Input should be a valid integer"),
        ('stream(os.environ["INPUT"]).foreach(lambda _key, value: Payment(**value))', "input_value=[hidden]"),
    ],
    ids=["serde", "step"],
)
def test_neither_holds_the_record(kafka, app, read, told):
    source = kafka.create_topic()
    kafka.produce(source, [("ada", json.dumps({"card": f"{CARD}x"}))])

    pod = app(PAYING.format(read=read), INPUT=source).start()

    pod.wait_for(lambda status: any(problem.failure is not None for problem in status.problems))
    wait_until(lambda: told in pod.log, "the log to say what is wrong")
    assert CARD[:8] not in pod.log + pod.get("/status").decode()
