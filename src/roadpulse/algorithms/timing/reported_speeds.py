"""Bend a leg's time to fit the speeds that the device reported at its two ends.

With nothing else known, the best path between two positions and speeds is a cubic Hermite spline. We lay that cubic
over the time that the delay profile has shared, and not over distance. So a wait stays at its junction, and only grows
or shrinks. The cubic never turns back while both of its slopes are at most 3 (Fritsch and Carlson, 1980).
"""

import numpy as np

from roadpulse.core.compiled import lean_kernel

END_SHARE = 0.15  # a reported speed is compared with the shared time over this much of the leg's length
STANDING_MPS = 1.0
STANDING_RATE = 0.3  # the wait of a vehicle that stands at its fix is partly in the shared time already
STEEPEST_RATE = 3.0
HALVING_WAIT_S = 25.0  # a speed says little of the road beyond a halt, so this much waiting halves its effect
BISECTIONS = 16


@lean_kernel
def rate_at_end(speed_mps: float, seconds_per_m: float, wait_s: float) -> float:
    """Return how many times as fast as the shared time says the vehicle was at one end of a leg. NaN gives 1.

    `wait_s` is the waiting that the profile has placed inside the leg. The more there is, the nearer to 1 the result.
    """
    if np.isnan(speed_mps):
        return 1.0
    rate = STANDING_RATE if speed_mps < STANDING_MPS else min(speed_mps * seconds_per_m, STEEPEST_RATE)
    return 1 + (rate - 1) / (1 + (wait_s / HALVING_WAIT_S) ** 2)


@lean_kernel
def bend_time(share: float, start_rate: float, end_rate: float) -> float:
    """Return the share of a leg's time at which the vehicle reached the place that it otherwise would at `share`."""
    if start_rate == 1 and end_rate == 1:
        return share
    low, high = 0.0, 1.0
    for _ in range(BISECTIONS):
        time = (low + high) / 2
        left = 1 - time
        progress = time + time * left * ((start_rate - 1) * left - (end_rate - 1) * time)
        if progress < share:
            low = time
        else:
            high = time
    return (low + high) / 2
