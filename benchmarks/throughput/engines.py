"""How each engine is started. All are exactly-once, commit every 100 ms and have one processing thread."""

import os
import subprocess
import sys
import venv
from collections.abc import Callable, Sequence
from functools import cache, partial
from pathlib import Path
from typing import NamedTuple

from benchmarks.java import java_command
from benchmarks.throughput.jobs import JOBS
from tailrace.dev.cache import cached
from tailrace.dev.ports import LOOPBACK, free_port
from tests.harness import release

PROGRAMS = Path(__file__).parent / "programs"
QUIX_VERSION = "3.28.1"
GUARANTEE = ("processing.guarantee=exactly_once_v2", "commit.interval.ms=100")
TUNED_JVM = ("-XX:+UseParallelGC", "-Xms1g", "-Xmx1g")
TUNED_PROPERTIES = (
    f"statestore.cache.max.bytes={256 * 2**20}",
    "buffered.records.per.partition=20000",
    f"producer.batch.size={256 * 2**10}",
    "producer.linger.ms=100",
    "producer.compression.type=lz4",
    "consumer.max.poll.records=10000",
    f"consumer.max.partition.fetch.bytes={4 * 2**20}",
    f"consumer.receive.buffer.bytes={2**20}",
)


class Launch(NamedTuple):
    program: str
    application_id: str
    bootstrap: str
    directory: Path


class Engine(NamedTuple):
    name: str
    title: str
    command: Callable[[Launch], list[str]]
    jobs: Sequence[str] = tuple(JOBS)
    share: Callable[[str], float] = lambda _job: 1  # of the input: where an engine is slow, less shows its rate
    warm_up_seconds: float = 2  # before latency is measured


def run_tailrace(
    launch: Launch, *, workers: int = 1, properties: Sequence[str] = (), python: str = sys.executable
) -> list[str]:
    _compile_bytecode(python)
    return [
        str(Path(python).with_name("tailrace")),
        *("run", f"benchmarks.throughput.programs.with_tailrace:{launch.program}"),
        *("--application-id", launch.application_id, "--bootstrap-servers", launch.bootstrap),
        *("--state-dir", str(launch.directory / "state"), "--listen", f"{LOOPBACK}:{free_port()}"),
        f"--workers={workers}",
        *(f"--config={assignment}" for assignment in (*GUARANTEE, *properties)),
    ]


@cache
def _compile_bytecode(python: str) -> None:
    """Otherwise an installed release would have bytecode, and a working tree might compile itself at every start."""
    environment = {name: value for name, value in os.environ.items() if name != "PYTHONDONTWRITEBYTECODE"}
    script = (
        "import compileall, sys, tailrace.cli.main, tailrace.engine.worker, tailrace.server.supervisor\n"
        "sys.exit(not all(compileall.compile_dir(each, quiet=1) for each in (*tailrace.__path__, sys.argv[1])))"
    )
    subprocess.run([python, "-c", script, PROGRAMS], env=environment, check=True)


def _release(launch: Launch) -> list[str]:
    return run_tailrace(launch, python=release.python())


def _java(launch: Launch, *, jvm_options: Sequence[str] = (), properties: Sequence[str] = ()) -> list[str]:
    return java_command(
        PROGRAMS / "WithKafkaStreams.java",
        launch.program,
        f"application.id={launch.application_id}",
        f"bootstrap.servers={launch.bootstrap}",
        f"state.dir={launch.directory / 'state'}",
        *GUARANTEE,
        *properties,
        jvm_options=[*jvm_options, f"-Djava.io.tmpdir={launch.directory}"],
    )


def _script(python: Path | str, name: str, launch: Launch) -> list[str]:
    arguments = (launch.program, launch.application_id, launch.bootstrap, launch.directory / "state")
    return [str(part) for part in (python, PROGRAMS / name, *arguments)]


def _quix(launch: Launch) -> list[str]:
    def install(directory: Path) -> None:
        print(f"Installing Quix Streams {QUIX_VERSION} (once)", file=sys.stderr)
        venv.create(directory, with_pip=True)
        subprocess.run([directory / "bin/pip", "install", "--quiet", f"quixstreams=={QUIX_VERSION}"], check=True)

    return _script(cached(f"quix-{QUIX_VERSION}", install) / "bin/python", "with_quix.py", launch)


TAILRACE = Engine("tailrace", "Tailrace", run_tailrace)
RELEASE = Engine("release", f"Tailrace {release.VERSION}", _release)
JAVA = Engine("java", "Java", _java, share=lambda job: 0.15 if job == "session_count" else 1, warm_up_seconds=10)
TUNED = partial(_java, jvm_options=TUNED_JVM, properties=TUNED_PROPERTIES)
ENGINES = {
    engine.name: engine
    for engine in [
        TAILRACE,
        RELEASE,
        JAVA,
        JAVA._replace(name="java_tuned", title="Java, tuned", command=TUNED),
        Engine("quix", "Quix", _quix, share=lambda _job: 0.05),
        Engine("loop", "Hand-fused loop", partial(_script, sys.executable, "by_hand.py"), tuple(JOBS)[:4]),
    ]
}
TAILRACE_IN_512_MB = TAILRACE._replace(
    command=partial(run_tailrace, properties=[f"tailrace.memory.bytes={512 * 2**20}"])
)
TWO_WORKERS = Engine("tailrace_2", "Tailrace, 2 workers", partial(run_tailrace, workers=2))
