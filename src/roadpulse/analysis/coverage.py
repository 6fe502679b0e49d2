"""What a store's measures cover: the dates and the vehicles. It holds counts, and no vehicle's id."""

from dataclasses import dataclass
from datetime import date, timedelta

import numpy as np
import pandas as pd

from roadpulse.analysis.study import Study
from roadpulse.core.days import days_in
from roadpulse.core.stages import MEASURE, PIVOT, ROUTE, AnyStage
from roadpulse.spark.batches import rebatch


@dataclass(frozen=True)
class Coverage:
    """The counts for the page's header."""

    dates: list[date]  # the local days on which a tour began or ended, in order
    vehicles: int
    has_stale_days: bool  # some days have changed since the measures were made, and are not in the dates or vehicles


def coverage(study: Study) -> Coverage:
    """The coverage of the measures, on the dates of the study."""
    stages: list[AnyStage] = [ROUTE, PIVOT, MEASURE]
    stale_days = [day for stage in stages for day in study.manifest.require(stage).stale_days]
    vehicles: set[str] = set()
    dates: set[date] = set()
    for batch in rebatch(study.store.tables.scan("tours", ["vehicle_id", "start", "end", "first_fix"]), last_cut=len):
        tours = batch.filter(~np.isin(days_in(batch["first_fix"]), stale_days)).to_pandas()
        for window in study.dates.windows(study.zone):
            own = tours[(tours["end"] >= window.start) & (tours["start"] < window.end)]
            start = own["start"].clip(lower=window.start)
            end = own["end"].clip(upper=window.end - timedelta(milliseconds=1))
            vehicles.update(own.vehicle_id.unique())
            local_times = pd.concat([start, end]).dt.tz_convert(study.zone).dt.tz_localize(None)
            dates.update(local_times.dt.normalize().drop_duplicates().dt.date)
    return Coverage(sorted(dates), len(vehicles), bool(stale_days))
