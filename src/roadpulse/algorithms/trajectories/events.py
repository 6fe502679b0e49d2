"""Events, which are what `queues` and `ranks` compare between vehicles, and the buckets in which they are judged.

A bucket is four hours in a cube of 20 km. Cubes know no poles and no antimeridian. An event is judged in the bucket in
which it begins, its home, and is copied as evidence into the others that it can bear on.
"""

from typing import NamedTuple

import numpy as np

from roadpulse.core.compiled import Array, Record, kernel, lean_kernel

# The kinds of event. `ranks` judges the three kinds of wait, which `waits` defines, by the three kinds after them.
MOVE = 0
MOVE_UP = 1  # a move on the way into or out of a creep, which is no through traffic
HALT = 2
HELD = 3  # a halt that looks like a queue on its own track, or lies right before traffic lights
CREEP = 4
LINGER = 5
HANG_ABOUT = 6
CREEP_MARK = 7  # a moment at which a vehicle was in a creeping queue
SLOW_MARK = 8  # one at which it was slow, but not for that long
LOG_END = 9  # a moment at which a log began or ended with a vehicle lingering
VISIT = 10  # a halt after which the vehicle turned back; it is no jam, but is evidence like any other
EVENT = np.dtype(
    [
        ("bucket", "<i8"),  # the number of the bucket that holds this copy
        ("vehicle", "<i8"),  # a hash of its id
        ("start_ms", "<i8"),
        ("end_ms", "<i8"),
        # The place of a halt, the middle of a move, or the start of a wait. It is in metres from the corner of the
        # bucket's cube, so that 32 bits hold it to a millimetre.
        ("xyz", "<f4", 3),
        ("vector", "<f4", 3),  # the heading of a halt as a unit vector, or the whole of a move or a wait in metres
        ("pace_s", "<f4"),  # the usual time between the device's reports, for a halt
        ("kind", "<u2"),
        ("is_home", "<u2"),  # 1 if it begins in this bucket
    ]
)

MINUTE_MS = 60_000
LONGEST_JAM_MS = 30 * MINUTE_MS  # a longer halt is parking
SLOT_MS = 15 * MINUTE_MS

BUCKET_MS = 4 * 3_600_000
BUCKET_M = 20_000.0
# These are primes, so that neighbouring buckets go to different tasks.
CUBES = 643  # on each axis, which is enough for the earth
SPANS = 1_000_003  # of time


class Reach(NamedTuple):
    """How far from its start an event can bear on one that is judged."""

    before_ms: int
    after_ms: int
    metres: float


@kernel
def copy_into_buckets(events: Array, xyz: Array, reach: Reach) -> Array:
    """Return a copy of each EVENT for every bucket within its reach, with `bucket`, `xyz` and `is_home` filled in.

    The argument `xyz` has the events' places in earth-centred metres.

    Example:
        copies = copy_into_buckets(halts, halt_xyz, Reach(before_ms=60_000, after_ms=60_000, metres=150.0))
    """
    count = 0
    for row in range(len(events)):
        xs, ys, zs, spans = _within_reach(events[row], xyz[row], reach)
        count += len(xs) * len(ys) * len(zs) * len(spans)
    copies = np.empty(count, EVENT)
    count = 0
    for row in range(len(events)):
        xs, ys, zs, spans = _within_reach(events[row], xyz[row], reach)
        for x in xs:
            for y in ys:
                for z in zs:
                    for span in spans:
                        copies[count] = events[row]
                        _put_in_bucket(copies[count], xyz[row], (x, y, z), span)
                        count += 1
    return copies


@lean_kernel
def _within_reach(event: Record, xyz: Array, reach: Reach) -> tuple[range, range, range, range]:
    """The numbers of the cubes on each axis, and of the spans of time."""
    first_span = (event["start_ms"] - reach.before_ms) // BUCKET_MS
    last_span = (event["start_ms"] + reach.after_ms) // BUCKET_MS
    return (
        range(_cube(xyz[0] - reach.metres), _cube(xyz[0] + reach.metres) + 1),
        range(_cube(xyz[1] - reach.metres), _cube(xyz[1] + reach.metres) + 1),
        range(_cube(xyz[2] - reach.metres), _cube(xyz[2] + reach.metres) + 1),
        range(first_span, last_span + 1),
    )


@lean_kernel
def _cube(coordinate_m: float) -> int:
    return int(np.floor(coordinate_m / BUCKET_M))


@lean_kernel
def _put_in_bucket(event: Record, xyz: Array, cube: tuple[int, int, int], span: int) -> None:
    bucket = 0
    is_home = span == event["start_ms"] // BUCKET_MS
    for axis in range(3):
        bucket = bucket * CUBES + cube[axis] + CUBES // 2
        is_home &= cube[axis] == _cube(xyz[axis])
        event["xyz"][axis] = xyz[axis] - cube[axis] * BUCKET_M
    event["bucket"] = bucket * SPANS + span + 1
    event["is_home"] = is_home


def of_kinds(events: Array, *kinds: int) -> Array:
    """Return the events of these kinds.

    Example:
        halts = of_kinds(events, HALT, HELD)
    """
    wanted_bits = sum(1 << kind for kind in kinds)  # several times as quick as np.isin
    return events.compress((wanted_bits >> events["kind"]) & 1)
