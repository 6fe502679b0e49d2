"""What the pipeline needs from a store."""

from abc import ABC, abstractmethod
from contextlib import AbstractContextManager
from pathlib import Path
from typing import Any

import pyarrow as pa
from pyspark.sql import DataFrame, SparkSession

from roadpulse.errors import StoreError
from roadpulse.window import Window

FORMAT = 1
Notes = dict[str, Any]


class Store(ABC):
    """Tables, and the pipeline's notes about them. Others see a writer's work only once it commits."""

    name: str
    folder: Path | None = None  # where the report and run.json go
    keeps_days_together = False  # reading raw or fixes never splits a vehicle's day between tasks
    needs_connector = False

    @abstractmethod
    def notes(self) -> Notes:
        """As of the last commit; empty for a store that has had none."""

    @abstractmethod
    def read(self, spark: SparkSession, table: str, window: Window | None = None) -> DataFrame:
        """The table, with this writer's own changes; or its rows within the window."""

    @abstractmethod
    def read_small(self, table: str) -> pa.Table:
        """The whole table in this process, without Spark."""

    @abstractmethod
    def writing(self) -> AbstractContextManager[None]:
        """Hold the store against other writers, and on leaving discard whatever was not committed."""

    @abstractmethod
    def write(self, table: str, frame: DataFrame, *, append: bool = False) -> None: ...

    @abstractmethod
    def commit(self, notes: Notes) -> None: ...

    @abstractmethod
    def close(self) -> None: ...

    def check_format(self, version: int) -> None:
        if version > FORMAT:
            raise StoreError(
                f"{self.name} has store format {version}, and this roadpulse reads up to {FORMAT}; upgrade it."
            )
