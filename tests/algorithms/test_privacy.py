"""The privacy rule on random fleets, against an exhaustive search for a difference that isolates someone."""

from datetime import UTC, date, datetime

import numpy as np
import pyarrow as pa
import pytest

from roadpulse.algorithms.measures.sums import PASS
from roadpulse.algorithms.privacy.anonymity import Sightings, anonymity_of
from roadpulse.core.periods import DAY_SLOTS, cells_of
from roadpulse.core.window import Window
from roadpulse.spark.blobs import to_blocks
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


def test_the_sums_of_a_comparison_isolate_nobody_beside_the_published_cells():
    ranges = [Window.between(date(1970, 1, first), date(1970, 1, last), "UTC") for first, last in ((1, 2), (5, 5))]
    whole_day = next(cell for cell in CELLS if cell.period == "day")
    fleets = [fleet(seed, passes=60, vehicles=8, days=5) for seed in range(40)]
    segment_id = np.repeat(np.arange(40), 60)
    _, vehicle, hours, slot = map(np.concatenate, zip(*fleets, strict=True))
    blocks = to_blocks(PASS, segment_id, 1, segment_id=segment_id, vehicle=vehicle, bin=60 * hours, slot=slot)
    revealing = pa.Table.from_batches(privacy._find_revealing(CELLS, whole_day, ranges, 3, [blocks]))["segment_id"]
    leaking = set()
    for number, sightings in enumerate(fleets):
        rows, anonymities = rated(sightings, CELLS)
        if isolated([*rows[anonymities >= 3], sightings.bin < 48, sightings.bin >= 96], sightings.vehicle, 3):
            leaking.add(number)
    assert set() < leaking <= set(revealing.to_pylist()) < set(range(40))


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
