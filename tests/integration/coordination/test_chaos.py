import pytest

from tests.harness.chaos.faults import WEIGHTS, Chaos
from tests.harness.chaos.network import RelayedCluster


@pytest.mark.timeout(900)
def test_no_fault_loses_or_doubles_a_record_and_the_audit_would_tell(tmp_path):
    with RelayedCluster() as cluster:
        with Chaos(cluster, tmp_path / "exactly-once", seed=1) as chaos:
            faults = [fault for fault in chaos.schedule(len(WEIGHTS)) if fault not in ("restart_broker", "kill_leader")]
            # The last two make a worker lead with clients that have lain idle while partitions changed brokers.
            audit = chaos.run([*faults, "restart_broker", "kill_leader"])
        assert audit.exact, audit
        assert audit.records > 20_000

        # Outputs are visible at once and offsets are committed seldom, so a crash repeats what lies between.
        weaker = {"processing.guarantee": "at_least_once", "commit.interval.ms": 2000}
        with Chaos(cluster, tmp_path / "at-least-once", seed=1, properties=weaker) as chaos:
            with chaos.ledger:
                chaos.wait_for_progress()
                for _ in range(5):
                    chaos.pause(0.5, 1)
                    chaos.kill_all(None)
                    chaos.wait_for_progress()
                    if chaos.ledger.audit().doubled > 0:
                        break
            assert chaos.ledger.final_audit().doubled > 0
            chaos.ledger.wait_until_nothing_is_lost()
