"""Make the model of travel times from a store, and ask it a question."""

from collections.abc import Callable, Hashable, Iterable

import numpy as np
import pandas as pd
import pyarrow as pa

from roadpulse.algorithms.travel.calibration import Calibration
from roadpulse.algorithms.travel.model import TravelModel
from roadpulse.analysis.empty import why_no_speeds, with_reason
from roadpulse.analysis.grid import cell_numbers
from roadpulse.analysis.privacy import anonymities, privacy_columns
from roadpulse.analysis.selection import Selection, ask
from roadpulse.analysis.study import Study
from roadpulse.analysis.trip_sample import sample_trips
from roadpulse.core.compiled import Array
from roadpulse.core.periods import ALL_DAYS, WHOLE_DAY
from roadpulse.core.speeds_file import CELLS, MOST_VEHICLES, NO_SPEED, PERIODS, SPEED_STEPS_PER_KMH

_last_model: dict[Hashable, TravelModel] = {}


def uncalibrated_model(study: Study) -> TravelModel:
    """The model of the study's published speeds on the whole map, which gives their plain sums."""
    return TravelModel.of(study.roads, speed_arrays(study.within(None)), study.settings.min_vehicles)


def travel_model(study: Study) -> TravelModel:
    """The same, calibrated on the trips of the study's dates. That takes seconds, so the last store's model is kept."""
    versions = study.manifest.history.versions
    if study.is_part or not versions:
        return _calibrated_model(study)
    # The newest version's file is named after its content, which is these very speeds and trips.
    key = versions[-1].speeds_file, study.roads.file, study.clock, study.settings.min_vehicles
    model = _last_model.get(key)
    if model is None:
        _last_model.clear()
        model = _last_model[key] = _calibrated_model(study)
    return model


def _calibrated_model(study: Study) -> TravelModel:
    return uncalibrated_model(study).fitted_to(sample_trips(study), study.clock)


def ask_model(
    study: Study, selection: Selection, question: Callable[[TravelModel], pd.DataFrame], *, is_calibrated: bool = True
) -> pd.DataFrame:
    """Return the question's answer on the model of each part of the selection. With no published speed there is none.

    A trip need not have one value in the column of --split, so all values share the whole store's calibration.
    """
    shared = travel_model(study).calibration if selection.split and is_calibrated else Calibration()

    def answer(part: Study) -> pd.DataFrame:
        model = travel_model(part) if is_calibrated and not selection.split else uncalibrated_model(part)
        rows = question(model._replace(calibration=shared) if selection.split else model)
        if model.router.speeds.has_observations:
            return rows
        return with_reason(rows[:0], why_no_speeds(part, ALL_DAYS, [WHOLE_DAY]))

    return ask(study.within(None), selection, answer)


def speed_arrays(study: Study) -> dict[str, Array]:
    """The arrays of `core.speeds_file`. They hold the withheld cells too, with the anonymity that tells them."""
    columns = ["segment_id", "days", "period", "speed_kmh", "passes", *privacy_columns("measures")]
    return _speed_arrays_of(study.pieces("measures", columns, period=PERIODS))


def as_speed_arrays(rows: pa.Table) -> dict[str, Array]:
    """The same, of some rows of `measures` for the hours and the whole day."""
    return _speed_arrays_of([rows])


def _speed_arrays_of(pieces: Iterable[pa.Table]) -> dict[str, Array]:
    narrow_pieces = list(map(_narrowed, pieces))
    ids = np.unique(np.concatenate([pd.unique(piece["segment_id"]) for piece in narrow_pieces]))
    shape = len(ids), len(CELLS)
    arrays = {
        name: np.full(shape, empty, narrow_pieces[0][name].dtype)
        for name, empty in {"speed": NO_SPEED, "passes": 0, "vehicles": 0, "anonymity": 0}.items()
    }
    for piece in narrow_pieces:
        places = np.ravel_multi_index((np.searchsorted(ids, piece["segment_id"]), piece["cell"]), shape)
        for name, array in arrays.items():
            array.put(places, piece[name])
    return {"segment_id": ids} | arrays


def _narrowed(rows: pa.Table) -> dict[str, Array]:
    """The columns in the file's own types, which take a third of the memory."""
    steps = np.rint(SPEED_STEPS_PER_KMH * rows["speed_kmh"].to_numpy()).clip(0, NO_SPEED - 1)
    return {
        "segment_id": rows["segment_id"].to_numpy(),
        "cell": cell_numbers(rows, CELLS).astype(np.uint8),
        "speed": np.nan_to_num(steps, nan=NO_SPEED).astype(np.uint16),
        "passes": rows["passes"].to_numpy().astype(np.uint32),
        "vehicles": rows["vehicles"].to_numpy().clip(0, MOST_VEHICLES).astype(np.uint16),
        "anonymity": anonymities(rows).to_numpy().clip(0, MOST_VEHICLES).astype(np.uint16),
    }
