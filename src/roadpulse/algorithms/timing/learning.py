"""Learn the delay profile from the fleet's paths, in three rounds of counting. The method is our own.

A device reports by the clock. So the time around the fixes on a patch of road (about 12 m), divided by the passes over
it, measures how long a pass stays there. Where a patch has few fixes, its estimate is blended with those of its segment
and of similar patches, which statisticians call shrinkage.

1. The first round learns where time is spent.
2. The second shares every leg's time by that, and learns from the shares how long a pass waits on each patch and how
   fast it cruises on each way. It also lists the intervals in which several vehicles were late.
3. The third learns how waiting varies by the hour of the day, and decides which of those intervals were jams. It also
   tries the profile on fixes that the first two rounds did not see, and so chooses how far to trust it.

The second round is one step of expectation-maximisation. Further steps drift away from the truth.
"""

from collections.abc import Callable, Mapping

import numpy as np

from roadpulse.algorithms.roads.network import Roads
from roadpulse.algorithms.timing import tallies
from roadpulse.algorithms.timing.delay_profile import DAY_HOURS, DelayProfile, Rule, free_flow_profile
from roadpulse.algorithms.timing.driven import DrivenPatches
from roadpulse.algorithms.timing.holdout import LEAST_HELD_OUT, TALLY_KEYS, choose_rule, note_error
from roadpulse.algorithms.timing.patch_kinds import patch_kinds
from roadpulse.algorithms.timing.tallies import Tally
from roadpulse.core.arrays import ranges
from roadpulse.core.compiled import Array

LEAST_FIXES = 100  # from fewer, nothing is learned
# At first, cruising is taken to be at the map's speed, or at this share of the fleet's mean pace if that is quicker.
CRUISE_SHARE = 0.86
FIRST_WAIT_SHARE = 0.2  # of the cruising time: in the first round, a patch where nobody was seen waits this much
LAST_WAIT_SHARE = 0.02  # and afterward this much
# While the profile is learned, delay goes where it is expected. The worst queues would otherwise feed themselves.
LEARNING_RULE = Rule(trust=1.0, ordinary_share=np.inf, reports_standing=True)

# A prior is the amount of evidence that weighs as much as the broader estimate. These are for a patch's slowness,
KIND_PRIOR_FIXES = 20
SEGMENT_PRIOR_FIXES = 40
PATCH_PRIOR_FIXES = 10
# this for its waiting as shared,
WAIT_PRIOR_PASSES = 0.5
# these for cruising speed, in seconds of free-flow driving,
CLASS_PRIOR_S = 200
WAY_PRIOR_S = 10
# and these for the hours, in seconds of waiting.
SEGMENT_PRIOR_S = 20
HOUR_PRIOR_S = 100

# An interval is a jam if this many paths were late in it, and this many for each pass that was on time.
LEAST_LATE = 3
LATE_PER_ON_TIME = 5

# A segment's cost falls with (passes + POPULARITY_PRIOR_PASSES) to the power of POPULARITY_EXPONENT.
POPULARITY_PRIOR_PASSES = 5
POPULARITY_EXPONENT = 0.07

Totals = Mapping[int, Tally]  # by kind, added up over all paths
CountRound = Callable[[int, DelayProfile], Totals]  # runs one round, given its number and the profile so far


def learn(roads: Roads, count: CountRound, *, by_hour: bool = True) -> DelayProfile:
    """Return the fleet's delay profile, or the free-flow profile if there is too little to go by.

    `count` runs one round over all paths and adds up its tallies. Without `by_hour`, the third round is left out.

    Example:
        def count(round_, profile):
            return {tally.kind: tally for tally in tally_round(roads.graph, profile, round_, read_all_paths())}

        profile = learn(roads, count)
    """
    totals = count(tallies.PLACES, free_flow_profile(roads.graph))
    turned = totals[tallies.TURNED]
    profile = _learn_places(roads, totals, turned)
    if _is_free_flow(profile):
        # The third round is still needed to choose between free-flow time and distance.
        held_out_fixes = totals[tallies.HELD_OUT].of(TALLY_KEYS)[-1, 0]
        if by_hour and held_out_fixes >= LEAST_HELD_OUT:
            return choose_rule(profile, count(tallies.HOURS, profile)[tallies.HELD_OUT].of(TALLY_KEYS))
        return profile

    totals = count(tallies.SPEEDS, profile)
    profile = _learn_places(roads, totals, turned, shared_by=profile)
    if not by_hour:
        return profile

    profile, totals = _find_jams(profile, totals[tallies.LATE], count)
    profile = _learn_hours(profile, totals[tallies.WAITED])
    return choose_rule(profile, totals[tallies.HELD_OUT].of(TALLY_KEYS))


