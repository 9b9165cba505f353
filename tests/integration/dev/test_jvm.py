import os
import shutil
import subprocess
import sys

PROGRAM = """
from tailrace.dev import jvm
print(jvm.java(), *sorted(jar.name for jar in jvm.jars("org.slf4j:slf4j-simple:1.7.36").glob("*.jar")), sep="\\n")
"""


def test_a_machine_with_no_java_or_maven_gets_both(tmp_path):
    (programs := tmp_path / "bin").mkdir()
    for name in ("sh", "bash", "uname", "dirname", "ls", "expr", "tr", "cat", "sed"):  # what Maven's launcher runs
        (programs / name).symlink_to(shutil.which(name))
    environment = {name: value for name, value in os.environ.items() if name != "JAVA_HOME"} | {
        "PATH": str(programs),
        "TAILRACE_CACHE_DIR": str(tmp_path / "cache"),
        "MAVEN_OPTS": f"-Dmaven.repo.local={tmp_path / 'maven'}",
    }

    result = subprocess.run(
        [sys.executable, "-c", PROGRAM], env=environment, capture_output=True, text=True, check=False
    )

    assert result.returncode == 0, result.stderr
    java, *jars = result.stdout.splitlines()
    assert java.startswith(str(tmp_path / "cache"))
    assert jars == ["slf4j-api-1.7.36.jar", "slf4j-simple-1.7.36.jar"]
    shutil.rmtree(tmp_path / "cache")  # hundreds of megabytes, which pytest would keep
