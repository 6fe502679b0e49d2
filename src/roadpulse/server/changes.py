"""What a client that has cached one version's answers must drop for the next."""

import numpy as np
import pandas as pd

from roadpulse.analysis.crosswalk import changed_segments
from roadpulse.core.arrays import split_mix
from roadpulse.core.compiled import Array
from roadpulse.server.snapshot import Snapshot


def changes_between(old: Snapshot | None, new: Snapshot) -> pd.Series:
    """Return the kind of change for each segment id that changed, sorted by id.

    Only published cells count, or the feed would show where one vehicle drove. With no `old`, every segment that
    has a published cell is "newly_covered".
    """
    if not old:
        return pd.Series("newly_covered", _digests(new).index)
    before = _digests(old)
    after = _digests(new)
    common = before.index.intersection(after.index)
    differs = before[common].to_numpy() != after[common].to_numpy()
    is_other_clock = (old.zone, old.weekend, old.holidays) != (new.zone, new.weekend, new.holidays)
    no_longer_covered = before.index.difference(after.index)

    old_ids = old.roads.labels.segment_id
    is_gone = has_moved = np.zeros(len(old_ids), bool)
    if not old.version.has_same_segments(new.version):
        is_gone, has_moved = changed_segments(old.roads, new.roads)

    ids_by_kind = {  # a segment takes the first kind that applies
        "removed": old_ids[is_gone],
        "geometry_changed": old_ids[has_moved],
        "newly_covered": after.index.difference(before.index),
        "speeds_changed": no_longer_covered.union(common[differs | is_other_clock]),
    }
    groups = list(ids_by_kind.values())
    names = np.repeat(list(ids_by_kind), [len(group) for group in groups])
    kinds = pd.Series(names, index=np.concatenate(groups).astype(np.int64))
    return kinds[~kinds.index.duplicated()].sort_index()


def _digests(snapshot: Snapshot) -> pd.Series:
    """Return a hash of each segment's published cells, by segment id. Segments that have none are left out."""
    is_public = snapshot.is_public(slice(None), slice(None))
    digests: Array = np.zeros(len(snapshot.ids), np.uint64)
    for cell in range(is_public.shape[1]):
        speed = snapshot.speed[:, cell].astype(np.uint64)
        passes = snapshot.passes[:, cell].astype(np.uint64)
        vehicles = snapshot.vehicles[:, cell].astype(np.uint64)
        packed = passes << 32 | vehicles << 16 | speed
        packed[~is_public[:, cell]] = 0
        digests = split_mix(digests ^ packed)
    return pd.Series(digests, snapshot.ids)[is_public.any(axis=1)]
