"""How numbers are packed into the page. `page/unpack.js` and `page/measures.js` read them back."""

import base64
import json
import zlib
from collections.abc import Mapping
from typing import Any

import numpy as np

from roadpulse.algorithms.roads.speed_limits import KMH_PER_UNIT
from roadpulse.core.compiled import Array

# A speed's code is one of these reasons for having none, or else its place in SPEED_OF_CODE. A withheld cell and one
# that nobody drove have the same code, or the page would draw a lone vehicle's route.
NOT_SHOWN, NOT_TIMED, FIRST_SPEED = range(3)
# The other figures are whole numbers, with this one for "not known".
UNKNOWN = 0xFFFF
GZIP_WINDOW_BITS = 16 + zlib.MAX_WBITS  # the 16 asks zlib for the gzip format

# The page shows whole km/h and whole mph. Between two of these edges neither changes, so the middle of that range can
# stand for every speed in it. A code is exact in both units, and packs far better than the speed itself.
_HALVES = np.arange(1000) + 0.5
_SPEED_EDGES = np.sort(np.concatenate([[0], _HALVES, _HALVES * KMH_PER_UNIT["mph"]]))
SPEED_OF_CODE = np.concatenate([np.full(FIRST_SPEED, np.nan), (_SPEED_EDGES[:-1] + _SPEED_EDGES[1:]) / 2])


def speed_codes(kmh: Array) -> Array:
    """The code of each speed. NaN becomes NOT_TIMED."""
    codes = FIRST_SPEED + np.searchsorted(_SPEED_EDGES[1:-1], kmh, side="right")
    return np.where(np.isnan(kmh), NOT_TIMED, codes).astype(np.uint16)


def whole_numbers(values: Array) -> Array:
    """The values rounded to 16 bits. NaN becomes UNKNOWN, and the number below that stands for "or more"."""
    return np.nan_to_num(np.floor(values + 0.5).clip(0, UNKNOWN - 1), nan=UNKNOWN).astype(np.uint16)


def narrowed(counts: Array) -> Array:
    """The counts in the smallest unsigned type that holds them."""
    return counts.astype(np.min_scalar_type(int(counts.max(initial=0))))


def coordinate_steps(lon_lat: Array) -> Array:
    """Each point as its step from the one before, in millionths of a degree.

    Zigzag coding (0, -1, 1, -2 become 0, 1, 2, 3) keeps the high bytes of small steps at zero.
    """
    steps: Array = np.diff(np.rint(lon_lat * 1e6).astype(np.int64), axis=0, prepend=0)
    return ((steps << 1) ^ (steps >> 63)).astype(np.uint32)


def bundle(values: Mapping[str, Any], arrays: Mapping[str, Array]) -> bytes:
    """The length of a JSON text, that text, and then the arrays that it lists.

    An array is written as the lowest byte of every number, then the next byte of every number, and so on. Like bytes
    are then neighbours, and compress well.
    """
    listing = [{"name": name, "type": array.dtype.name, "size": array.size} for name, array in arrays.items()]
    text = json.dumps({"values": values, "arrays": listing}, separators=(",", ":"), allow_nan=False).encode()
    parts = [len(text).to_bytes(4, "little"), text]
    for array in arrays.values():
        little_endian = np.ravel(array).astype(array.dtype.newbyteorder("<"), copy=False)
        parts.append(little_endian.view(np.uint8).reshape(-1, array.itemsize).T.tobytes())
    return b"".join(parts)


def compressed_text(content: bytes, *, runs_only: bool = False) -> str:
    """The content gzipped, in base 64, which cannot end the element that holds it whatever a street is called.

    With `runs_only` it looks only for runs of one byte. On measures that is three times as fast, and packs as well.
    """
    strategy = zlib.Z_RLE if runs_only else zlib.Z_DEFAULT_STRATEGY
    compressor = zlib.compressobj(level=5, wbits=GZIP_WINDOW_BITS, strategy=strategy)
    return base64.b64encode(compressor.compress(content) + compressor.flush()).decode()
