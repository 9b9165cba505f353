"""Java's answers. One JVM, in a process of its own, serves a whole run.

An answer depends only on Kafka's version, the twin, the cases and the script, so it is kept in the user's cache under a
hash of all four, and the JVM starts only when one of them is new.
"""

import functools
import hashlib
import multiprocessing
import os
import threading
from concurrent.futures import ProcessPoolExecutor
from pathlib import Path

import msgspec

from tailrace.dev import jvm
from tailrace.dev.broker import KAFKA_VERSION, QUICK_START
from tailrace.dev.cache import cache_directory
from tests.conformance.cases import CASES, Case
from tests.conformance.scripts import Script, Transcript

ARTIFACTS = (
    f"org.apache.kafka:kafka-streams-test-utils:{KAFKA_VERSION}",
    f"org.apache.kafka:kafka-streams:{KAFKA_VERSION}",
    "org.slf4j:slf4j-nop:1.7.36",
)
HERE = Path(__file__).parent


class Java:
    """A context manager."""

    def __init__(self):
        self._pool = ProcessPoolExecutor(1, multiprocessing.get_context("spawn"), initializer=_start_jvm)

    def __enter__(self):
        return self

    def __exit__(self, *_):
        self._pool.shutdown(cancel_futures=True)

    def play(self, case: Case, script: Script) -> Transcript:
        return self._ask(Transcript, _play, case.name, script)

    def describe(self, case: Case) -> str:
        return self._ask(str, _describe, case.name)

    def _ask(self, answer_type, question, *arguments):
        digest = hashlib.sha256(_sources() + repr((question.__name__, arguments)).encode()).hexdigest()
        file = cache_directory() / "conformance" / digest
        try:
            return msgspec.msgpack.decode(file.read_bytes(), type=answer_type)
        except (FileNotFoundError, msgspec.DecodeError):
            answer = self._pool.submit(question, *arguments).result()
        file.parent.mkdir(parents=True, exist_ok=True)
        file.write_bytes(msgspec.msgpack.encode(answer))
        return answer


@functools.cache
def _sources() -> bytes:
    files = sorted([*HERE.glob("twin/*.py"), *HERE.glob("cases/*.py"), HERE / "scripts.py"])
    return hashlib.sha256(b"".join([KAFKA_VERSION.encode(), *map(Path.read_bytes, files)])).digest()


def _end_with_parent():
    multiprocessing.parent_process().join()
    os._exit(1)


def _start_jvm():
    import jpype

    threading.Thread(target=_end_with_parent, daemon=True).start()  # a pool's worker would outlive a killed pytest
    library = next(jvm.java().resolve().parent.parent.glob("lib/server/libjvm.*"))
    options = [*QUICK_START, "-XX:-UsePerfData"]
    jpype.startJVM(*options, jvmpath=str(library), classpath=jvm.classpath(*ARTIFACTS), convertStrings=True)


def _play(name: str, script: Script) -> Transcript:
    import jpype

    from tests.conformance import twin
    from tests.conformance.twin import driver

    case = CASES[name]
    try:
        return driver.play(
            case.topology(twin), script, cache=case.java_cache, clear_join_hints=case.java_clear_join_hints
        )
    except jpype.JException as error:  # which could not cross to the other process
        raise RuntimeError(f"Java failed on {name}: {error.stacktrace()}") from None


def _describe(name: str) -> str:
    from tests.conformance import twin

    return CASES[name].topology(twin).describe()
