"""Let Java keep Spark's classes in an archive, from which it loads them in a fraction of the time.

This is Java's class data sharing. Java writes the archive as it exits, and ignores one that does not fit.
"""

import hashlib
import os
from pathlib import Path

from roadpulse.core.cache import cache_folder
from roadpulse.spark.java import java_command
from roadpulse.spark.properties import spark_home

MAGIC_BYTES = 4


def class_archive_options(*, may_write: bool) -> list[str]:
    """Return the options with which Java uses the archive for this Spark, or else writes it if it `may_write`.

    An archive has only the classes that its writer has loaded, so that should be a whole run.

    Example:
        class_archive_options(may_write=True)  # ["-XX:ArchiveClassesAtExit=/home/ana/.cache/roadpulse/java/5f2c.jsa"]
    """
    if has_class_archive():
        # Unless Java tests its checksum, a damaged archive could crash every later run.
        return [f"-XX:SharedArchiveFile={_archive()}", "-XX:+VerifySharedSpaces"]
    return [f"-XX:ArchiveClassesAtExit={_archive()}"] if may_write else []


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
