"""The privacy rule on random fleets, against an exhaustive search for a difference that isolates someone."""

from datetime import UTC, datetime

import numpy as np
import pyarrow as pa
import pytest

from roadpulse.algorithms.privacy.anonymity import Sightings, anonymity_of
from roadpulse.algorithms.privacy.parts import anonymity_of_parts
from roadpulse.core.periods import DAY_SLOTS, cells_of
from roadpulse.stages import privacy

from subtraction import isolated
from without_spark import collected

CELLS = cells_of(None)


def fleet(seed, passes, vehicles, days=7, hours=(7, 8, 9, 17, 23), bin_quarters=4):
    """Passes over one segment, from a Thursday on. A few hours and vehicles are far busier than the rest."""
    random = np.random.default_rng(seed)
    day = random.integers(days, size=passes)
    hour = random.choice(hours, passes, p=random.dirichlet(np.ones(len(hours))))
    quarter = 4 * hour + random.integers(4, size=passes)
    vehicle = random.choice(vehicles, passes, p=random.dirichlet(np.ones(vehicles)))
    slot = quarter + DAY_SLOTS * np.isin(day % 7, (2, 3))
    return Sightings(np.zeros(passes, int), vehicle, (day * DAY_SLOTS + quarter) // bin_quarters, slot)


def rated(sightings, cells):
    """Each cell and bin that has a pass, as a row of ones for its passes; and their anonymities."""
    found = anonymity_of(sightings, cells)
    lowered = {number: anonymity for _, number, anonymity in found.lowered_bins.tolist()}
    rows = [np.isin(sightings.slot, list(cell.slots)) for cell in cells]
    anonymities = found.of_cells[0].tolist()
    for number in np.unique(sightings.bin):
        rows.append(sightings.bin == number)
        anonymities.append(lowered.get(number, len(set(sightings.vehicle[rows[-1]]))))
    is_driven = np.any(rows, axis=1)
    return np.array(rows)[is_driven], np.array(anonymities)[is_driven]


def test_the_search_finds_the_hour_that_the_day_less_the_others_gives():
    day, eight = [1, 1, 1, 1, 1], [1, 1, 1, 0, 0]
    assert isolated([day, eight], list("abcdd"), least=2) == ("d",)
    assert isolated([day, eight], list("abcde"), least=2) is None
    assert isolated([day, eight], list("abcde"), least=3) == ("d", "e")


@pytest.mark.parametrize(
    ("periods", "options"),
    [
        (None, {"passes": 12, "vehicles": 8, "days": 1}),
        (None, {"passes": 40, "vehicles": 9}),
        (None, {"passes": 120, "vehicles": 5}),
        (None, {"passes": 80, "vehicles": 8, "bin_quarters": 1}),
        ({"school": "weekday 7:30-8:30", "early": "7-9:15"}, {"passes": 100, "vehicles": 8}),
        (None, {"passes": 60, "vehicles": 8, "bin_quarters": 8}),
        (None, {"passes": 400, "vehicles": 6, "bin_quarters": 96, "days": 50, "hours": range(24)}),  # drops moves
    ],
)
def test_no_sum_or_difference_isolates_too_few_vehicles(periods, options):
    leaks_of_a_plain_threshold = 0
    for seed in range(1500 // options["passes"]):
        sightings = fleet(seed, **options)
        rows, anonymities = rated(sightings, cells_of(periods))
        vehicles = np.array([len(set(sightings.vehicle[row])) for row in rows])
        assert (anonymities.min() >= 1, anonymities.max()) == (True, vehicles.max())
        for least in (2, 3, 4):
            assert isolated(rows[anonymities >= least], sightings.vehicle, least) is None, (seed, least)
        leaks_of_a_plain_threshold += isolated(rows[vehicles >= 3], sightings.vehicle, 3) is not None
    assert leaks_of_a_plain_threshold


def test_on_weekdays_every_withheld_cell_would_isolate_someone():
    withheld = 0
    for seed in range(30):
        sightings = fleet(seed, passes=40, vehicles=9, days=2)
        rows, anonymities = rated(sightings, CELLS)
        for row in rows[anonymities < 3]:
            assert isolated([*rows[anonymities >= 3], row], sightings.vehicle, 3), seed
            withheld += len(set(sightings.vehicle[row])) >= 3
    assert withheld > 30


def test_the_day_stays_and_then_the_hours_with_the_most_vehicles():
    hour = np.repeat([6, 7, 8, 12], [1, 4, 6, 3])
    found = anonymity_of(Sightings(np.zeros(14, int), np.arange(14), hour, 4 * hour), CELLS)
    shown = {cell.period for cell, anonymity in zip(CELLS, found.of_cells[0], strict=True) if anonymity >= 3}
    assert shown == {"day", "h07", "h08"}


def test_each_channel_is_rated_by_its_own_vehicles():
    """Three vehicles read both channels at 8:00. At 9:00 they all read "dust", but only one reads "temp"."""
    rows = [(name, vehicle, hour) for name in ("dust", "temp") for hour in (8, 9) for vehicle in range(3)][:-2]
    channel, vehicle, hour = map(np.array, zip(*rows, strict=True))
    columns = {"segment_id": [7] * 10, "channel": channel, "vehicle": vehicle, "bin": 60 * hour, "slot": 4 * hour}
    tables, _ = collected(privacy._rate_readings(CELLS, [pa.record_batch(columns)]))
    shown = tables["cells"].to_pandas().query("days == 'all' and anonymity >= 3").groupby("channel").period.agg(set)
    assert shown.to_dict() == {"dust": {"h08", "h09", "day", "morning_peak", "off_peak"}, "temp": {"day"}}
    eight = datetime(1970, 1, 1, 8, tzinfo=UTC)
    assert tables["bin_anonymity"].to_pylist() == [
        {"segment_id": 7, "channel": "temp", "bin_start": eight, "anonymity": 1}
    ]


def parts_of(sightings, kind, seed):
    """Each pass's part: by its date, by a state that any vehicle may have, or by a line that each vehicle keeps to."""
    random = np.random.default_rng(seed)
    day = sightings.bin * 7 // (sightings.bin.max() + 1)
    return {
        "dates": np.isin(day, (0, 1, 2, 5)) * 1,
        "two ranges": np.array([1, 1, 1, 0, 2, 2, 0])[day],
        "hired": random.choice([1, 2], len(day), p=random.dirichlet([3, 3])),
        "lines": 1 + sightings.vehicle % 3,
        "hired on dates": (day < 5) * random.choice([1, 2, 3], len(day), p=[0.5, 0.45, 0.05]),
    }[kind]


def rated_parts(sightings, part, cells, lowest, min_vehicles):
    """The same as `rated`, for the parts."""
    found = anonymity_of_parts(sightings, part, cells, anonymity_of(sightings, cells), lowest, min_vehicles)
    lowered = {(pair, number): anonymity for pair, number, anonymity in found.lowered_bins.tolist()}
    rows, anonymities = [], []
    for pair, own in enumerate(part == number for number in np.unique(part[part > 0])):
        rows += [own & np.isin(sightings.slot, list(cell.slots)) for cell in cells]
        anonymities += found.of_cells[pair].tolist()
        for number in np.unique(sightings.bin[own]):
            rows.append(own & (sightings.bin == number))
            anonymities.append(lowered.get((pair, number), len(set(sightings.vehicle[rows[-1]]))))
    is_driven = np.any(rows, axis=1)
    return np.array(rows)[is_driven], np.array(anonymities)[is_driven]


@pytest.mark.parametrize("kind", ["dates", "two ranges", "hired", "lines", "hired on dates"])
@pytest.mark.parametrize(
    ("periods", "options"),
    [
        (None, {"passes": 40, "vehicles": 10, "hours": (7, 8, 17)}),
        ({"school": "weekday 7:30-8:30"}, {"passes": 150, "vehicles": 12}),
        (None, {"passes": 100, "vehicles": 9, "bin_quarters": 8}),
        (None, {"passes": 1000, "vehicles": 10, "days": 40}),  # drops moves
    ],
)
def test_no_part_isolates_too_few_vehicles_beside_the_whole_and_the_other_parts(kind, periods, options):
    cells, shown_of_parts = cells_of(periods), 0
    for seed in range(max(600 // options["passes"], 1)):
        sightings = fleet(seed, **options)
        part = parts_of(sightings, kind, seed)
        rows, anonymities = rated(sightings, cells)
        lowest = 3 - seed % 2
        outputs = {least: rated_parts(sightings, part, cells, lowest, least) for least in range(lowest, 5)}
        for least in outputs:
            # Beside them stand the outputs of every higher --min-vehicles.
            shown = [own[ratings >= higher] for higher, (own, ratings) in outputs.items() if higher >= least]
            every_row = np.unique(np.vstack([rows[anonymities >= least], *shown]), axis=0)
            assert isolated(every_row, sightings.vehicle, least) is None, (seed, least)
        shown_of_parts += (outputs[3][1] >= 3).sum()
    assert shown_of_parts


def test_a_part_that_is_the_whole_shows_what_the_whole_does():
    for seed in range(10):
        sightings = fleet(seed, passes=60, vehicles=9)
        _, of_part = rated_parts(sightings, np.ones(60, int), CELLS, 3, 3)
        assert (of_part >= 3).tolist() == (rated(sightings, CELLS)[1] >= 3).tolist()


def test_on_a_busy_road_both_parts_keep_every_hour_although_each_bin_is_too_thin_to_split():
    day, hour, seat = (values.ravel() for values in np.mgrid[:28, :24, :4])
    vehicle = (7 * day + 11 * hour + seat) % 40
    slot = 4 * hour + DAY_SLOTS * np.isin(day % 7, (2, 3))
    sightings = Sightings(np.zeros(len(day), int), vehicle, 24 * day + hour, slot)
    found = anonymity_of_parts(sightings, 1 + seat % 2, CELLS, anonymity_of(sightings, CELLS), 3, 3)
    assert found.of_cells.min() == 3


def test_where_every_bin_has_enough_vehicles_nothing_is_withheld():
    day, hour, vehicle = (values.ravel() for values in np.mgrid[:14, :24, :3])
    slot = 4 * hour + DAY_SLOTS * np.isin(day % 7, (2, 3))
    _, anonymities = rated(Sightings(np.zeros(len(day), int), vehicle, 24 * day + hour, slot), CELLS)
    assert set(anonymities) == {3}


def test_a_segments_cells_depend_neither_on_the_order_of_rows_nor_on_other_segments():
    own, other = fleet(1, 80, 9), fleet(2, 50, 20, days=9)
    both = [np.concatenate(pair) for pair in zip(own._replace(segment=own.segment + 1), other, strict=True)]
    order = np.random.default_rng(1).permutation(130)
    alone, mixed = anonymity_of(own, CELLS), anonymity_of(Sightings(*(column[order] for column in both)), CELLS)
    assert alone.of_cells[0].tolist() == mixed.of_cells[1].tolist()
    lowered = mixed.lowered_bins[mixed.lowered_bins["segment"] == 1]
    assert alone.lowered_bins[["bin", "anonymity"]].tolist() == lowered[["bin", "anonymity"]].tolist() != []
