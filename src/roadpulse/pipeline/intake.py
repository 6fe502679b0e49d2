"""From what a user names, files or Cassandra tables, to rows that are checked and ready to store."""

import uuid
from collections import defaultdict
from collections.abc import Callable, Collection, Mapping, Sequence
from dataclasses import replace
from functools import cache
from pathlib import Path

from pyspark.sql import SparkSession

from roadpulse.algorithms.roads.network import Roads
from roadpulse.core.channels import Channel
from roadpulse.core.kept import as_keep, kept_columns
from roadpulse.core.remembered import READING
from roadpulse.core.settings import Settings
from roadpulse.core.window import Window
from roadpulse.pipeline.kept_search import KeptSearch
from roadpulse.pipeline.recognising import KnownSources
from roadpulse.readers.files import Source, find_sources, is_remote
from roadpulse.readers.id_cache import IdCache
from roadpulse.readers.overlap import check_axis_order, check_overlap
from roadpulse.readers.remote import check_address, copy_here
from roadpulse.readers.rows import ReadOptions
from roadpulse.readers.survey import survey_files, zone_of
from roadpulse.spark.shipping import scratch_folder
from roadpulse.stages.ingest import Ingested, ingest_sources, sample_positions
from roadpulse.storage.cassandra.own_table import OwnTable

# For each setting that says how to read, its field of ReadOptions.
OPTION_OF = {name: name for name in READING} | {"polyline_step": "polyline_step_s", "input_timezone": "zone"}


def is_table(given: str | Path) -> bool:
    """Whether an input names a user's own Cassandra table.

    >>> is_table("cassandra://db1/fleet/positions"), is_table("logs/")
    (True, False)
    """
    return str(given).startswith("cassandra://")


