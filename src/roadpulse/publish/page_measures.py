"""The page's measures as arrays of cells by roads. A withheld cell looks like one that nobody drove."""

from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np
import pyarrow.compute as pc
from scipy.sparse import csr_array

from roadpulse.algorithms.measures.formulas import speed_kmh
from roadpulse.analysis.grid import Grid, Positions
from roadpulse.analysis.privacy import is_public, privacy_columns, public_columns
from roadpulse.analysis.study import Study
from roadpulse.core.compiled import Array
from roadpulse.core.periods import ALL_DAYS, DAY_KINDS, HOUR_NAMES, WHOLE_DAY
from roadpulse.core.stages import MEASURE
from roadpulse.publish.page_encoding import FIRST_SPEED, NOT_SHOWN, UNKNOWN, narrowed, speed_codes, whole_numbers
from roadpulse.publish.page_roads import choose_roads
from roadpulse.storage.versions import Withheld

KEYS = ["segment_id", "days", "period"]
COLUMNS = [*KEYS, *privacy_columns("measures"), "passes", "distance_m", "time_s", "speed_kmh", "travel_time_index"]
WHOLE_DAY_SPEEDS = ["low_kmh", "high_kmh", "p15_kmh", "p85_kmh", "free_flow_kmh"]
MOST_CHANNELS = 8


@dataclass(frozen=True)
class Channel:
    """A sensor channel that roads can be coloured by."""

    name: str
    unit: str
    low: float  # the ends of its colour scale
    high: float


class RoadMeasures:
    """The roads of the page, the measures of those that have a speed, and their sums over groups of roads."""

    def __init__(self, study: Study) -> None:
        # This table is by far the largest thing that the page reads, so it is neither copied nor kept.
        rows = study.read("measures", COLUMNS)
        is_shown = is_public(rows, study.settings.min_vehicles).to_numpy()
        rows = public_columns(rows, study.settings.min_vehicles)
        has_speed = is_shown & rows["speed_kmh"].is_valid().to_numpy()
        published_ids = pc.unique(rows["segment_id"].filter(has_speed)).to_numpy()
        self.roads = choose_roads(study.segments, published_ids)

        # With speeds on one kind of day alone, there is nothing to choose between.
        has_every_kind = len(pc.unique(rows["days"].filter(has_speed))) == len(DAY_KINDS)
        self.day_kinds = list(DAY_KINDS) if has_every_kind else [ALL_DAYS]
        self.cells = [cell for cell in study.cells if cell.days in self.day_kinds]
        shown_ids = self.roads.index[self.roads.is_published].to_numpy()
        grid = self.grid = Grid(shown_ids, [(cell.days, cell.period) for cell in self.cells])

        def public(column: str) -> Array:
            return rows[column].to_numpy()[is_shown]

        every_position = grid.positions(rows)
        positions = Positions(every_position.cell[is_shown], every_position.segment[is_shown])
        self.speeds = grid.filled(positions, speed_codes(public("speed_kmh")), NOT_SHOWN)
        self.index_tenths = grid.filled(positions, whole_numbers(10 * public("travel_time_index")), UNKNOWN)
        self.passes = grid.filled(positions, narrowed(public("passes")), 0)
        self.distance_m = grid.filled(positions, public("distance_m"), 0)
        self.time_s = grid.filled(positions, public("time_s"), 0)
        self.has_speed = self.speeds >= FIRST_SPEED

        hours = [grid.cells.index((ALL_DAYS, hour)) for hour in HOUR_NAMES]
        is_hour = np.isin(every_position.cell, hours)
        self.withheld = Withheld(study.settings.min_vehicles, int(is_hour.sum()), int((is_hour & ~is_shown).sum()))

    def arrays(self) -> dict[str, Array]:
        """The speed, the travel time index in tenths, and the passes, in every cell."""
        return {"speeds": self.speeds, "index_tenths": self.index_tenths, "passes": self.passes}

    def group_arrays(self, groups: Sequence[Array]) -> dict[str, Array]:
        """For each group of road numbers: its speed in every cell, and the percent of its length that has one."""
        road = np.concatenate([np.zeros(0, int), *groups])
        group = np.repeat(np.arange(len(groups)), [len(roads) for roads in groups])
        all_members = csr_array((np.ones(len(road)), (group, road)), (len(groups), len(self.roads)))
        members, lengths_m = all_members[:, : len(self.grid.ids)], self.roads.length_m.to_numpy()

        def summed(values: Array) -> Array:
            return np.array([members @ in_one_cell for in_one_cell in values])

        distance_m, time_s = summed(self.distance_m), summed(self.time_s)
        speeds = speed_codes(speed_kmh(distance_m, np.where(time_s > 0, time_s, np.nan)))
        measured_m = summed(self.has_speed * lengths_m[: len(self.grid.ids)])
        return {
            "group_speeds": np.where(summed(self.passes) > 0, speeds, NOT_SHOWN).astype(np.uint16),
            "group_percents": np.rint(100 * measured_m / (all_members @ lengths_m)).astype(np.uint8),
        }


def whole_day_arrays(study: Study, ids: Array, day_kinds: Sequence[str]) -> dict[str, Array]:
    """The figures that the page has only for all hours together, with a row for each kind of day."""
    columns = [*KEYS, *WHOLE_DAY_SPEEDS, "planning_time_index", "dense_share"]
    rows = study.public("measures", columns, period=[WHOLE_DAY])
    grid = Grid(ids, [(days, WHOLE_DAY) for days in day_kinds])
    positions = grid.positions(rows)
    speeds = {name: grid.filled(positions, speed_codes(rows[name].to_numpy()), NOT_SHOWN) for name in WHOLE_DAY_SPEEDS}
    return speeds | {
        "vehicles": grid.filled(positions, narrowed(rows["vehicles"].to_numpy()), 0),
        "planning_tenths": grid.filled(positions, whole_numbers(10 * rows["planning_time_index"].to_numpy()), UNKNOWN),
        "dense_percents": grid.filled(positions, whole_numbers(100 * rows["dense_share"].to_numpy()), UNKNOWN),
    }


def channel_arrays(study: Study, grid: Grid) -> tuple[list[Channel], dict[str, Array]]:
    """The sensor channels that cover the most cells, and their arrays, such as `channel_0_mean` for the first."""
    if not study.manifest.require(MEASURE).result.has_channels:
        return [], {}
    public = study.public("channel_measures")
    commonest = public["channel"].to_pandas().sort_values().value_counts().index[:MOST_CHANNELS]
    channels, arrays = [], {}
    for number, name in enumerate(sorted(commonest)):
        rows = public.filter(pc.field("channel") == name)
        positions = grid.positions(rows)
        for column in ("count", "mean", "min", "max"):
            values = rows[column].to_numpy().astype(np.float32)
            arrays[f"channel_{number}_{column}"] = grid.filled(positions, values, np.nan)
        low, high = np.percentile(rows["mean"], [2, 98])
        unit = study.manifest.unit_of(name)
        channels.append(Channel(name, unit or "", low, high))
    return channels, arrays
