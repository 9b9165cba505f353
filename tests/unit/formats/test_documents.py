"""The documents that Tailrace writes for itself. Damaged, each is read as a whole document or refused by name."""

from contextlib import suppress

import msgspec
import pytest
from hypothesis import given
from hypothesis import strategies as st

from tailrace import ConfigError, StateError, stores
from tailrace.cli.commands.check import _read_lock
from tailrace.coordination import formats
from tailrace.server.protocol.refusals import Refused
from tailrace.spec import status
from tailrace.state.header import read_header
from tailrace.state.keys import META
from tailrace.topology.differences import differences
from tests.harness.strategies import damaged, examples
from tests.unit.coordination.test_formats import PLAN, REPORT
from tests.unit.formats.test_stores import BLUEPRINT
from tests.unit.state.test_contract import Subject

LOCK = BLUEPRINT.lock()
TASK = status.Task(id="0_1", inputs=[status.Input(topic="é", partition=1, lag=5)], restoration=status.Restoration())
STATUS = status.PodStatus(pod="p", workers=[status.WorkerStatus(id="w", plan=1, tasks=[TASK])])


def spoilt(document):
    """Also with what random damage seldom makes: text that is not UTF-8, and deep nesting in a field of no use."""
    deep = document[:-1] + b',"new":' + b"[" * 20_000
    return st.sampled_from([document.replace(b'":"', b'":"\xff', 1), deep]) | damaged(st.just(document))


@pytest.mark.parametrize(("kind", "document"), [(formats.Plan, PLAN), (formats.Report, REPORT)], ids=["plan", "report"])
@given(data=st.data())
def test_plans_and_reports(kind, document, data):
    with suppress(formats.FormatError):
        read = formats.decode(data.draw(spoilt(document)), kind)
        assert formats.decode(formats.encode(read), kind) == read


@given(st.just(status.encode(STATUS)) | spoilt(status.encode(STATUS)))
def test_the_status(data):
    try:
        read = status.decode(data)
    except msgspec.DecodeError:
        assert data != status.encode(STATUS)
    else:
        assert status.decode(status.encode(read)) == read


@given(spoilt(msgspec.json.encode(LOCK)))
def test_a_lock_file(tmp_path_factory, data):
    (file := tmp_path_factory.getbasetemp() / "topology.lock").write_bytes(data)
    try:
        read = _read_lock(file)
    except ConfigError as error:
        assert "topology.lock" in str(error)
    else:
        assert (differences(read, LOCK) == []) == (read.fingerprint == LOCK.fingerprint)


@examples(40)
@given(spoilt(b'{"reason":"Busy","message":"Later.","retryable":true}'))
def test_a_refusal(body):
    assert Refused.from_response(503, body).retryable


def test_a_stores_header(tmp_path):
    subject = Subject(stores.key_value("s", store="memory"), tmp_path)
    store = subject.store

    @examples(40)
    @given(spoilt(store.backend.get(META)))
    def holds(header):
        store.backend.write({META: header})
        with suppress(StateError):
            assert read_header(store.backend, "s", tmp_path, "key_value").signature == "key_value"

    holds()