def learn_jam_intervals(known: DelayProfile, count: CountRound) -> DelayProfile:
    """Return a profile that was learned earlier, with the jams and the error of the paths that `count` runs over.

    Example:
        profile = learn_jam_intervals(stored_profile, count_new_days)
    """
    if _is_free_flow(known):
        return known
    totals = count(tallies.SPEEDS, known)
    profile, totals = _find_jams(known, totals[tallies.LATE], count)
    return note_error(profile, totals[tallies.HELD_OUT].of(TALLY_KEYS))


def learn_costs(roads: Roads, profile: DelayProfile) -> Array:
    """Return a new route cost in seconds for each segment, lower where the fleet is quick and where it often drives.

    Between sparse fixes, a route is likelier on such roads.

    Example:
        graph = roads.graph._replace(cost_s=learn_costs(roads, profile))
    """
    graph = roads.graph
    popularity = np.log(profile.passes + POPULARITY_PRIOR_PASSES)
    # Against the mean over all metres driven, so that the cost of a usual route stays as it was.
    mean_popularity = np.average(popularity, weights=profile.passes * graph.length_m + 1e-9)
    factor = profile.cruise_s / graph.free_s * np.exp(-POPULARITY_EXPONENT * (popularity - mean_popularity))
    return (graph.cost_s * factor).astype(np.float32)


def _is_free_flow(profile: DelayProfile) -> bool:
    return bool(profile.pace_s[0] == 0)


def _find_jams(profile: DelayProfile, late: Tally, count: CountRound) -> tuple[DelayProfile, Totals]:
    """Run the third round on the suspect intervals. Returns the profile with the real jams, and the round's totals."""
    suspects = late.keys[late.values[:, 0] >= LEAST_LATE]
    totals = count(tallies.HOURS, profile._replace(jam_intervals=suspects))
    evidence = totals[tallies.JAM_EVIDENCE]
    were_late, were_on_time = evidence.values.T
    is_jam = (were_late >= LEAST_LATE) & (were_late >= LATE_PER_ON_TIME * were_on_time)
    return profile._replace(jam_intervals=suspects[evidence.keys[is_jam]]), totals


def _learn_places(roads: Roads, totals: Totals, turned: Tally, shared_by: DelayProfile | None = None) -> DelayProfile:
    """Learn how long a pass stays on each patch.

    If the round has shared time by an earlier profile, the shares say how much of that is waiting.
    """
    graph = roads.graph
    seen = totals[tallies.SEEN]
    passed = totals[tallies.PASSED]
    patches = DrivenPatches.of(graph, seen, passed)
    driven = patches.segments

    # For each patch of the driven segments.
    passes = patches.passes(passed)
    free_s = patches.share_out(graph.free_s)
    passed_s = passes * free_s
    fixes, seen_ms = patches.values(seen)
    seen_s = seen_ms / 1000

    profile = free_flow_profile(graph)
    if shared_by is None and not _shows_queues(fixes, passed_s):
        return profile

    # Begin with the whole fleet's slowness. Refine it for each kind of patch, each segment and each patch in turn.
    pace_s = seen_s.sum() / fixes.sum()
    profile.passes[driven] = np.add.reduceat(passes, patches.patch_first[driven]) / patches.counts
    turning_share = turned.of(driven) / np.maximum(profile.passes[driven, None], 1)
    fleet_slowness = seen_s.sum() / passed_s.sum()
    of_kind = np.full(len(passes), fleet_slowness)
    for kind in patch_kinds(roads, driven, turning_share):
        of_kind = _refine(of_kind, seen_s, passed_s, kind, KIND_PRIOR_FIXES * pace_s)
    segment_row = patches.repeat(np.arange(len(driven)))
    of_segment = _refine(of_kind, seen_s, passed_s, segment_row, SEGMENT_PRIOR_FIXES * pace_s)
    patch_prior_s = PATCH_PRIOR_FIXES * pace_s
    slowness = of_segment * ((seen_s + patch_prior_s) / (passed_s * of_segment + patch_prior_s))

    cruise_s = graph.free_s * np.float32(min(CRUISE_SHARE * fleet_slowness, 1))
    if shared_by is not None:
        cruise_s = _learn_cruising(roads, totals[tallies.CRUISED])
    patch_cruise_s = patches.share_out(cruise_s)
    wait_s = np.maximum(slowness * free_s - patch_cruise_s, FIRST_WAIT_SHARE * patch_cruise_s)
    if shared_by is not None:
        queued_s, shared_passes = _shared_waiting(shared_by, totals, patches)
        wait_s = (queued_s + WAIT_PRIOR_PASSES * wait_s) / (shared_passes + WAIT_PRIOR_PASSES)
        wait_s += LAST_WAIT_SHARE * patch_cruise_s
    return profile._replace(
        patch_first=patches.patch_first,
        slowness=slowness.astype(np.float32),
        usual=of_kind.astype(np.float32),
        seen_s=seen_s.astype(np.float32),
        passed_s=passed_s.astype(np.float32),
        wait_sum_s=np.concatenate([[0], np.cumsum(wait_s)]),
        cruise_s=cruise_s,
        signal=roads.labels.signal.copy(),
        pace_s=np.array([pace_s]),
        rule=np.array(LEARNING_RULE, float),
    )


