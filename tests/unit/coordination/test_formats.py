"""These bytes are in users' topics. A change that makes this file fail needs a new format version."""

import pytest

from tailrace.coordination.formats import FormatError, Plan, Report, decode, encode
from tailrace.topology import TaskId

IDENTITY = (
    b'{"worker":"w","pod":"p","host":"10.0.0.1","endpoint":"10.0.0.1:8080","zone":"z","revision":"r","owner":"n/a"}'
)
LAYOUT = b'{"fingerprint":"f","lock":{"version":1},"tasks":{"0":2},"stateful":[0],"partitions":{"in":2}}'
PLAN = (
    b'{"version":1,"number":7,"epoch":3,"owner":"n/a","leader":"w","layout":' + LAYOUT + b',"retired":["e"],'
    b'"revisions":["r"],"topics":{"log":"id"},"discarding":["log"],"members":[{"identity":' + IDENTITY + b","
    b'"incarnation":"a-w-1","fingerprint":"f","active":[[0,0]],"standby":[[0,1]],"revoked":[[[0,1],6]],'
    b'"draining":true,"peer_port":4000}],"fenced":["a-w-0"],"consumed":{"in":[0,1]},"saved_offsets":[["in",0,5,"m"]],'
    b'"skips":[["in",1,9]],"resets":[{"id":"x","to":1700000000000,"state":"keep","phase":"done"}],"halted":"why"}'
)
REPORT = (
    b'{"version":1,"identity":' + IDENTITY + b',"incarnation":"a-w-1","epoch":3,"plan":7,"active":[[0,0]],'
    b'"copies":[[[0,0],12,0]],"consumed":{"in":[0]},"offer":{"epoch":3,"layout":' + LAYOUT + b',"topics":{"log":"id"}},'
    b'"verdict":{"against":"e","objections":["no"],"discards":["log"]},"peer_port":4000,"phase":"draining"}'
)


@pytest.mark.parametrize(("data", "kind"), [(PLAN, Plan), (REPORT, Report)], ids=["plan", "report"])
def test_version_1_is_read_and_written_unchanged(data, kind):
    assert encode(decode(data, kind)) == data


def test_a_field_from_a_later_release_is_ignored():
    plan = decode(PLAN[:-1] + b',"novelty":1}', Plan)
    assert plan.active_member(TaskId(0, 0)).identity.endpoint == "10.0.0.1:8080"


def test_a_plan_of_version_2_has_the_same_fields():
    data = PLAN.replace(b'{"version":1,"number"', b'{"version":2,"number"')
    assert encode(decode(data, Plan)) == data != PLAN


@pytest.mark.parametrize(("kind", "version"), [(Plan, 3), (Report, 2)], ids=["plan", "report"])
def test_a_later_version_is_refused_by_name(kind, version):
    with pytest.raises(FormatError, match=f"format version {version}"):
        decode(b'{"version":%d,"number":"anything"}' % version, kind)


@pytest.mark.parametrize("data", [b"", b"hello", b"[]", b'{"version":1}', b"\xff", b'{"version":1,"owner":"\xff"}'])
def test_a_stray_record_is_refused(data):
    with pytest.raises(FormatError, match="Only Tailrace may write"):
        decode(data, Plan)
