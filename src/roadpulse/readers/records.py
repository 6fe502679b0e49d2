"""Read JSON Lines, or one JSON array of objects, as columns of text."""

import json
from collections.abc import Iterator
from itertools import islice
from typing import Any

import numpy as np
import pyarrow as pa

from roadpulse.core.errors import InputError
from roadpulse.core.limits import DEEPEST_JSON
from roadpulse.readers.chunks import CHUNK_ROWS, BrokenRow, Chunk
from roadpulse.readers.columns import ColumnChoice, assign
from roadpulse.readers.documents import open_text, read_lines, read_whole

Record = dict[str, str | None]  # one flattened JSON object


class Number(str):
    """A JSON number, kept as it was written, since an id such as 1e3, or one of twenty digits, is text."""


decode = json.JSONDecoder(parse_float=Number, parse_int=Number, parse_constant=Number).decode


def read_records(path: str, choice: ColumnChoice, encoding: str, *, is_array: bool) -> Iterator[Chunk]:
    """Yield the file's objects as chunks. A line or an element that is no object is a broken row."""
    items = _elements(path, encoding) if is_array else read_lines(path, encoding)
    numbered_items = enumerate(items, 1)
    names_so_far: dict[str, None] = {}  # an ordered set
    while batch := list(islice(numbered_items, CHUNK_ROWS)):
        rows: list[int] = []
        records: list[Record] = []
        broken: list[BrokenRow] = []
        for row, item in batch:
            if not is_array and not item.strip():
                continue
            record = flatten(item, is_text=not is_array)
            if record is None:
                broken.append(BrokenRow(row, "bad_json", str(item).strip()))
            else:
                rows.append(row)
                records.append(record)

        names_so_far |= dict.fromkeys(name for record in records for name in record)
        header = list(names_so_far)
        indexes = assign(header, choice, path) if records else {}
        columns = {role: column_of(records, header[index]) for role, index in indexes.items()}
        time_name = header[indexes["time"]] if records else ""
        yield Chunk(columns, np.array(rows, np.int64), time_name, broken)


def column_of(records: list[Record], name: str) -> pa.Array:
    """Return one field of all the records as a column of text, with null where a record lacks it.

    >>> column_of([{"id": "a"}, {}], "id").to_pylist()
    ['a', None]
    """
    return pa.array([record.get(name) for record in records], pa.string())


def flatten(item: Any, *, is_text: bool) -> Record | None:
    """Return a JSON object's values as text, with nested names joined by dots. `is_text` says to decode it first.

    Returns None for anything but an object, and for one that is nested too deeply.

    >>> flatten('{"id": 7, "position": {"lat": 41.15}}', is_text=True)
    {'id': '7', 'position.lat': '41.15'}
    """
    try:
        record = decode(item) if is_text else item
        return dict(_fields(record, "", 1)) if isinstance(record, dict) else None
    except (ValueError, RecursionError):
        return None


def _fields(record: dict[str, Any], prefix: str, depth: int) -> Iterator[tuple[str, str | None]]:
    if depth > DEEPEST_JSON:
        raise RecursionError
    for name, value in record.items():
        if isinstance(value, dict):
            yield from _fields(value, f"{prefix}{name}.", depth + 1)
        elif isinstance(value, str):
            (name + value).encode()  # raises if an escape such as \ud800 gave half a character
            yield prefix + name, value
        elif value is None:
            yield prefix + name, None
        else:  # true, false, or a list, whose numbers were kept as text and must lose their quotes
            yield prefix + name, json.dumps(value).replace('"', "")


def _elements(path: str, encoding: str) -> Iterator[Any]:
    text = read_whole(path, open_text(path, encoding)).decode("utf-8-sig")
    try:
        return iter(decode(text))
    except (ValueError, RecursionError) as problem:
        raise InputError(f"{path} is neither JSON Lines nor one JSON array: {problem}.") from problem
