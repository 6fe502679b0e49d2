"""Find Java, and say what to install if it does not fit. The Makefile runs this file before anything is installed."""

import os
import re
import shutil
import subprocess

HOW_TO_INSTALL = (
    "install Java 17 (Debian or Ubuntu: apt install openjdk-17-jre-headless; macOS: brew install --cask temurin@17) "
    "and put it on PATH or in JAVA_HOME"
)


def java_command() -> str | None:
    """Return the path of the Java that Spark would start, from JAVA_HOME or else PATH. None if there is none.

    Example:
        java_command()  # "/usr/bin/java"
    """
    home = os.environ.get("JAVA_HOME")
    return shutil.which("java", path=os.path.join(home, "bin") if home else None)


def java_version() -> int | None:
    """Return the major version of that Java, or None if there is none.

    Example:
        java_version()  # 17
    """
    found = re.search(r'version "(?:1\.)?(\d+)', java_description())
    return int(found[1]) if found else None


def java_description() -> str:
    """Return what `java -version` prints, or nothing if there is no Java."""
    java = java_command()
    return subprocess.run([java, "-version"], capture_output=True, text=True, check=False).stderr if java else ""


def java_problem(java: int | None, spark_major: int) -> str | None:
    """Return why this major version of Java cannot run this major version of Spark, or None if it can.

    >>> java_problem(21, spark_major=4) is None
    True
    """
    if java is None:
        return f"Spark needs Java, and none was found: {HOW_TO_INSTALL}."
    if java < 17:
        return f"Java {java} is too old: {HOW_TO_INSTALL}."
    if java > 17 and spark_major < 4:
        return f"Spark 3.5 does not run on Java {java}: run pip install 'pyspark>=4', or {HOW_TO_INSTALL}."
    return None


if __name__ == "__main__":
    version = java_version()
    if problem := java_problem(version, spark_major=4):
        raise SystemExit(problem)
    print(version)
