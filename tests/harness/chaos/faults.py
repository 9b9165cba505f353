"""Seeded faults against three pods and three brokers, while the ledger's records flow."""

import random
import time
from collections import Counter
from contextlib import suppress

from confluent_kafka import Consumer, KafkaException, TopicPartition

from tailrace.dev.broker import Node
from tests.harness.kafka import Kafka
from tests.harness.ledger import TOPOLOGY, Ledger
from tests.harness.waiting import wait_until
from tests.harness.workers import App

PARTITIONS = 4
SESSION_TIMEOUT = 3.0
PROPERTIES = {
    "num.standby.replicas": 1,
    "session.timeout.ms": int(SESSION_TIMEOUT * 1000),
    "acceptable.recovery.lag": 500,
    "tailrace.drain.timeout.ms": 5000,
}
WEIGHTS = {
    "kill": 5,
    "kill_leader": 4,
    "kill_worker_process": 3,
    "kill_all": 1,
    "freeze": 4,
    "wipe_disk": 3,
    "cut_off": 4,
    "restart_broker": 1,
    "kill_broker": 1,
    "kill_during_restoration": 3,
    "kill_during_handover": 4,
}


class Chaos:
    """The seed fixes the faults and their victims. Where in a commit each one lands is up to the machine."""

    def __init__(self, cluster, directory, seed, properties=None):
        self.cluster = cluster
        self.random = random.Random(seed)
        self.kafka = Kafka(cluster.bootstrap, {"log_level": 0})
        self.ledger = Ledger(self.kafka, partitions=PARTITIONS)
        self.app = App(
            cluster.relayed_bootstrap, directory, TOPOLOGY, PROPERTIES | (properties or {}), **self.ledger.topics
        )
        self.pods = [self.app.pod({"client.id": f"pod-{number}"}) for number in range(3)]
        # An AdminClient that is asked for offsets can abort the process when a broker goes down.
        self._offsets = Consumer({**self.kafka.config, "group.id": self.app.id, "isolation.level": "read_uncommitted"})
        self.injected = Counter()
        self.slowest_recovery = 0.0

    def __enter__(self):
        self.ledger.send(20_000)  # so that a restoration lasts long enough to be interrupted
        for pod in self.pods:
            pod.start()
        return self

    def __exit__(self, *_):
        self.app.__exit__()
        self._offsets.close()

    def schedule(self, count):
        """Every kind of fault once, and then `count` in all by their weights."""
        faults = [*WEIGHTS, *self.random.choices([*WEIGHTS], [*WEIGHTS.values()], k=max(0, count - len(WEIGHTS)))]
        self.random.shuffle(faults)
        return faults

    def run(self, faults, report=print):
        with self.ledger:
            self.wait_for_progress()
            for number, fault in enumerate(faults, start=1):
                began = time.monotonic()
                getattr(self, fault)(self.random.choice(self.pods))
                self.injected[fault] += 1
                if self.random.random() < 0.5:  # the others overlap with the next fault
                    self.wait_for_progress()
                report(f"{number:4} {fault:24} {time.monotonic() - began:5.1f} s")
            self.wait_for_progress()
        return self.ledger.final_audit(timeout=180)

    def wait_for_progress(self):
        """Until every partition that the application reads has had a new offset committed."""

        read = [self.ledger.topics["INPUT"], *(f"{self.app.id}-{name}-repartition" for name in ("entries", "totals"))]

        def committed():
            found = self._offsets.committed([TopicPartition(t, n) for t in read for n in range(PARTITIONS)], timeout=5)
            return {(each.topic, each.partition): each.offset for each in found if each.offset >= 0}

        began = time.monotonic()
        before = wait_until(lambda: [committed()], "the group's offsets", ignoring=(KafkaException,))[0]

        def moved():
            for pod in self.pods:
                if not pod.running:
                    raise RuntimeError(f"{pod.name} has exited by itself:\n{pod.log[-3000:]}")
            now = committed()
            assert len(now) == len(read) * PARTITIONS, now
            assert not [partition for partition in now if now[partition] <= before.get(partition, -1)]
            return True

        wait_until(moved, "every task to commit again", timeout=180, ignoring=(KafkaException,))
        self.slowest_recovery = max(self.slowest_recovery, time.monotonic() - began)

    def pause(self, low, high):
        """How long a fault lasts is part of the fault."""
        time.sleep(self.random.uniform(low, high))

    def kill(self, pod):
        pod.kill()
        self.pause(0, 1.5)
        pod.start()

    def kill_leader(self, _pod):
        def leader():
            return next((pod for pod in self.pods if any(worker.leader for worker in pod.status().workers)), None)

        self.kill(wait_until(leader, "a leader", timeout=180, ignoring=(OSError,)))

    def kill_worker_process(self, pod):
        pid = pod.wait_for(lambda status: status.ready and status.workers[0].pid, timeout=180)
        next(process for process in pod.processes() if process.pid == pid).kill()

    def kill_all(self, _pod):
        for pod in self.pods:
            pod.kill()
        for pod in self.pods:
            pod.start()

    def freeze(self, pod):
        pod.freeze()
        self.pause(SESSION_TIMEOUT + 0.2, SESSION_TIMEOUT + 2)
        pod.thaw()

    def wipe_disk(self, pod):
        pod.kill()
        with suppress(FileNotFoundError):  # it was killed before it had made its directory
            pod.wipe()
        pod.start()

    def cut_off(self, pod):
        self.cluster.cut(pod.name)
        self.pause(SESSION_TIMEOUT / 2, SESSION_TIMEOUT + 2)
        self.cluster.heal(pod.name, deliver=self.random.random() < 0.5)

    def restart_broker(self, _pod):
        """The one that leads the plan's partition."""
        plan = f"{self.app.id}-plan"
        leader = self.kafka.admin.list_topics(plan, timeout=60).topics[plan].partitions[0].leader
        self._bounce_broker(next((n for n in self.cluster.nodes if n.id == leader), self.cluster.nodes[0]), Node.stop)

    def kill_broker(self, _pod):
        self._bounce_broker(self.random.choice(self.cluster.nodes), Node.kill)

    def kill_during_restoration(self, pod):
        def restoring():
            tasks = [task for task in pod.status().tasks if task.stores]
            if any(task.state == "restoring" for task in tasks):
                return "caught"
            return "missed" if tasks else None

        for _ in range(5):
            self.wipe_disk(pod)
            deadline, seen = time.monotonic() + 180, None
            while seen is None and time.monotonic() < deadline:
                time.sleep(0.02)
                with suppress(OSError):
                    seen = restoring()
            if seen == "caught":
                self.injected["(seen restoring when killed)"] += 1
                break
        pod.kill()
        pod.start()

    def kill_during_handover(self, pod):
        pod.wait_for(lambda status: status.active_tasks, "tasks to hand over", timeout=180)
        victim = self.random.choice(self.pods)
        pod.terminate()
        self.pause(0, 0.25)
        victim.kill()
        wait_until(lambda: not pod.running, f"{pod.name} to exit", timeout=180)
        for each in dict.fromkeys((pod, victim)):
            each.start()

    def _bounce_broker(self, node, stop):
        def all_in_sync():
            topics = self.kafka.admin.list_topics(timeout=10).topics.values()
            return all(len(partition.isrs) == 3 for topic in topics for partition in topic.partitions.values())

        # With two of three replicas out, Kafka itself promises nothing.
        wait_until(all_in_sync, "every replica to be in sync", timeout=180, ignoring=(KafkaException,))
        stop(node)
        node.start()
