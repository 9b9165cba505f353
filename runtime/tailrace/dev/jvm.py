"""Java, and classpaths from Maven Central. The machine's JDK and Maven are used; conda-forge's stand in for them."""

import asyncio
import functools
import hashlib
import os
import re
import shutil
import ssl
import subprocess
from collections import deque
from pathlib import Path

from rich.console import Console

from tailrace.dev.cache import cached
from tailrace.errors import TailraceError

OLDEST_JAVA = 17
QUICK_START = ("-Xmx1g", "-XX:TieredStopAtLevel=1", "-XX:+UseSerialGC")
"""JVM options that trade peak throughput for a short start. A benchmark passes its own."""

_PLUGIN = "org.apache.maven.plugins:maven-dependency-plugin:3.8.1"


class ToolError(TailraceError):
    """A program or library that local development needs could not be fetched."""


def java() -> Path:
    """The `java` of a JDK or JRE that is new enough for Kafka."""
    return jdk_tool("java")


@functools.cache
def jdk_tool(name: str) -> Path:
    """A program of the JDK, such as `javac` or `keytool`."""
    homes = [Path(home)] if (home := os.environ.get("JAVA_HOME")) else []
    if on_path := shutil.which("java"):
        homes.append(Path(on_path).resolve().parent.parent)
    for candidate in homes:
        if _java_version(candidate) >= OLDEST_JAVA and (candidate / "bin" / name).exists():
            return candidate / "bin" / name
    return _toolchain() / "lib" / "jvm" / "bin" / name


def classpath(*artifacts: str) -> str:
    """A classpath of these `group:artifact:version`s and all that they depend on."""
    return str(jars(*artifacts) / "*")


def jars(*artifacts: str) -> Path:
    """A directory with the jars of these `group:artifact:version`s and all that they depend on."""
    digest = hashlib.sha256("\n".join(artifacts).encode()).hexdigest()[:12]

    def fill(into: Path) -> None:
        (into / "pom.xml").write_text(_pom(artifacts))
        _maven(artifacts[0], into, f"{_PLUGIN}:copy-dependencies")

    return cached(f"jars/{'-'.join(artifacts[0].split(':')[1:])}-{digest}", fill)


def fetch_file(artifact: str, into: Path) -> Path:
    """Download one `group:artifact:version:extension:classifier`, without what it depends on."""
    _maven(artifact, into, f"-Dartifact={artifact}", f"{_PLUGIN}:copy")
    _, name, version, extension, classifier = artifact.split(":")
    return into / f"{name}-{version}-{classifier}.{extension}"


def _java_version(home: Path) -> int:
    try:
        release = (home / "release").read_text()
    except OSError:
        return 0
    found = re.search(r'^JAVA_VERSION="(\d+)', release, re.MULTILINE)
    return int(found[1]) if found else 0


def _toolchain() -> Path:
    def fill(prefix: Path) -> None:
        asyncio.run(_install_toolchain(prefix))
        _trust_what_this_machine_does(prefix / "lib" / "jvm" / "bin" / "java")

    return cached("jdk", fill)


def _trust_what_this_machine_does(fetched_java: Path) -> None:
    """A fetched JDK knows only public certificate authorities, and so not that of a company's proxy."""
    if (bundle := ssl.get_default_verify_paths().cafile) is not None:
        # If Java cannot read the bundle, the public authorities still serve most people.
        subprocess.run([fetched_java, Path(__file__).with_name("Trust.java"), bundle], capture_output=True, check=False)


async def _install_toolchain(prefix: Path) -> None:
    advice = f"Install Java {OLDEST_JAVA} or later and Maven"
    try:
        import rattler
    except ImportError:
        raise ToolError(f"A local Kafka needs Java and Maven. {advice}, or pip install 'tailrace[dev]'.") from None
    console = Console(stderr=True)
    console.print("Fetching Java and Maven from conda-forge (once)")
    try:
        packages = await rattler.solve(
            ["conda-forge"], [f"openjdk>={OLDEST_JAVA}", "maven"], virtual_packages=rattler.VirtualPackage.detect()
        )
        await rattler.install(packages, target_prefix=prefix, show_progress=console.is_terminal)
    except Exception as error:  # rattler's exceptions share no base
        raise ToolError(f"Could not fetch Java from conda-forge: {error}\n{advice}, or check the network.") from error


def _maven(artifact: str, into: Path, *arguments: str) -> None:
    title = " ".join(artifact.split(":")[1:3])
    maven = shutil.which("mvn") or _toolchain() / "opt" / "maven" / "bin" / "mvn"
    environment = {**os.environ, "JAVA_HOME": str(java().parent.parent)}
    # Without --update-snapshots Maven remembers a failed download for a day.
    options = ["--batch-mode", "--strict-checksums", "--update-snapshots", f"-DoutputDirectory={into}"]
    command = [str(maven), *options, *arguments]
    console = Console(stderr=True)
    console.print(f"Fetching {title} from Maven Central (once)", highlight=False)
    last_lines: deque[str] = deque(maxlen=20)
    files = 0
    with (
        console.status("resolving") as status,
        subprocess.Popen(
            command, cwd=into, env=environment, stdout=subprocess.PIPE, stderr=subprocess.STDOUT, text=True
        ) as process,
    ):
        for line in process.stdout or ():
            last_lines.append(line)
            if downloaded := re.search(r"Downloaded from \S+ \S+/([\w.-]+)", line):
                files += 1
                status.update(f"{files} files: {downloaded[1]}")
                if not console.is_terminal and files % 100 == 0:
                    console.print(f"  {files} files")
    if process.returncode != 0:
        errors = [line.removeprefix("[ERROR]").strip() for line in last_lines if line.startswith("[ERROR]")]
        cause = " ".join(errors[:2] or last_lines).partition("-> [Help")[0].strip()
        raise ToolError(
            f"Maven could not fetch {title}: {cause}\nCheck the network; a proxy or mirror goes in ~/.m2/settings.xml."
        )


def _pom(artifacts: tuple[str, ...]) -> str:
    dependency = "<dependency><groupId>{}</groupId><artifactId>{}</artifactId><version>{}</version></dependency>"
    dependencies = "".join(dependency.format(*artifact.split(":")) for artifact in artifacts)
    return (
        "<project><modelVersion>4.0.0</modelVersion><groupId>dev.tailrace</groupId><artifactId>classpath</artifactId>"
        f"<version>1</version><dependencies>{dependencies}</dependencies></project>"
    )
