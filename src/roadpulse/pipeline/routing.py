"""The stages on the map, `roads` and `route`, between the store and their functions in `stages`."""

import math
from collections import Counter
from collections.abc import Collection
from dataclasses import replace
from functools import reduce

from pyspark.sql import DataFrame
from pyspark.sql import functions as F

from roadpulse.algorithms.matching.graphhopper.router import GraphHopper
from roadpulse.algorithms.matching.matcher import Matcher
from roadpulse.algorithms.matching.paths import Router
from roadpulse.algorithms.roads.map_files import map_format
from roadpulse.algorithms.timing.delay_profile import DelayProfile
from roadpulse.algorithms.timing.holdout import held_out_error
from roadpulse.core.days import DAY_MS, EVERY_DAY, DaySelection
from roadpulse.core.settings import Settings
from roadpulse.core.stage_results import OutsideMap, RoadsResult, RouteResult
from roadpulse.core.stages import CLEAN, INGEST, ROUTE, TOURS
from roadpulse.pipeline.pinning import has_enough_rows, stays_pinned
from roadpulse.pipeline.run import Outcome, Run
from roadpulse.readers.overlap import MANY_OUTSIDE, check_overlap, find_outside
from roadpulse.spark.lineage import materialized
from roadpulse.stages.overview import sample_positions
from roadpulse.stages.route import CalibrationPlan, Routed, calibrate_costs, plan_calibration, route_tours
from roadpulse.stages.segments import segments

MOST_SAMPLED_DAYS = 14  # in which to look for fixes outside the map


def router_of(settings: Settings) -> Router:
    """The router that --router and the --graphhopper options describe."""
    if settings.router == "builtin":
        return Matcher()
    return GraphHopper(
        settings.graphhopper_url,
        settings.graphhopper_profile,
        settings.graphhopper_key,
        settings.graphhopper_connections,
        settings.graphhopper_points,
    )


def roads(run: Run, _: DaySelection) -> Outcome[RoadsResult]:
    """Write the map's segments, and keep a copy of the map so that later runs need no --map."""
    run.write("segments", segments(run.spark, run.network))
    name = f"map-{run.map_digest}.{map_format(run.map_file)}"  # osmium tells the format by the ending
    run.store.files.put(name, run.map_file)
    return Outcome(EVERY_DAY, RoadsResult(segments=len(run.network), map_file=name))


def route(run: Run, days: DaySelection) -> Outcome[RouteResult]:
    """Route those days' new tours, or all tours if the road costs have to be calibrated again."""
    outcome = _route_stale(run, days)
    result = outcome.result
    result.is_pinned = has_enough_rows(run)
    result.outside_map = _outside_map(run, result)
    return outcome


def _outside_map(run: Run, result: RouteResult) -> OutsideMap | None:
    """Only a store with many fixes off the roads pays for a look at them, and only at some of its days."""
    if result.rows.get("off_road", 0) <= MANY_OUTSIDE / 2 * run.manifest.require(TOURS).result.fixes_in_tours:
        return None
    days = run.manifest.require(CLEAN).result.days
    spread_days = days[:: math.ceil(len(days) / MOST_SAMPLED_DAYS)]
    return find_outside(sample_positions(run.read("fixes", spread_days)), run.network)


def _route_stale(run: Run, days: DaySelection) -> Outcome[RouteResult]:
    if days is EVERY_DAY:
        return Outcome(EVERY_DAY, _route_all(run, _plan_calibration(run, EVERY_DAY)))
    before = run.manifest.require(ROUTE).result
    change = "The days that teach which roads the fleet prefers have changed"
    if stays_pinned(run, before):
        if _would_teach(run, days, before):
            run.progress.tell(f"{change}. The store keeps what it has learned until you give --rebuild.")
    else:
        plan = _plan_calibration(run, EVERY_DAY)
        if list(plan or ()) != before.calibration_plan:
            run.progress.tell(f"{change}, so all are routed again.")
            return Outcome(EVERY_DAY, _route_all(run, plan))
    return Outcome(days, _route_days(run, days, before))


def _plan_calibration(run: Run, days: DaySelection) -> CalibrationPlan | None:
    is_calibrated = _learns(run) and not router_of(run.settings).uses_own_costs
    return plan_calibration(run.read("tours", days)) if is_calibrated else None


def _would_teach(run: Run, days: Collection[int], before: RouteResult) -> bool:
    """Whether a new calibration would rest on these days. No other days are read but those of the last one."""
    if not before.calibration_plan:
        return _plan_calibration(run, days) is not None
    last_day = CalibrationPlan(*before.calibration_plan).last_day
    if min(days) <= last_day:
        return True
    plan = _plan_calibration(run, {*days, *(day for day in run.manifest.require(CLEAN).result.days if day <= last_day)})
    return plan is None or plan.last_day != last_day