class Intake:
    """The inputs of one run. Making it does all the checks that need no Spark, on a sample of the files.

    `zone` is the time zone of the hours; with none, the fixes tell it. `roads` is the map to check the fixes against.
    `spark` is called only if remote files have to be copied.

    A new source is read as the settings say. One that the store knows is read as it last was, except for the settings
    that are named in `given`. By default that is all of them. The kept columns are the same for every source.
    """

    def __init__(
        self,
        inputs: Sequence[str | Path],
        settings: Settings,
        zone: str | None,
        roads: Roads | None,
        spark: Callable[[], SparkSession],
        known: KnownSources | None = None,
        given: Collection[str] = OPTION_OF.keys(),
    ) -> None:
        self.settings = settings
        self.zone = zone
        self.roads = roads
        self.known = known or KnownSources()
        self.given = given
        kept = kept_columns(settings.keep, settings.trip_column)
        self.options = ReadOptions(
            zone=settings.input_timezone or zone or "UTC",
            columns=settings.columns,
            date_order=settings.date_order,
            crs=settings.crs,
            encoding=settings.encoding,
            polyline_step_s=settings.polyline_step.total_seconds(),
            channels=settings.channels,
            may_lack_channels="channels" not in given,
            keep=as_keep(kept),
        )
        self._with_given = cache(self._apply_given)  # thousands of files share a few sets of options
        self.tables = [self._open_table(str(address)) for address in inputs if is_table(address)]
        self.files, self.passed_over = self._find_files([path for path in inputs if not is_table(path)], spark)
        self.has_positions = bool(self.tables)
        self.guessed_zone = "UTC"
        self.is_checked = False  # every row was compared with the map already
        self._check_samples()
        newly_kept = [column for column in kept if column not in self.known.kept]
        self._kept_search = KeptSearch(newly_kept, self.files, self.options_of, self.tables)

    @property
    def sources(self) -> list[Source]:
        """The files and tables that are to be read."""
        return [*self.files, *(table.source for table in self.tables)]

    @property
    def channels(self) -> list[Channel]:
        """Those that any of the sources is read with."""
        every_options = {self.options_of(source) for source in self.sources}
        return sorted({channel for options in every_options for channel in options.channel_list}, key=str)

    def options_of(self, source: Source) -> ReadOptions:
        """How that source is to be read."""
        last = self.known.last_options(source)
        return self._with_given(last, self.options) if last else self.options

    def _apply_given(self, last: ReadOptions, options: ReadOptions) -> ReadOptions:
        changes = {OPTION_OF[name]: getattr(options, OPTION_OF[name]) for name in self.given}
        return replace(last, **changes, may_lack_channels=options.may_lack_channels, keep=options.keep)

    def skip_stored_files(self, known: KnownSources) -> None:
        """Leave out the files that the store has just as they are. A table may have grown, so it is always read.

        So is a file that may share readings with one that has changed, since those go with the changed one.
        """
        self.known = known
        self.files = self._without_forgotten(self.files)
        known.follow_renames(self.files)
        unread = {file: self.options_of(file) for file in self.files if not known.holds(file, self.options_of(file))}
        sharing = known.sharing_readings_with(unread)
        self.files = [file for file in self.files if file in unread or file.source_id in sharing]
        for table in self.tables:
            table.source = table.source._replace(forgotten=known.forgotten)

    def _without_forgotten(self, files: Sequence[Source]) -> list[Source]:
        """A forgotten id must not come back in a file's name either. A file that is all that vehicle's is not read."""
        forgotten = self.known.forgotten
        masked = (file._replace(forgotten=forgotten, origin=forgotten.masked(file.name)) for file in files)
        choices = ((file, self.options_of(file).choice) for file in masked)
        return [
            file
            for file, choice in choices
            if not (choice.named_by_file and forgotten.names(choice.vehicle_in(file.path)))
        ]

    def read(self, spark: SparkSession, hold: Callable[[Ingested], Ingested]) -> Ingested:
        """Read in the zone that was given or guessed, and once more if the fixes turn out to lie in another.

        `hold` gets each result before it is checked, so that the caller can release it if the check fails.
        """
        ingested = hold(self._read_in(spark, self.zone or self.guessed_zone))
        self._kept_search.finish(ingested.raw)
        unchecked_roads = None if self.is_checked else self.roads
        if self.zone and not unchecked_roads:
            return ingested
        sample = sample_positions(ingested.raw)
        if unchecked_roads:
            check_overlap(sample, unchecked_roads, self.options_of(self.sources[0]).crs)
        if not self.zone:
            self.zone = zone_of(sample)
            if self.zone and self.zone != self.guessed_zone:
                ingested.release()
                return hold(self._read_in(spark, self.zone))
        return ingested

    def _find_files(
        self, inputs: Sequence[str | Path], spark: Callable[[], SparkSession]
    ) -> tuple[list[Source], list[str]]:
        address_of_copy: dict[str, str] = {}
        for address in map(str, filter(is_remote, inputs)):
            check_address(address)
            address_of_copy |= copy_here(spark(), address, scratch_folder() / uuid.uuid4().hex)
        local = [given for given in inputs if not is_remote(given)]
        ids = IdCache(self.settings.store) if self.settings.store else None
        files, passed_over = find_sources([*local, *address_of_copy], self.options.choice.named_by_file, ids)
        files = [self._identified(_with_origin(file, address_of_copy), ids) for file in files]
        if ids:
            ids.save()
        return files, passed_over

    def _identified(self, file: Source, ids: IdCache | None) -> Source:
        """A file's name is part of its id if it gives the vehicle, and a stored file has its own options for that."""
        named_by_file = self.options_of(file).choice.named_by_file
        if named_by_file == self.options.choice.named_by_file:
            return file
        (same_file,), _ = find_sources([file.path], named_by_file, ids)
        return file._replace(source_id=same_file.source_id)

    def _open_table(self, address: str) -> OwnTable:
        stored = self.known.versions_at(address)
        options = self._with_given(stored[0].options, self.options) if stored else self.options
        return OwnTable(address, self.settings, options.choice)

    def _check_samples(self) -> None:
        files_by_options = defaultdict(list)
        for file in self.files:
            files_by_options[self.options_of(file)].append(file)
        for options, files in files_by_options.items():
            self._check_sample(files, options, is_all=len(files_by_options) == 1 and not self.tables)

    def _check_sample(self, files: Sequence[Source], options: ReadOptions, *, is_all: bool) -> None:
        new_files = [file for file in files if file.source_id not in self.known.stored]
        sample, sample_by_file, is_whole = survey_files(files, options)
        self.guessed_zone = self.zone or zone_of(sample) or "UTC"
        self.has_positions |= len(sample.lon) > 0
        is_zone_known = self.zone or self.settings.input_timezone or len(sample.lon)
        if not is_zone_known and not options.choice.needs_position and new_files:
            survey_files(files, replace(options, zone=""))  # refuses times that name no zone
        if not self.roads:
            return
        self.is_checked = is_whole and is_all
        check_overlap(sample, self.roads, options.crs, is_whole=self.is_checked)
        # Among many stored files, the sample may have missed the few that are new.
        unseen = [file for file in new_files if file.name not in sample_by_file]
        if unseen and len(new_files) < len(files):
            sample_by_file |= survey_files(unseen, options).by_file
        for name, own_sample in sample_by_file.items():
            check_axis_order(own_sample, self.roads, f"The fixes of {name}")

    def _read_in(self, spark: SparkSession, zone: str) -> Ingested:
        self.options = replace(self.options, zone=self.settings.input_timezone or zone)
        window = Window.of(self.settings.from_date, self.settings.to_date, zone)
        frames = {table.source: table.read(spark, window) for table in self.tables}
        options = {source.source_id: self.options_of(source) for source in self.sources}
        return ingest_sources(spark, self.files, frames, options)


def _with_origin(file: Source, address_of_copy: Mapping[str, str]) -> Source:
    """A copy of a remote file goes by its remote address."""
    for path in map(str, (Path(file.path), *Path(file.path).parents)):
        if path in address_of_copy:
            return file._replace(origin=address_of_copy[path] + file.path.removeprefix(path))
    return file
