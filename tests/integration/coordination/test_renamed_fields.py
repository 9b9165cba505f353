"""A stored field with a default is renamed, which would start every total from 0."""

import json

import msgspec
import pytest
from msgspec.structs import replace

from tailrace.coordination.formats import encode
from tailrace.coordination.upgrades import lock_document
from tailrace.topology import Lock
from tests.harness.shapes import without_outlines
from tests.harness.waiting import wait_for_value

SUMMING = """
import os

from pydantic import AliasChoices, BaseModel, Field

from tailrace import StreamsBuilder, serdes

class Payment(BaseModel):
    {name}: int = {default}
    {more}

class Total(BaseModel):
    payment: Payment = Field(default_factory=Payment)

def add(_key, number, total):
    {part}.{name} += number
    return total

builder = StreamsBuilder()
(builder.stream(os.environ["INPUT"], value=int).group_by_key()
    .aggregate({kind}, add, name="totals", value={kind})
    .to_stream()
    .map_values(lambda total: {part}.{name})
    .to(os.environ["TOTALS"], value=serdes.Long))
"""
ALIASED = 'Field(0, validation_alias=AliasChoices("paid", "cents"))'


def summing(name, *, nested=True, default=0, more=""):
    kind, part = ("Total", "total.payment") if nested else ("Payment", "total")
    return SUMMING.format(name=name, default=default, more=more, kind=kind, part=part)


@pytest.fixture
def shop(deploy, kafka):
    """Starts revisions of one application, with no revision's name, as outside Kubernetes."""

    class Shop:
        app, total, started = None, 0, 0

        def start(self, topology):
            same = {} if self.app is None else {"application.id": self.app.id}
            self.app = deploy(same, topology=topology, ledger=self.app and self.app.ledger)
            self.started += 1
            pod = self.app.pod()
            pod.environment = {"TAILRACE_POD": f"pod-{self.started}"}
            return pod.start()

        def adds_up(self):
            self.total += 5
            kafka.produce(self.app.ledger.topics["INPUT"], [("ada", "5")])
            wait_for_value(lambda: kafka.counts(self.app.ledger.topics["TOTALS"]), {"ada": self.total})

        def wait_for_lock_with(self, name):
            self.app.wait_for_plan(lambda plan: f'"{name}"' in json.dumps(plan.layout.lock), f"a lock with {name}")

    return Shop()


@pytest.mark.parametrize("nested", [False, True], ids=["top", "nested"])
def test_a_rename_is_held_and_the_old_code_carries_on(shop, nested):
    old = shop.start(summing("cents", nested=nested))
    shop.adds_up()

    held, path = shop.start(summing("paid", nested=nested)), "payment." if nested else ""

    held.wait_for_problem("IncompatibleTopology", f"field {path}cents is gone and field {path}paid is new")
    shop.adds_up()
    old.stop()
    assert (held.status().ready, held.status().tasks) == (False, [])


def test_with_an_alias_the_totals_go_on_and_the_old_code_stands_down(shop):
    old = shop.start(summing("cents"))
    shop.adds_up()

    new = shop.start(summing("paid", default=ALIASED))

    old.wait_for_problem("IncompatibleTopology", "field payment.paid is gone")
    new.wait_until_running(2)
    shop.adds_up()


def test_a_field_that_an_earlier_upgrade_added_is_guarded_too(shop):
    old = shop.start(summing("cents"))
    shop.adds_up()
    newer = shop.start(summing("cents", more="tip: int = 0"))
    shop.app.wait_until_shared_by(old, newer)
    shop.wait_for_lock_with("tip")

    held = shop.start(summing("cents", more="bonus: int = 0"))

    held.wait_for_problem("IncompatibleTopology", "field payment.tip is gone and field payment.bonus is new")
    shop.adds_up()


def test_under_a_lock_with_no_nested_fields_the_rows_hold_a_rename_and_pass_the_same_code(shop, kafka):
    old = shop.start(summing("cents"))
    shop.adds_up()
    old.stop()
    plan = shop.app.plan()
    lock = lock_document(without_outlines(msgspec.convert(plan.layout.lock, Lock)))
    topic, plan = f"{shop.app.id}-plan", replace(plan, number=plan.number + 1, layout=replace(plan.layout, lock=lock))
    kafka.produce(topic, [(kafka.read(topic)[-1].key(), encode(plan))])

    held = shop.start(summing("paid"))
    held.wait_for_problem("IncompatibleTopology", "field payment.cents is gone and field payment.paid is new")
    held.stop()

    shop.start(summing("cents"))
    shop.adds_up()
    shop.wait_for_lock_with("cents")
    assert (shop.app.plan().epoch, shop.app.plan().retired) == (plan.epoch, ())
