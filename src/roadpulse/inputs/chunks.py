"""What every file format hands on."""

from typing import NamedTuple

import numpy as np
import pyarrow as pa


class Chunk(NamedTuple):
    columns: dict[str, pa.Array]  # by role, as the file has them
    rows: np.ndarray  # counted from 1, as a spreadsheet would
    broken: list[tuple[int, str]]  # rows that could not be cut into columns
    time_name: str
