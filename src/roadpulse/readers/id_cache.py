"""Remember the ids of a store's input files, so that a run need not read the unchanged ones to recognise them."""

import hashlib
import os
import time
from collections.abc import Sequence
from contextlib import suppress

import numpy as np
import pyarrow as pa

from roadpulse.core.cache import cache_folder, open_arrays, save_arrays

# Some file systems keep times to two seconds. A file that is newer could change again and keep its times.
SETTLED_NS = 3_000_000_000


class IdCache:
    """The ids by each file's stamp. It holds only hashes, and is kept in the cache, since it can be made again.

    Example:
        cache = IdCache("out")
        sources, _ = find_sources(["logs/"], named_by_file=False, cache=cache)
        cache.save()
    """

    def __init__(self, store: str) -> None:
        self.file = cache_folder("file-ids") / f"{_hash(os.path.abspath(store)):x}.arrow"
        self.earlier: dict[int, int] = {}
        with suppress(FileNotFoundError, pa.ArrowInvalid):  # a power cut can leave the file empty
            self.earlier = dict(open_arrays(self.file)["ids"].tolist())
        self.current: dict[int, int] = {}

    def save(self) -> None:
        """Keep the ids of this run's files, and drop the others."""
        if self.current and self.current != self.earlier:
            save_arrays(self.file, {"ids": np.array(list(self.current.items()), np.int64)})


def stamp_of(parts: Sequence[str], named_by_file: bool) -> int | None:
    """Return a number that changes whenever a log's files do, or None if they are too new to tell.

    A program can set a file's time of modification back, but not the time of its last change of status.
    """
    states = [os.stat(part) for part in parts]
    if any(max(state.st_mtime_ns, state.st_ctime_ns) > time.time_ns() - SETTLED_NS for state in states):
        return None
    times = [(state.st_size, state.st_mtime_ns, state.st_ctime_ns) for state in states]
    return _hash(repr(([os.path.realpath(part) for part in parts], parts, times, named_by_file)))


def _hash(text: str) -> int:
    return int.from_bytes(hashlib.sha256(os.fsencode(text)).digest()[:8]) >> 1  # 63 bits, to fit a signed long
