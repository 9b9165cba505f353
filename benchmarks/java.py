"""Compiles Java programs against Kafka Streams, once per version of their source, and says how to run them."""

import hashlib
import os
import subprocess
from collections.abc import Sequence
from pathlib import Path

from tailrace.dev import jvm
from tailrace.dev.broker import KAFKA_VERSION
from tailrace.dev.cache import cached

# Kafka Streams brings Jackson and RocksDB with it.
ARTIFACTS = (f"org.apache.kafka:kafka-streams:{KAFKA_VERSION}", "org.slf4j:slf4j-simple:1.7.36")


def java_command(
    source: Path, *arguments: str, jvm_options: Sequence[str] = (), artifacts: Sequence[str] = ARTIFACTS
) -> list[str]:
    """The command line that runs `source`, a file with a main class of its own name in no package."""
    classpath = os.pathsep.join([str(_compiled(source, artifacts)), jvm.classpath(*artifacts)])
    return [
        str(jvm.java()),
        *jvm_options,
        "-XX:-UsePerfData",  # its file in /tmp would outlive a killed JVM
        "-Dorg.slf4j.simpleLogger.defaultLogLevel=warn",
        *("-cp", classpath),
        source.stem,
        *arguments,
    ]


def _compiled(source: Path, artifacts: Sequence[str]) -> Path:
    def compile_into(directory: Path) -> None:
        options = ["--release", str(jvm.OLDEST_JAVA), "-cp", jvm.classpath(*artifacts), "-d", str(directory)]
        subprocess.run([jvm.jdk_tool("javac"), *options, source], check=True)

    digest = hashlib.sha256(source.read_bytes() + KAFKA_VERSION.encode()).hexdigest()[:12]
    return cached(f"classes/{source.stem}-{digest}", compile_into)
