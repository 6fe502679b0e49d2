"""Let Java keep Spark's classes in an archive, from which it loads them in a fraction of the time.

This is Java's class data sharing. Java writes the archive as it exits, and ignores one that does not fit.
"""

import hashlib
import os
import time
from contextlib import suppress
from pathlib import Path

from roadpulse.core.cache import cache_folder
from roadpulse.spark.java import java_command, java_description
from roadpulse.spark.properties import spark_home

MAGIC_BYTES = 4
KEPT_S = 30 * 86_400  # the archive of another installation, when ours is written
CONF_VARIABLES = ("SPARK_CONF_DIR", "HADOOP_CONF_DIR", "YARN_CONF_DIR")


def class_archive_options(*, may_write: bool) -> list[str]:
    """Return the options with which Java uses the archive for this Spark, or else writes it if it `may_write`.

    An archive has only the classes that its writer has loaded, so the writer should be a session that runs jobs.

    Example:
        class_archive_options(may_write=True)  # ["-XX:ArchiveClassesAtExit=/home/ana/.cache/roadpulse/java/5f2c.jsa"]
    """
    if has_class_archive():
        # Unless Java tests its checksum, a damaged archive could crash every later run.
        return [f"-XX:SharedArchiveFile={_archive()}", "-XX:+VerifySharedSpaces"]
    if not may_write or not can_write_class_archive():
        return []
    for other in _archive().parent.glob("*.jsa"):  # each upgrade of Java or Spark leaves one behind
        with suppress(FileNotFoundError):
            if other.stat().st_mtime < time.time() - KEPT_S:
                other.unlink()
    return [f"-XX:ArchiveClassesAtExit={_archive()}"]


def can_write_class_archive() -> bool:
    """Return whether Java has the base archive that ours builds on, and no folder with files on its class path."""
    conf_folders = [spark_home() / "conf", *(Path(os.environ[name]) for name in CONF_VARIABLES if name in os.environ)]
    return not any(any(folder.glob("*")) for folder in conf_folders) and "sharing" in java_description()


def has_class_archive() -> bool:
    """Return whether there is a whole archive. Java writes the header last, so half of one begins with zeros."""
    try:
        with _archive().open("rb") as file:
            return any(file.read(MAGIC_BYTES))
    except FileNotFoundError:
        return False


def _archive() -> Path:
    """An archive fits only the very Java and the very jars that it was made with."""
    files = filter(None, [java_command(), *spark_home().glob("jars/spark-core*.jar")])
    stamps = [(os.path.realpath(file), os.path.getmtime(file)) for file in files]
    digest = hashlib.sha256(repr([stamps, os.environ.get("SPARK_CONF_DIR")]).encode()).hexdigest()
    return cache_folder("java") / f"{digest[:16]}.jsa"
