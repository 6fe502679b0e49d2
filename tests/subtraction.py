"""Look for sums and differences of published cells that describe too few vehicles, by linear algebra."""

from itertools import combinations

import numpy as np


def isolated(cells, vehicles, least):
    """Some vehicles, fewer than `least`, about which alone a sum or difference of the cells tells; or None.

    `cells` has a row for each published figure, and a column for each pass, whose vehicle is in `vehicles`. A
    combination that is not zero, but is zero on all other vehicles' passes, exists if those passes have a lower rank.
    """
    cells, vehicles = np.array(cells, float).reshape(-1, len(vehicles)), np.asarray(vehicles)
    if not len(cells):
        return None
    _, values, right = np.linalg.svd(cells, full_matrices=False)
    basis = right[values > 1e-9]
    distinct = np.unique(vehicles)
    for few in combinations(distinct, min(least - 1, len(distinct))):
        # The basis is orthonormal, so such a combination has all of its length on these vehicles' passes.
        own = basis[:, np.isin(vehicles, few)]
        if own.size and np.linalg.norm(own, 2) > 1 - 1e-9:
            return few
    return None
