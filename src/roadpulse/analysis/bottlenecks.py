"""The stretches of road that cost the fleet the most delay. `stretches.py` grows them."""

from collections.abc import Sequence

import geopandas as gpd
import numpy as np
import pandas as pd
import shapely

from roadpulse.algorithms.measures.formulas import LEAST_FREE_FLOW_PASSES, speed_kmh
from roadpulse.algorithms.measures.roll_up import INDICES, roll_up
from roadpulse.analysis.empty import too_few_vehicles, why_no_speeds, with_reason
from roadpulse.analysis.naming import compass_point
from roadpulse.analysis.stretches import Stretch, StretchFinder
from roadpulse.analysis.study import Study
from roadpulse.core.periods import DAY_SLOTS, HOUR_NAMES

COLUMNS = [
    "rank", "name", "street", "length_m", "passes", "speed_kmh", "delay_s", "delay_per_pass_s", "travel_time_index",
    "starts", "ends", "worst_hour", "peak_speed_kmh", "lon", "lat", "segment_ids", "geometry",
]  # fmt: skip
SEEDS_A_STRETCH = 40  # small seeds may grow into large stretches, so many more are tried than are asked for
LEAST_DELAY_PER_PASS_S = 1.0  # a log cannot show less
FLOWING_KMH = 90.0  # traffic that is this fast is not held up, however fast the quickest drive
PEAK_RATIO = 1.25  # an hour is a peak only if it is this much slower than the stretch's better hours
SLOTS_AN_HOUR = DAY_SLOTS // 24
HOURLY_COLUMNS = ["segment_id", "days", "period", "passes", "distance_m", "time_s", "delay_s", "dense_share", *INDICES]


def bottlenecks(study: Study, days: str, period: str, count: int) -> gpd.GeoDataFrame:
    """The `count` stretches with the most delay in the period, the costliest first.

    `peak_speed_kmh` is for the hours from `starts` to `ends`. The other figures are for the period.
    """
    return bottlenecks_by_days(study, [days], period, count)[days]


def bottlenecks_by_days(study: Study, day_kinds: Sequence[str], period: str, count: int) -> dict[str, gpd.GeoDataFrame]:
    """The same for each of several kinds of day, whose hours are read together."""
    rows = {days: study.measures(days, [period]) for days in day_kinds}
    stretches = {days: _worst_stretches(rows[days], study.segments, count) for days in day_kinds}
    ids = {segment.segment_id for own in stretches.values() for stretch in own for segment in stretch}
    hourly = study.public("measures", HOURLY_COLUMNS, days=day_kinds, period=HOUR_NAMES, segment_id=ids)
    hourly_rows = hourly.sort_by("segment_id").to_pandas()
    return {
        days: _table(study, days, period, stretches[days], rows[days], hourly_rows[hourly_rows.days == days])
        for days in day_kinds
    }


def _worst_stretches(rows: pd.DataFrame, segments: pd.DataFrame, count: int) -> list[Stretch]:
    grown = StretchFinder(rows, segments).grow(SEEDS_A_STRETCH * count)
    return sorted(filter(_holds_traffic_up, grown), key=_delay_s, reverse=True)[:count]


