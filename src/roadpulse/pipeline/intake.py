"""From what a user names, files, tables or a DataFrame, to rows that are checked and ready to store."""

from collections import defaultdict
from collections.abc import Callable, Collection, Sequence
from contextlib import suppress
from dataclasses import replace
from functools import cache

from pyspark.sql import SparkSession
from pyspark.sql import functions as F

from roadpulse.algorithms.roads.network import Roads
from roadpulse.core.channels import Channel
from roadpulse.core.errors import InputError
from roadpulse.core.kept import as_keep, kept_columns
from roadpulse.core.remembered import READING
from roadpulse.core.settings import Settings
from roadpulse.core.window import Window
from roadpulse.pipeline.inputs import Input, InputsByKind
from roadpulse.pipeline.kept_search import KeptSearch
from roadpulse.pipeline.recognising import KnownSources
from roadpulse.readers.access import DATAFRAME
from roadpulse.readers.files import Source, find_sources
from roadpulse.readers.id_cache import IdCache
from roadpulse.readers.overlap import check_axis_order, check_overlap
from roadpulse.readers.remote import find_remote
from roadpulse.readers.rows import ReadOptions
from roadpulse.readers.survey import SAMPLE_SIZE, survey_files, zone_of
from roadpulse.spark.session import SMALL_RUN_BYTES
from roadpulse.stages.ingest import Frame, Ingested, ingest_sources
from roadpulse.stages.table_days import SparkTable, TableDays, open_table
from roadpulse.storage.cassandra.own_table import OwnTable

# For each setting that says how to read, its field of ReadOptions.
OPTION_OF = {name: name for name in READING} | {"polyline_step": "polyline_step_s", "input_timezone": "zone"}