def _shared_waiting(shared_by: DelayProfile, totals: Totals, patches: DrivenPatches) -> tuple[Array, Array]:
    """The seconds of waiting that fell to each of these patches, and the passes over it.

    Passes over a whole segment were only counted for the segment. Their waiting lies where the profile expected it.
    """
    whole_ms, whole_passes = totals[tallies.WHOLE].of(patches.segments).T
    first, end = shared_by.patch_first[patches.segments], shared_by.patch_first[patches.segments + 1]
    usual_s = shared_by.wait_sum_s[end] - shared_by.wait_sum_s[first]
    ms_per_usual_s = np.divide(whole_ms, usual_s, out=np.zeros(len(usual_s)), where=whole_passes > 0)
    # A segment that the profile lacks has no whole passes, so it does not matter what is read for it here.
    patch_usual_s = np.diff(shared_by.wait_sum_s).take(ranges(first, patches.counts), mode="clip")
    queued_ms, passes_in_thousandths = patches.values(totals[tallies.QUEUED])
    queued_ms += patches.repeat(ms_per_usual_s) * patch_usual_s
    return queued_ms / 1000, passes_in_thousandths / 1000 + patches.repeat(whole_passes)


def _shows_queues(fixes: Array, passed_s: Array) -> bool:
    """Whether there are enough fixes, and they lie more unevenly on the patches than chance would put them.

    By chance alone a count varies as a Poisson variable does, so its squared deviation is about the count itself.
    """
    if fixes.sum() < LEAST_FIXES:
        return False
    if_even = passed_s * fixes.sum() / max(passed_s.sum(), 1)
    return bool(((fixes - if_even) ** 2).sum() > fixes.sum())


def _refine(slowness: Array, seen_s: Array, passed_s: Array, group: Array, prior_s: float) -> Array:
    """Scale the slowness of each group of patches by the time seen there over the time that it predicts.

    The prior is added to both times, so a group with little evidence keeps nearly the slowness that it had.
    """
    group_seen_s = np.bincount(group, seen_s)
    group_predicted_s = np.bincount(group, passed_s * slowness)
    factor = (group_seen_s + prior_s) / (group_predicted_s + prior_s)
    return slowness * factor[group]


def _learn_cruising(roads: Roads, cruised: Tally) -> Array:
    """The cruising seconds of each segment: its free-flow time, scaled for its class of road and then for its way.

    A whole way gets one factor, since a speed limit holds for all of it.
    """
    graph = roads.graph
    cruised_s, free_s = cruised.of(np.arange(len(graph.length_m))).T / 1000
    road_class = roads.labels.link_class[graph.segment_link]
    _, link_way_number = np.unique(roads.labels.link_way, return_inverse=True)
    way_number = link_way_number[graph.segment_link]

    slowness = np.full(len(free_s), (cruised_s.sum() + CLASS_PRIOR_S) / (free_s.sum() + CLASS_PRIOR_S))
    for group, prior_s in ((road_class, CLASS_PRIOR_S), (way_number, WAY_PRIOR_S)):
        slowness = _refine(slowness, cruised_s, free_s, group, prior_s)
    return (graph.free_s * slowness).astype(np.float32)


def _learn_hours(profile: DelayProfile, waited: Tally) -> DelayProfile:
    """Fit the waiting as shared to the waiting as expected: for each segment, each hour, and then each pair of them."""
    is_driven = np.diff(profile.patch_first) > 0
    hour_row = (np.cumsum(is_driven) * is_driven).astype(np.int32)
    hour, segment = np.divmod(waited.keys, len(hour_row))
    cell = hour_row[segment].astype(np.int64) * DAY_HOURS + hour
    cells = (np.count_nonzero(is_driven) + 1) * DAY_HOURS
    shared_s, usual_s = (np.bincount(cell, ms, cells).reshape(-1, DAY_HOURS) / 1000 for ms in waited.values.T)

    segment_shared_s = shared_s.sum(axis=1, keepdims=True)
    segment_usual_s = usual_s.sum(axis=1, keepdims=True)
    factor = (segment_shared_s + SEGMENT_PRIOR_S) / (segment_usual_s + SEGMENT_PRIOR_S)

    hour_shared_s = shared_s.sum(axis=0)
    hour_predicted_s = (usual_s * factor).sum(axis=0)
    factor = factor * (hour_shared_s + HOUR_PRIOR_S) / (hour_predicted_s + HOUR_PRIOR_S)

    factor *= (shared_s + HOUR_PRIOR_S) / (usual_s * factor + HOUR_PRIOR_S)
    return profile._replace(hour_row=hour_row, hour_factor=factor.astype(np.float32))
