import pytest

from tailrace.config import Config
from tailrace.config.memory import MIB, MemoryShares, container_limit


@pytest.mark.parametrize(
    ("membership", "files", "expected"),
    [
        ("0::/", {"memory.max": "536870912\n"}, 512 * MIB),
        ("0::/", {"memory.max": "max\n"}, None),
        ("0::/pod/app", {"pod/memory.max": "1000", "pod/app/memory.max": "max"}, 1000),
        ("4:memory:/docker/abc\n3:cpu:/", {"memory/memory.limit_in_bytes": "2000"}, 2000),
        ("4:memory:/", {"memory/memory.limit_in_bytes": "9223372036854771712"}, None),
        ("", {}, None),
    ],
    ids=["v2", "v2-unlimited", "v2-parent", "v1-in-a-container", "v1-unlimited", "no-cgroups"],
)
def test_the_container_limit(tmp_path, membership, files, expected):
    for name, content in {**files, "membership": membership}.items():
        (tmp_path / name).parent.mkdir(parents=True, exist_ok=True)
        (tmp_path / name).write_text(content)
    assert container_limit(tmp_path, tmp_path / "membership") == expected


def test_workers_share_one_budget():
    properties = {"application.id": "a", "bootstrap.servers": "k", "tailrace.memory.bytes": "2Gi"}
    assert Config.parse(properties | {"num.stream.threads": 4}).memory == MemoryShares.of(512 * MIB)


@pytest.mark.parametrize("mebibytes", [128, 512, 65_536])
def test_shares_leave_headroom(mebibytes):
    shares = MemoryShares.of(mebibytes * MIB)
    assert 0 < shares.stores + 3 * shares.fetching + shares.sending < 0.8 * mebibytes * MIB
