"""How each segment's speed changed between two ranges of dates, and whether that is more than noise.

Each hour of the day is compared with the same hour, and the hours' paces are averaged with the same weights on both
sides. The change gets a t-test, and the Benjamini-Hochberg procedure bounds the false discoveries among all segments.
"""

import geopandas as gpd
import numpy as np
import pandas as pd
from scipy import stats

from roadpulse.algorithms.measures.formulas import interpolation_scale
from roadpulse.analysis.empty import too_few_vehicles, with_reason
from roadpulse.analysis.selection import Selection, open_division
from roadpulse.analysis.study import Study
from roadpulse.core.dates import ALL_DATES, Dates
from roadpulse.core.errors import SettingsError, StoreError
from roadpulse.core.periods import HOUR_NAMES, WHOLE_DAY

FALSE_DISCOVERY_RATE = 0.05
LEAST_CHANGE = 0.05  # a smaller one is never called significant
LEAST_DEGREES = 10  # of freedom; with fewer, no error is given
LEAST_VARIATION = 0.02  # a few passes may agree by chance
# The standard error of interpolation, as a share of `interpolation_scale`. Two ranges that are logged alike err alike,
# so most of it cancels in a change.
INTERPOLATION_ERROR = 0.3
INTERPOLATION_CORRELATION = 0.9
LEAST_SEGMENTS = 50  # from which the scatter of all changes tells how days differ anyway

INTERPOLATED_BY = ["leg_s", "time_s", "distance_m", "passes"]
SUMS = ["passes_before", "passes_after", "speed_kmh_before", "speed_kmh_after"]
COMPARED = ["segment_id", "period", "vehicles", "anonymity", "speed_kmh", "variation", *INTERPOLATED_BY]


def compare(study: Study, before: Dates, after: Dates, days: str, period: str, selection: Selection) -> pd.DataFrame:
    """Each segment's change of speed between two sets of local days, the significant slowdowns first."""
    study.check_period(days, period)
    sides = [dates & (selection.dates or ALL_DATES) for dates in (before, after)]
    if not all(dates.ranges for dates in sides):
        raise SettingsError("--dates leaves one of the two ranges without a day.")
    if (sides[0] & sides[1]).ranges:
        raise SettingsError("The two ranges share a day, and a pass cannot be on both sides.")
    # Each hour is compared with the same hour, or a range with more night in it would seem faster.
    strata = HOUR_NAMES if period == WHOLE_DAY else [period]
    answers = []
    driven: set[Dates] = set()
    with open_division(study, sides, selection.split) as parts:
        for both in parts.studies:
            old, new = (part.read("measures", COMPARED, days=[days], period=[*strata, period]) for part in both)
            driven.update(dates for dates, rows in zip(sides, (old, new), strict=True) if len(rows))
            answers.append(_changes(study, old.to_pandas(), new.to_pandas(), period, strata))
        if undriven := [dates for dates in sides if dates not in driven]:
            raise StoreError(f"{study.store.name} has no passes in that period on {undriven[0]}.")
        return parts.joined(answers)


def _changes(study: Study, old: pd.DataFrame, new: pd.DataFrame, period: str, strata: list[str]) -> gpd.GeoDataFrame:
    least = study.settings.min_vehicles
    changes = study.on_roads(judge_changes(old, new, period, strata, least)).sort_values(
        ["significant", "change", "segment_id"], ascending=[False, True, True], ignore_index=True
    )
    # The ranges' passes and speeds could be subtracted from published cells. A ratio of two paces cannot.
    withheld = pd.concat([rows[(rows.period == period) & (rows.anonymity < least)] for rows in (old, new)])
    is_withheld = changes.segment_id.isin(withheld.segment_id)
    changes = changes.astype({"passes_before": "Int64", "passes_after": "Int64"})
    changes = changes.assign(**{name: changes[name].mask(is_withheld) for name in SUMS})
    if not changes.empty:
        return changes
    if judge_changes(old, new, period, strata, least=1).empty:
        return with_reason(changes, "No road was driven at the same time of day in both ranges.")
    return with_reason(changes, too_few_vehicles(study, when="in both ranges"))