def _route_all(run: Run, plan: CalibrationPlan | None) -> RouteResult:
    run.size_partitions(run.rows_on(EVERY_DAY))
    fixes = run.cleaned.fixes if run.cleaned else run.read("fixes")
    tours = run.read("tours")
    if run.record.redone.get(INGEST.name) is not EVERY_DAY:  # or else every row was just checked against this map
        check_overlap(sample_positions(fixes), run.network, run.manifest.last_input.crs)
    costs_file = None
    if plan:
        costs_file = run.store_arrays("costs", {"cost_s": calibrate_costs(plan, fixes, tours, run.network, Matcher())})
    routed = _route(run, fixes, tours, costs_file, known_profile=None)
    profile_file = _store_profile(run, routed)
    _write(run, routed, EVERY_DAY)
    return RouteResult(
        rows=dict(+_count_rows(run, EVERY_DAY)),
        calibration_plan=list(plan or ()),
        costs_file=costs_file,
        delay_profile_file=profile_file,
        learned_from=run.manifest.require(TOURS).result.fixes_in_tours,
        is_whole=True,
        held_out=held_out_error(routed.delay_profile),
    )


def _route_days(run: Run, days: Collection[int], before: RouteResult) -> RouteResult:
    run.size_partitions(run.rows_on(days))
    fixes, tours = _unrouted_tours(run, days)
    new_fixes = tours.agg(F.sum("fixes")).collect()[0][0] or 0
    result = replace(before, is_whole=False)
    if before.delay_profile_file and new_fixes < before.learned_from:
        # The stored profile rests on more fixes than these tours hold, so it stays.
        known_profile = DelayProfile(**run.load_arrays(before.delay_profile_file))
        routed = _route(run, fixes, tours, before.costs_file, known_profile)
    else:
        routed = _route(run, fixes, tours, before.costs_file, known_profile=None)
        result.delay_profile_file = _store_profile(run, routed)
        result.learned_from = new_fixes
    result.held_out = held_out_error(routed.delay_profile)
    rows_on_other_days = Counter(before.rows) - _count_rows(run, days)
    _write(run, routed, days)
    result.rows = dict(rows_on_other_days + _count_rows(run, days))
    return result


def _learns(run: Run) -> bool:
    return run.settings.sharing == "learned"


def _route(
    run: Run, fixes: DataFrame, tours: DataFrame, costs_file: str | None, known_profile: DelayProfile | None
) -> Routed:
    cost_s = run.load_arrays(costs_file)["cost_s"] if costs_file else None
    router = router_of(run.settings)
    return run.hold(route_tours(fixes, tours, run.network, router, cost_s, learn=_learns(run), known=known_profile))


def _store_profile(run: Run, routed: Routed) -> str | None:
    return run.store_arrays("delay-profile", routed.delay_profile._asdict()) if _learns(run) else None


def _unrouted_tours(run: Run, days: Collection[int]) -> tuple[DataFrame, DataFrame]:
    """Their fixes and the tours. A tour that was routed has left a row by the day after its first fix."""
    days_and_next = {*days, *(day + 1 for day in days)}
    with_traversals = run.read("traversals", days_and_next).select("tour_id")
    with_unmatched = run.read("unmatched", days_and_next).select("tour_id")
    routed = with_traversals.union(with_unmatched).distinct()
    tours = materialized(run.read("tours", days).join(routed, "tour_id", "left_anti"))
    fixes = run.read("fixes", days).join(tours.select("vehicle_id"), "vehicle_id", "left_semi")
    return fixes, tours


def _write(run: Run, routed: Routed, days: DaySelection) -> None:
    tour_ids = None if days is EVERY_DAY else _tours_under_way(run, days)
    for table in ROUTE.outputs:
        rows: DataFrame = getattr(routed, table)
        if tour_ids is not None:  # an old row stays for as long as its tour does
            rows = rows.unionByName(run.read(table, days).join(tour_ids, "tour_id", "left_semi"))
        if table == "stops":  # those between tours belong to the stage before
            rows = rows.unionByName(run.read(table, days).where(F.col("tour_id").isNull()))
        run.write(table, rows, days)
    routed.release()


def _tours_under_way(run: Run, days: Collection[int]) -> DataFrame:
    """The ids of the tours that may have a row on those days. A tour may have begun any number of days before."""
    first, after_last = (F.timestamp_millis(F.lit(day * DAY_MS)) for day in (min(days), max(days) + 1))
    is_under_way = (F.col("last_fix") >= first) & (F.col("first_fix") < after_last)
    return materialized(run.read("tours").where(is_under_way).select("tour_id"))


def _count_rows(run: Run, days: DaySelection) -> Counter[str]:
    """The rows of each table, the untimed traversals and the unmatched fixes by reason, in one Spark job."""
    traversals = run.read("traversals", days)
    tables = {
        "traversals": traversals,
        "untimed": traversals.where(~F.col("timed")),
        "stops": run.read("stops", days).where(F.col("tour_id").isNotNull()),
        "breaks": run.read("breaks", days),
    }
    counts = [run.read("unmatched", days).groupBy("reason").count()]
    counts += [rows.agg(F.lit(table), F.count("*")) for table, rows in tables.items()]
    return Counter(dict(reduce(DataFrame.union, counts).collect()))
