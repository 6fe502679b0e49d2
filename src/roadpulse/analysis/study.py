"""A store as an analyst may see it: its last finished result, without the cells that too few vehicles drove."""

import warnings
from collections.abc import Callable, Iterable, Iterator, Sequence
from contextlib import closing, contextmanager
from copy import copy
from dataclasses import replace
from datetime import date
from functools import cached_property
from pathlib import Path
from typing import NamedTuple, Self

import geopandas as gpd
import numpy as np
import pandas as pd
import pyarrow as pa
import pyarrow.compute as pc
import shapely

from roadpulse.algorithms.roads.loading import load_roads
from roadpulse.algorithms.roads.network import Roads
from roadpulse.analysis.privacy import is_public, privacy_columns, public_columns
from roadpulse.core.clock import Clock
from roadpulse.core.compiled import Array
from roadpulse.core.dates import Dates
from roadpulse.core.days import milliseconds
from roadpulse.core.errors import LaggingAnswerWarning, SettingsError
from roadpulse.core.periods import DAY_KINDS, Cell, cells_of
from roadpulse.core.schemas import SCHEMAS
from roadpulse.core.settings import Settings
from roadpulse.core.stages import MEASURE, PIVOT, ROADS, ROUTE
from roadpulse.core.values import did_you_mean
from roadpulse.readers.zones import AreaSource, read_area
from roadpulse.spark.batches import rebatch
from roadpulse.storage.base import Store, WantedValues
from roadpulse.storage.manifest import Manifest
from roadpulse.storage.opening import open_store

MAP_MARGIN_DEG = 0.001  # a centreline may run beside the map's outermost road


class Area(NamedTuple):
    """--area: a shape in degrees, and the segments whose middles lie in it."""

    shape: shapely.Geometry
    segment_ids: frozenset[int]


class _HeldPeriod(NamedTuple):
    """The rows that `measures` has for one period, in an area or on the whole map."""

    period: str
    area: Area | None
    rows: pa.Table

    def has(self, area: Area | None, wanted: dict[str, WantedValues]) -> bool:
        return area is self.area and list(wanted.get("period", ())) == [self.period]


