"""From what a user names, files or Cassandra tables, to rows that are checked and ready to store."""

from collections.abc import Callable, Mapping, Sequence
from dataclasses import replace
from pathlib import Path

from pyspark.sql import SparkSession

from roadpulse.inputs.columns import parse_choice
from roadpulse.inputs.files import Source, find_sources
from roadpulse.inputs.rows import Reading
from roadpulse.inputs.survey import check_overlap, glance, zone_of
from roadpulse.layers.ingest import Ingested, ingest_sources, sample_positions
from roadpulse.roads.network import Roads
from roadpulse.settings import Settings
from roadpulse.stores.cassandra.own_table import OwnTable
from roadpulse.window import Window


def is_table(given: str | Path) -> bool:
    return str(given).startswith("cassandra://")


class Intake:
    """Making one does all the checks that need no Spark."""

    def __init__(self, inputs: Sequence[str | Path], settings: Settings, zone: str | None, roads: Roads | None) -> None:
        """`zone` is that of the hours; with none it is found from the fixes."""
        self.settings, self.zone, self.roads = settings, zone, roads
        self.tables = [OwnTable(str(given), settings) for given in inputs if is_table(given)]
        named_by_file = parse_choice(settings.columns).named_by_file
        self.files, self.passed_over = find_sources([given for given in inputs if not is_table(given)], named_by_file)
        self.reading = Reading(
            settings.input_timezone or zone or "UTC",
            settings.columns,
            settings.date_order,
            settings.crs,
            settings.encoding,
        )
        self.is_checked, self.guess = False, "UTC"
        if self.files:
            sample, is_whole = glance(self.files, self.reading)
            self.guess = zone or zone_of(sample)
            if roads and is_whole and not self.tables:
                check_overlap(sample, roads)
                self.is_checked = True

    @property
    def sources(self) -> list[Source]:
        return [*self.files, *(table.source for table in self.tables)]

    def skip_files_in(self, stored: Mapping[int, str]) -> None:
        """`stored` holds each source's reading. A table may have grown, so it is always read."""
        self.files = [file for file in self.files if stored.get(file.source_id) != str(self.reading)]

    def read(self, spark: SparkSession, hold: Callable[[Ingested], Ingested]) -> Ingested:
        """Read in the zone that was given or guessed, and once more if the fixes turn out to lie in another."""
        ingested = hold(self._read_in(spark, self.zone or self.guess))
        if self.zone and (self.is_checked or not self.roads):
            return ingested
        sample = sample_positions(ingested.raw)
        if self.roads and not self.is_checked:
            check_overlap(sample, self.roads)
        if not self.zone:
            self.zone = zone_of(sample)
            if self.zone != self.guess:
                ingested.release()
                return hold(self._read_in(spark, self.zone))
        return ingested

    def _read_in(self, spark: SparkSession, zone: str) -> Ingested:
        self.reading = replace(self.reading, zone=self.settings.input_timezone or zone)
        window = Window.of(self.settings, zone)
        frames = {table.source: table.read(spark, window) for table in self.tables}
        return ingest_sources(spark, self.files, frames, self.reading)