def _table(
    study: Study, days: str, period: str, stretches: list[Stretch], rows: pd.DataFrame, hourly_rows: pd.DataFrame
) -> gpd.GeoDataFrame:
    """A row for each stretch, from the measures of the period and from those of the hours."""
    if not stretches:
        return with_reason(gpd.GeoDataFrame(columns=COLUMNS, crs="EPSG:4326"), _why_none(study, days, period, rows))
    rank_of = {segment.segment_id: rank for rank, stretch in enumerate(stretches, 1) for segment in stretch}
    totals, hourly = (
        roll_up(own.assign(rank=own.segment_id.map(rank_of)).dropna(subset="rank"), ["rank", "period"])
        for own in (rows, hourly_rows)
    )
    is_in_period = np.isin(np.arange(24), [slot // SLOTS_AN_HOUR % 24 for slot in study.slots_of(days, period)])
    details = []
    for rank, stretch in enumerate(stretches, 1):
        hours = hourly[hourly["rank"] == rank].set_index("period").reindex(HOUR_NAMES)
        details.append(_describe(study, stretch) | _peak(hours, is_in_period))
    table = totals.sort_values("rank", ignore_index=True).drop(columns="passes").join(pd.DataFrame(details))
    return gpd.GeoDataFrame(table.astype({"rank": int})[COLUMNS], crs="EPSG:4326")


def _delay_s(stretch: Stretch) -> float:
    return sum(segment.delay_s for segment in stretch)


def _delay_per_pass_s(stretch: Stretch) -> float:
    """Some passes cover only a part of a segment, so the delay is scaled to one drive over its whole length."""
    return sum(segment.delay_s * segment.length_m / segment.distance_m for segment in stretch if segment.distance_m)


def _holds_traffic_up(stretch: Stretch) -> bool:
    """Some delay follows from the mere scatter of speeds, since free flow is a percentile of them."""
    is_ever_slow = any(min(segment.speed_kmh, segment.p15_kmh) < FLOWING_KMH for segment in stretch)
    return is_ever_slow and _delay_per_pass_s(stretch) >= LEAST_DELAY_PER_PASS_S


def _why_none(study: Study, days: str, period: str, public: pd.DataFrame) -> str:
    if public.empty:
        return why_no_speeds(study, days, [period])
    if (public.delay_s > 0).any():
        return "No road slowed its traffic by a second or more for each pass."
    delays = study.read("measures", ["delay_s"], days=[days], period=[period]).to_pandas().delay_s
    if (delays > 0).any():
        return too_few_vehicles(study, "No road with a delay was driven")
    if delays.isna().all():
        return (
            f"No road has the {LEAST_FREE_FLOW_PASSES} passes that a free-flow speed needs, so no delay is known. "
            "`roadpulse measure --free-flow limit` takes the speed limits instead."
        )
    return "No road was slower than its free-flow speed."


def _describe(study: Study, stretch: Stretch) -> dict[str, object]:
    ids = [segment.segment_id for segment in stretch]
    street = stretch[0].street
    line = shapely.linestrings(shapely.get_coordinates(study.segments.geometry[ids]))
    name = f"{street} {compass_point(line)}bound"
    for word, node in (("from", stretch[0].from_node), ("to", stretch[-1].to_node)):
        if crossing := _crossing_street(study.segments, node, street):
            name += f" {word} {crossing}"
    middle = line.interpolate(0.5, normalized=True)
    return {
        "name": name,
        "street": street,
        "length_m": round(sum(segment.length_m for segment in stretch)),
        "passes": max(segment.passes for segment in stretch),
        "delay_per_pass_s": round(_delay_per_pass_s(stretch), 1),
        "lon": round(middle.x, 6),
        "lat": round(middle.y, 6),
        "segment_ids": ids,
        "geometry": shapely.remove_repeated_points(line),
    }


def _crossing_street(segments: pd.DataFrame, node: int, street: str) -> str | None:
    touches_node = (segments.from_node.to_numpy() == node) | (segments.to_node.to_numpy() == node)
    return min(set(segments["name"][touches_node].dropna()) - {street}, default=None)


def _peak(hours: pd.DataFrame, is_in_period: np.ndarray) -> dict[str, object]:
    """The hours around the costliest in which the index stays over halfway up from the stretch's better hours."""
    index = hours.travel_time_index.to_numpy(float)
    delay_s = hours.delay_s.where(is_in_period).to_numpy(float)
    if np.isnan(delay_s).all():
        return {"starts": None, "ends": None, "worst_hour": None, "peak_speed_kmh": np.nan}
    worst = int(np.nanargmax(delay_s))
    usual = np.nanpercentile(index, 25, method="lower")
    has_peak = index[worst] >= PEAK_RATIO * usual
    least_index = (usual + index[worst]) / 2 if has_peak else 0  # with no peak, every hour with a speed counts
    first, end = _hours_around(worst, is_slow=index >= least_index)
    peak = hours.iloc[np.arange(first, end) % 24]
    return {
        "starts": f"{first % 24:02}:00",
        "ends": f"{(end - 1) % 24 + 1:02}:00",
        "worst_hour": f"{worst:02}:00",
        "peak_speed_kmh": speed_kmh(peak.distance_m.sum(), peak.time_s.sum()),
    }


def _hours_around(hour: int, is_slow: np.ndarray) -> tuple[int, int]:
    """The first slow hour in a row with that one, and the hour after the last. They may reach over midnight."""
    if is_slow.all():
        return 0, 24
    first, end = hour, hour + 1
    while is_slow[(first - 1) % 24]:
        first -= 1
    while is_slow[end % 24]:
        end += 1
    return first, end