def judge_changes(
    before: pd.DataFrame, after: pd.DataFrame, period: str, strata: list[str], least: int
) -> pd.DataFrame:
    """A row for each segment that `least` vehicles drove in both ranges, from the rows of `measures` for each range.

    `strata` are the periods that are compared one with another: the hours, or just the period itself.
    """
    both = before.merge(after, on=["segment_id", "period"], suffixes=("_before", "_after"))
    whole = both[both.period == period].set_index("segment_id")
    paired = both[both.period.isin(strata) & (both.speed_kmh_before > 0) & (both.speed_kmh_after > 0)]
    is_public = pd.Series(True, whole.index)
    for side, rows in (("before", before), ("after", after)):
        is_public &= _fewest_vehicles(whole, paired, rows[rows.period.isin(strata)], side) >= least
    sums = _weighted_sums(paired).reindex(whole.index[is_public])

    log_change = np.log(sums.pace_before / sums.pace_after)
    error = _standard_error(log_change, sums, whole)
    p_value = pd.Series(2 * stats.t.sf(abs(log_change / error), sums.degrees), sums.index).dropna()
    adjusted_p = pd.Series(stats.false_discovery_control(p_value) if len(p_value) else [], p_value.index, float)
    margin = stats.t.ppf(0.975, sums.degrees) * error
    change = np.expm1(log_change)
    shown = whole.loc[sums.index, SUMS]
    return shown.assign(
        change=change.round(3),
        change_low=np.expm1(log_change - margin).round(3),
        change_high=np.expm1(log_change + margin).round(3),
        p_value=p_value,
        significant=(adjusted_p.reindex(sums.index) <= FALSE_DISCOVERY_RATE) & (abs(change) >= LEAST_CHANGE),
    ).reset_index()


def _fewest_vehicles(whole: pd.DataFrame, paired: pd.DataFrame, strata_rows: pd.DataFrame, side: str) -> pd.Series:
    """A lower bound on the vehicles in the paired hours, which may be fewer than those of the whole period."""
    in_paired = paired[f"vehicles_{side}"].groupby(paired.segment_id)
    in_unpaired = strata_rows.groupby("segment_id").vehicles.sum() - in_paired.sum()
    in_busiest_hour = in_paired.max().reindex(whole.index)
    return np.fmax(in_busiest_hour, whole[f"vehicles_{side}"] - in_unpaired.reindex(whole.index))


def _weighted_sums(paired: pd.DataFrame) -> pd.DataFrame:
    # By distance, or an hour whose one pass ended just inside the segment would count like any other.
    weight = 1 / (1 / paired.distance_m_before + 1 / paired.distance_m_after)
    terms = {
        "weight": weight,
        "pace_before": weight * (1 / paired.speed_kmh_before),
        "pace_after": weight * (1 / paired.speed_kmh_after),
        "variance": weight**2 * (1 / paired.passes_before + 1 / paired.passes_after),
        "degrees": paired.passes_before + paired.passes_after - 2,
    }
    return pd.DataFrame(terms).groupby(paired.segment_id).sum()


def _standard_error(log_change: pd.Series, sums: pd.DataFrame, whole: pd.DataFrame) -> pd.Series:
    # The variation is that of the whole period: within an hour there are too few passes to meet the rare long waits.
    variation = np.fmax(whole.variation_before, whole.variation_after).reindex(sums.index).clip(LEAST_VARIATION)
    sampling = (variation * np.sqrt(sums.variance) / sums.weight).where(sums.degrees >= LEAST_DEGREES)
    error = np.sqrt(sampling**2 + _interpolation_variance(whole).reindex(sums.index))
    scores = (log_change / error).dropna()
    if len(scores) >= LEAST_SEGMENTS:
        error *= max(stats.median_abs_deviation(scores, scale="normal"), 1)
    return error


def _interpolation_variance(whole: pd.DataFrame) -> pd.Series:
    """Of the change. It is large if the ranges were logged at different rates, which alone shifts the speeds."""
    before, after = (
        INTERPOLATION_ERROR * interpolation_scale(*(whole[f"{name}_{side}"] for name in INTERPOLATED_BY)).fillna(0)
        for side in ("before", "after")
    )
    return before**2 + after**2 - 2 * INTERPOLATION_CORRELATION * before * after
