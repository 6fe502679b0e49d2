"""The page's measures as arrays of cells by roads. A withheld cell looks like one that nobody drove."""

from collections.abc import Iterable, Sequence
from dataclasses import dataclass

import numpy as np
import pandas as pd
import pyarrow.compute as pc
from scipy.sparse import csr_array

from roadpulse.algorithms.measures.formulas import speed_kmh
from roadpulse.analysis.grid import Grid
from roadpulse.analysis.study import Study
from roadpulse.core.compiled import Array
from roadpulse.core.periods import ALL_DAYS, DAY_KINDS, WHOLE_DAY
from roadpulse.core.stages import MEASURE
from roadpulse.publish.page_encoding import FIRST_SPEED, NOT_SHOWN, UNKNOWN, narrowed, speed_codes, whole_numbers
from roadpulse.publish.page_roads import choose_roads

KEYS = ["segment_id", "days", "period"]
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

    def __init__(self, study: Study, shown: Sequence[Array]) -> None:
        """`shown` holds arrays of SHOWN records."""

        def timed(field: str) -> Array:
            """The distinct values among the rows that have a speed."""
            return np.unique(np.concatenate([pd.unique(rows[field][rows["speed"] >= FIRST_SPEED]) for rows in shown]))

        self.roads = choose_roads(study.segments, timed("segment_id"))
        # With speeds on one kind of day alone, there is nothing to choose between.
        has_every_kind = len({study.cells[number].days for number in timed("cell")}) == len(DAY_KINDS)
        self.day_kinds = list(DAY_KINDS) if has_every_kind else [ALL_DAYS]
        self.cells = [cell for cell in study.cells if cell.days in self.day_kinds]
        shown_ids = self.roads.index[self.roads.is_published]
        self.grid = Grid(shown_ids.to_numpy(), [(cell.days, cell.period) for cell in self.cells])

        shape = len(self.cells), len(shown_ids)
        self.speeds = np.full(shape, NOT_SHOWN, np.uint16)
        self.index_tenths = np.full(shape, UNKNOWN, np.uint16)
        self.passes = np.zeros(shape, np.min_scalar_type(max(rows["passes"].max(initial=0) for rows in shown)))
        self.distance_m, self.time_s = np.zeros(shape), np.zeros(shape)
        for rows in shown:
            self._fill(rows, shown_ids.get_indexer(rows["segment_id"]))

    def _fill(self, rows: Array, road: Array) -> None:
        is_on_page = (road >= 0) & (rows["cell"] < len(self.cells))  # the cells of all days come first
        rows = rows.compress(is_on_page)
        places = np.ravel_multi_index((rows["cell"], road[is_on_page]), self.speeds.shape)
        self.speeds.put(places, rows["speed"])
        self.index_tenths.put(places, rows["index_tenths"])
        self.passes.put(places, rows["passes"])
        self.distance_m.put(places, rows["distance_m"])
        self.time_s.put(places, rows["time_s"])

    def arrays(self) -> dict[str, Array]:
        """The speed, the travel time index in tenths, and the passes, in every cell."""
        return {"speeds": self.speeds, "index_tenths": self.index_tenths, "passes": self.passes}

    def group_arrays(self, groups: Sequence[Array]) -> dict[str, Array]:
        """For each group of road numbers: its speed in every cell, and the percent of its length that has one."""
        road = np.concatenate([np.zeros(0, int), *groups])
        group = np.repeat(np.arange(len(groups)), [len(roads) for roads in groups])
        all_members = csr_array((np.ones(len(road)), (group, road)), (len(groups), len(self.roads)))
        members, lengths_m = all_members[:, : len(self.grid.ids)], self.roads.length_m.to_numpy()

        def summed(values: Iterable[Array]) -> Array:
            return np.array([members @ in_one_cell for in_one_cell in values])

        distance_m, time_s = summed(self.distance_m), summed(self.time_s)
        speeds = speed_codes(speed_kmh(distance_m, np.where(time_s > 0, time_s, np.nan)))
        measured_m = summed((codes >= FIRST_SPEED) * lengths_m[: len(codes)] for codes in self.speeds)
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
