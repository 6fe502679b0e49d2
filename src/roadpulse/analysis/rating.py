"""The privacy rule for what a question counts by itself, such as tours between zones or turns at a junction."""

from collections.abc import Sequence

import numpy as np
import pandas as pd

from roadpulse.algorithms.measures.totals import records
from roadpulse.algorithms.privacy.anonymity import LOWERED_BIN, Anonymity, Sightings, anonymity_of
from roadpulse.algorithms.privacy.parts import NO_PART, anonymity_of_parts
from roadpulse.analysis.stored_anonymity import RATED_COLUMNS, stored_ratings, stores_min_vehicles
from roadpulse.analysis.study import Study
from roadpulse.core.compiled import Array
from roadpulse.core.periods import WHOLE_DAY
from roadpulse.core.schemas import NO_CHANNEL


class Rater:
    """Judges the cells of some periods. Each method gives booleans, with a column for each of the periods.

    The `rows` have a `vehicle` and a `slot`. A `part` is numbered from 1, or is NO_PART for a row that is never shown.
    """

    def __init__(self, study: Study, days: str, periods: Sequence[str], least: int | None = None) -> None:
        for period in periods:
            study.check_period(days, period)
        names = [(cell.days, cell.period) for cell in study.cells]
        # The rule gives up a named period before its hours. Flows and turns are thin, and their peaks matter more than
        # their hours. With every cell named like a whole day, the rule keeps those with the most vehicles.
        self.cells = [cell._replace(period=WHOLE_DAY) for cell in study.cells]
        self.asked = [names.index((days, period)) for period in periods]
        self.least = least or study.settings.min_vehicles
        self.stores_own_least = stores_min_vehicles(study)

    def in_periods(self, rows: pd.DataFrame) -> Array:
        """Whether each row lies in each period."""
        return np.column_stack([np.isin(rows.slot, list(self.cells[cell].slots)) for cell in self.asked])

    def may_show_groups(self, rows: pd.DataFrame, group: Array, part: Array | None = None) -> Array:
        """Whether each row's group may be shown beside its other periods and kinds of day. Groups count from 0.

        With `part`, whether the row's part of its group may be shown beside the whole group and the other parts.
        """
        if self.least <= 1 or rows.empty:
            return self._everything(np.ones(len(rows), int) if part is None else part)
        undated = np.zeros(len(rows), np.int64)
        sightings = Sightings(group, rows.vehicle.to_numpy(), undated, rows.slot.to_numpy())
        whole = anonymity_of(sightings, self.cells)
        return self._shown(whole)[group] if part is None else self._may_show_parts(sightings, part, whole)

    def may_show_passes(self, study: Study, passes: pd.DataFrame, part: Array) -> Array:
        """Whether each pass's part of its segment may be shown, beside all that the study publishes on the segment.

        They must be all of the study's timed passes on their segments, with their `segment_id` and `bin`.
        """
        if self.least <= 1 or passes.empty:
            return self._everything(part)
        segment, segment_ids = pd.factorize(passes.segment_id.to_numpy())
        sightings = Sightings(segment, *(passes[name].to_numpy() for name in ("vehicle", "bin", "slot")))
        return self._may_show_parts(sightings, part, self._published(study, segment_ids, sightings))

    def _published(self, study: Study, segment_ids: Array, sightings: Sightings) -> Anonymity:
        ids = segment_ids.tolist()
        measures = study.read("measures", RATED_COLUMNS, segment_id=ids)
        bins = study.schema("bin_anonymity").empty_table()
        if study.store.tables.has("bin_anonymity"):  # store format 1 lacks it
            bins = study.read("bin_anonymity", segment_id=ids, channel=[NO_CHANNEL])
        ratings = stored_ratings(segment_ids, study.cells, measures, bins)
        driven = pd.DataFrame({"segment": sightings.segment, "bin": sightings.bin}).drop_duplicates()
        lowered = driven.assign(segment_id=segment_ids[driven.segment]).merge(ratings.lowered_bins)
        return Anonymity(ratings.of_cells, records(LOWERED_BIN, lowered.to_records(), "segment", "bin", "anonymity"))

    def _may_show_parts(self, sightings: Sightings, part: Array, whole: Anonymity) -> Array:
        is_shown, is_counted = self._everything(part), part != NO_PART
        if is_counted.any():
            found = anonymity_of_parts(sightings, part, self.cells, whole, self.stores_own_least, self.least)
            pair, _ = pd.factorize((sightings.segment * (part.max() + 1) + part)[is_counted], sort=True)
            is_shown[is_counted] = self._shown(found)[pair]
        return is_shown

    def _everything(self, part: Array) -> Array:
        return np.repeat((part != NO_PART)[:, None], len(self.asked), axis=1)

    def _shown(self, anonymity: Anonymity) -> Array:
        return anonymity.of_cells[:, self.asked] >= self.least