class Intake:
    """The inputs of one run. Making it does all the checks that need no Spark, on a sample of the files.

    `zone` is the time zone of the hours; with none, the fixes tell it. `roads` is the map to check the fixes against.
    `spark` is called only for a table of its catalog.

    A new source is read as the settings say. One that the store knows is read as it last was, except for the settings
    that are named in `given`. By default that is all of them. The kept columns are the same for every source.
    """

    def __init__(
        self,
        inputs: Sequence[Input],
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
        kinds = InputsByKind.of(inputs)
        self.tables = [self._open_table(address) for address in kinds.cassandra_tables]
        self.files, self.passed_over = self._find_files(kinds)
        opened = [open_table(spark(), name) for name in kinds.catalog_tables]
        if kinds.frame is not None:
            opened.append(SparkTable(DATAFRAME, kinds.frame))
        self.spark_tables = [self._sum_days(table) for table in {table.name: table for table in opened}.values()]
        self.table_days = [day for table in self.spark_tables for day in table.sources]
        self.has_positions = bool(self.tables) or any(table.has_positions for table in self.spark_tables)
        self.guessed_zone = "UTC"
        self.is_checked = False  # every row was compared with the map already
        self._check_samples()
        newly_kept = [column for column in kept if column not in self.known.kept]
        self._kept_search = KeptSearch(newly_kept, self.files, self.options_of, [*self.tables, *self.spark_tables])

    @property
    def sources(self) -> list[Source]:
        """The files and tables that are to be read."""
        return [*self.files, *self.table_days, *(table.source for table in self.tables)]

    @property
    def is_small(self) -> bool:
        """Whether only files are to be read, and these hold few rows."""
        total_bytes = sum(file.size for file in self.files)
        return bool(self.files) and self.sources == self.files and total_bytes <= SMALL_RUN_BYTES

    @property
    def channels(self) -> list[Channel]:
        """Those that any of the sources is read with."""
        every_options = {self.options_of(source) for source in self.sources}
        return sorted({channel for options in every_options for channel in options.channel_list}, key=str)

    def options_of(self, source: Source) -> ReadOptions:
        """How that source is to be read."""
        return self._options_after(self.known.last_options(source))

    def _options_after(self, last: ReadOptions | None) -> ReadOptions:
        return self._with_given(last, self.options) if last else self.options

    def _apply_given(self, last: ReadOptions, options: ReadOptions) -> ReadOptions:
        changes = {OPTION_OF[name]: getattr(options, OPTION_OF[name]) for name in self.given}
        return replace(last, **changes, may_lack_channels=options.may_lack_channels, keep=options.keep)

    def skip_stored_files(self, known: KnownSources) -> None:
        """Leave out the files and the days that the store has just as they are. A Cassandra table is always read.

        So is a source that may share readings with one that has changed, since those go with the changed one.
        """
        self.known = known
        self.files = self._without_forgotten(self.files)
        self.table_days = [day._replace(forgotten=known.forgotten) for day in self.table_days]
        known.follow_renames(self.files)
        options = {source: self.options_of(source) for source in (*self.files, *self.table_days)}
        unread = {source: own for source, own in options.items() if not known.holds(source, own)}
        to_read = {source.source_id for source in unread} | known.sharing_readings_with(unread)
        self.files = [file for file in self.files if file.source_id in to_read]
        self.table_days = [day for day in self.table_days if day.source_id in to_read]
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
        if not self.zone and self.table_days and not self.files:
            self._guess_zone_from_table(spark)
        ingested = hold(self._read_in(spark, self.zone or self.guessed_zone))
        self._kept_search.finish(ingested.raw)
        unchecked_roads = None if self.is_checked else self.roads
        if self.zone and not unchecked_roads:
            return ingested
        sample = ingested.sample()
        if unchecked_roads:
            check_overlap(sample, unchecked_roads, self.options_of(self.sources[0]).crs)
        if not self.zone:
            self.zone = zone_of(sample)
            if self.zone and self.zone != self.guessed_zone:
                ingested.release()
                return hold(self._read_in(spark, self.zone))
        return ingested

    def _guess_zone_from_table(self, spark: SparkSession) -> None:
        """A wrong guess would have the whole table read twice."""
        sources, rows = self._frames_of_days()[0]
        options = {source.source_id: self.options_of(source) for source in sources.values()}
        with suppress(InputError):  # its first rows may all be bad; the whole table is judged later
            first_rows = ingest_sources(spark, [], [Frame(sources, rows.limit(SAMPLE_SIZE))], options)
            self.guessed_zone = zone_of(first_rows.sample()) or self.guessed_zone
            first_rows.release()

    def _find_files(self, kinds: InputsByKind) -> tuple[list[Source], list[str]]:
        ids = IdCache(self.settings.store) if self.settings.store else None
        files, passed_over = find_sources(kinds.paths, self.options.choice.named_by_file, ids)
        files = [self._identified(file, ids) for file in files]
        if ids:
            ids.save()
        for address in kinds.addresses:
            logs, others = find_remote(address)
            files += logs
            passed_over += others
        return list({file.source_id: file for file in files}.values()), passed_over

    def _identified(self, file: Source, ids: IdCache | None) -> Source:
        """A file's name is part of its id if it gives the vehicle, and a stored file has its own options for that."""
        named_by_file = self.options_of(file).choice.named_by_file
        if named_by_file == self.options.choice.named_by_file:
            return file
        (same_file,), _ = find_sources([file.path], named_by_file, ids)
        return file._replace(source_id=same_file.source_id)

    def _open_table(self, address: str) -> OwnTable:
        stored = self.known.versions_at(address)
        return OwnTable(address, self.settings, self._options_after(stored[0].options if stored else None).choice)

    def _sum_days(self, table: SparkTable) -> TableDays:
        choice = self._options_after(self.known.last_options_of_table(table.name)).choice
        return TableDays(table, choice, Window.of(self.settings.from_date, self.settings.to_date, self.zone))

    def _check_samples(self) -> None:
        files_by_options = defaultdict(list)
        is_all = not self.tables and not self.spark_tables
        for file in self.files:
            options = self.options_of(file)
            if file.remote and self.known.holds(file, options):  # not even a sample of it is fetched again
                self.has_positions |= bool(self.known.stored[file.source_id].rows)
                is_all = False
            else:
                files_by_options[options].append(file)
        for options, files in files_by_options.items():
            self._check_sample(files, options, is_all=is_all and len(files_by_options) == 1)

    def _check_sample(self, files: Sequence[Source], options: ReadOptions, *, is_all: bool) -> None:
        new_files = [file for file in files if file.source_id not in self.known.stored]
        sample, sample_by_file, is_whole = survey_files(files, options, self.known.stored.values())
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
        frames = self._frames_of_days()
        for table in self.tables:
            frames.append(Frame({0: table.source}, table.read(spark, window).withColumn("part", F.lit(0))))
        options = {source.source_id: self.options_of(source) for source in self.sources}
        return ingest_sources(spark, self.files, frames, options)

    def _frames_of_days(self) -> list[Frame]:
        frames = []
        for table in self.spark_tables:
            if days := [day for day in self.table_days if day.source_id in table.day_of]:
                frames.append(table.read(days))
        return frames