class Study:
    """What every question reads: the measures, the map, and the settings that they were made with."""

    is_part = False  # see `selection.py`
    area: Area | None = None
    _held: _HeldPeriod | None = None

    def __init__(self, store: Store, manifest: Manifest, settings: Settings) -> None:
        self.store = store
        self.manifest = manifest
        self.settings = settings
        self.measured_with = manifest.require(MEASURE).parameters
        self.zone = str(manifest.timezone)
        self.dates = Dates.of([(self.measured_with.from_date or date.min, self.measured_with.to_date or date.max)])

    @cached_property
    def cells(self) -> list[Cell]:
        """The periods that were measured, on each kind of day."""
        return cells_of(self.measured_with.periods)

    def covers(self, times: pa.Array | pa.ChunkedArray) -> Array:
        """Whether each of the times is on one of the study's dates."""
        return self.dates.hold(milliseconds(times), self.zone)

    def schema(self, table: str, columns: Sequence[str] | None = None) -> pa.Schema:
        """Those columns of a table, or all but the user's own."""
        return pa.schema([SCHEMAS[table].field(name) for name in columns or SCHEMAS[table].names])

    def scan(
        self, table: str, columns: Sequence[str] | None = None, **wanted: WantedValues
    ) -> Iterator[pa.RecordBatch]:
        """Stream the wanted rows of a table, whether they may be shown or not. A part gives only its own."""
        return self.store.tables.scan(table, columns or SCHEMAS[table].names, **self.narrowed(table, wanted))

    def narrowed(self, table: str, wanted: dict[str, WantedValues]) -> dict[str, WantedValues]:
        """The wanted values of a scan, with only the area's segments if there is an area and the table has segments."""
        if self.area is None or "segment_id" not in SCHEMAS[table].names:
            return wanted
        ids = self.area.segment_ids
        return wanted | {"segment_id": ids.intersection(wanted.get("segment_id", ids))}

    def within(self, area: AreaSource | None) -> Self:
        """The same study of another area, or with None of the whole map."""
        study = copy(self)
        study.area = None
        if area is not None:
            shape, segments = read_area(area), self.segments
            self.require_on_map("--area", np.array([shape]))
            is_inside = shapely.intersects_xy(shape, segments.lon, segments.lat)
            study.area = Area(shape, frozenset(segments.index[is_inside].tolist()))
        return study

    def is_in_area(self, lon: Array, lat: Array) -> Array:
        """Whether each point lies in the area. With no area, all do."""
        return shapely.intersects_xy(self.area.shape, lon, lat) if self.area else np.ones(len(lon), bool)

    def require_on_map(self, name: str, shapes: Array) -> None:
        """Raise a `SettingsError` if all of the user's shapes miss the map, as they do in a wrong coordinate system."""
        bounds = self.segments.total_bounds
        if not shapely.dwithin(shapes, shapely.box(*bounds), MAP_MARGIN_DEG).any():
            theirs, ours = (",".join(f"{side:.3f}" for side in box) for box in (shapely.total_bounds(shapes), bounds))
            raise SettingsError(f"{name} lies at {theirs}, and the map at {ours} (west, south, east, north).")

    def read(self, table: str, columns: Sequence[str] | None = None, **wanted: WantedValues) -> pa.Table:
        """What `scan` gives, as one table in memory."""
        schema = self.schema(table, columns)
        if table == "measures" and self._held and self._held.has(self.area, wanted):
            batches = only_wanted(self._held.rows.to_batches(), wanted)
            return pa.Table.from_batches((batch.select(schema.names) for batch in batches), schema)
        return pa.Table.from_batches(self.scan(table, columns, **wanted), schema)

    def pieces(self, table: str, columns: Sequence[str] | None = None, **wanted: WantedValues) -> Iterator[pa.Table]:
        """What `scan` gives, in tables of a handy size. There is at least one, which may be empty."""
        yield self.schema(table, columns).empty_table()
        for batch in rebatch(self.scan(table, columns, **wanted), last_cut=len):
            yield pa.table(batch)
        pa.default_memory_pool().release_unused()  # Arrow would keep what it read ahead into, which NumPy cannot use

    def holding(self, period: str, rows: pa.Table) -> Self:
        """The same study, which takes that period's measures from these rows. A scan would decode every period."""
        study = copy(self)
        study._held = _HeldPeriod(period, self.area, rows)
        return study

    def unrestricted(self) -> Self:
        """The same study with nothing withheld. It serves to tell why an answer is empty."""
        study = copy(self)
        study.settings = replace(self.settings, min_vehicles=1)
        return study

    @cached_property
    def segments(self) -> gpd.GeoDataFrame:
        """By segment id, with the nodes at their ends."""
        table = self.store.tables.read_small("segments").sort_by("segment_id")
        nodes = table["node_ids"].combine_chunks()
        first_node = nodes.offsets.to_numpy()
        segments = with_geometry(table.to_pandas()).assign(
            from_node=nodes.values.take(first_node[:-1]), to_node=nodes.values.take(first_node[1:] - 1)
        )
        return segments.set_index("segment_id")

    @property
    def map_file(self) -> Path:
        """The store's copy of the OpenStreetMap file."""
        return self.store.files.get(self.manifest.require(ROADS).result.map_file)

    @property
    def vehicle(self) -> str:
        """The kind of vehicle that the fleet was routed as."""
        return self.manifest.require(ROUTE).parameters.vehicle

    @cached_property
    def roads(self) -> Roads:
        """The map, ready for routing the fleet's kind of vehicle."""
        return load_roads(self.map_file, self.vehicle, version=self.manifest.require(ROADS).version)

    def public(self, table: str, columns: Sequence[str] | None = None, **wanted: WantedValues) -> pa.Table:
        """The wanted rows of a table that may be shown under --min-vehicles."""
        names = list(dict.fromkeys([*(columns or SCHEMAS[table].names), *privacy_columns(table)]))
        rows = self.read(table, names, **wanted)
        return public_columns(rows, self.settings.min_vehicles).filter(is_public(rows, self.settings.min_vehicles))

    def measures(self, days: str, periods: Sequence[str], **wanted: WantedValues) -> pd.DataFrame:
        """The public measures of those periods, by segment and period."""
        for period in periods:
            self.check_period(days, period)
        rows = self.public("measures", None, days=[days], period=periods, **wanted)
        return rows.sort_by([("segment_id", "ascending"), ("period", "ascending")]).to_pandas()

    def check_period(self, days: str, period: str) -> None:
        """Raise a `SettingsError` unless the store has measures for that period on those days."""
        if days not in DAY_KINDS:
            raise SettingsError(f"--days: {days!r} is not one of {', '.join(DAY_KINDS)}.")
        names = [cell.period for cell in self.cells if cell.days == days]
        if period not in names:
            raise SettingsError(
                f"There is no period {period!r} on {days} days{did_you_mean(period, names)}; "
                f"there are h00 to h23, {', '.join(names[24:])}."
            )

    def slots_of(self, days: str, period: str) -> frozenset[int]:
        """The quarter hours of the week that make up a period; see `core.periods`."""
        return next(cell.slots for cell in self.cells if cell.days == days and cell.period == period)

    @cached_property
    def clock(self) -> Clock:
        """The local clock that the measures and the bins were made by."""
        bin_width = self.manifest.require(PIVOT).parameters.bin_width
        return Clock.of(self.zone, bin_width, self.measured_with.weekend, self.measured_with.holidays)

    def on_roads(self, rows: pd.DataFrame) -> gpd.GeoDataFrame:
        """With each segment's name and line."""
        about = self.segments[["name", "road_class", "length_m", "geometry"]].reset_index()
        return about.merge(rows, on="segment_id")


def only_wanted(batches: Iterable[pa.RecordBatch], wanted: dict[str, WantedValues]) -> Iterator[pa.RecordBatch]:
    """Yield the rows in which each named column has one of the wanted values."""
    for batch in batches:
        for name, values in wanted.items():
            batch = batch.filter(pc.is_in(batch[name], pa.array(list(values), batch[name].type)))  # noqa: PLW2901
        yield batch


def _warn(message: str) -> None:
    warnings.warn(message, LaggingAnswerWarning, stacklevel=5)  # at the line that called the public function


@contextmanager
def open_study(
    settings: Settings, tell: Callable[[str], None] = _warn, *, area: AreaSource | None = None
) -> Iterator[Study]:
    """The study of the store that the settings name, which must be current. It is closed on leaving.

    Live messages never cease, so those that still wait are no reason to refuse. `tell` hears of them.
    """
    with closing(open_store(settings)) as store:
        manifest = store.manifest()
        manifest.require_current(MEASURE)
        if manifest.awaits_live_rows(MEASURE):
            tell("This answer lacks the messages that have come since the store was measured; a run takes them in.")
        yield Study(store, manifest, manifest.settings.fill(settings)).within(area)


def with_geometry(table: pd.DataFrame) -> gpd.GeoDataFrame:
    """The table with its WKB column `geometry` read as shapes."""
    return gpd.GeoDataFrame(table.assign(geometry=gpd.GeoSeries.from_wkb(table["geometry"])), crs="EPSG:4326")
