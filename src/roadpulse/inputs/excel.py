"""Read the sheets of an .xlsx workbook as columns of text."""

import zipfile
from collections.abc import Iterator
from datetime import date, datetime, time, timedelta
from typing import Any

import numpy as np
import pyarrow as pa
import python_calamine

from roadpulse.errors import InputError
from roadpulse.inputs.chunks import Chunk
from roadpulse.inputs.columns import Choice, assign, recognise
from roadpulse.inputs.delimited import HEAD_LINES
from roadpulse.inputs.documents import check_size

SHEET_ROWS = 10_000_000  # row 7 of the third sheet is row 20,000,007


def read_excel(path: str, choice: Choice) -> Iterator[Chunk]:
    """A sheet that names fewer than three of the columns is notes, unless there is no other."""
    try:
        with zipfile.ZipFile(path) as archive:
            check_size(path, sum(part.file_size for part in archive.infolist()))
        with open(path, "rb") as file, python_calamine.CalamineWorkbook.from_filelike(file) as book:
            sheets = [
                book.get_sheet_by_name(name, load_merged_cells=False).to_python(skip_empty_area=False)
                for name in book.sheet_names
            ]
    except (zipfile.BadZipFile, python_calamine.CalamineError) as problem:
        raise InputError(f"{path} is not an .xlsx workbook ({problem}); if it is an archive, unpack it.") from problem
    headers = {number: _find_header(rows, choice) for number, rows in enumerate(sheets) if rows}
    least = min(3, max((named for named, _ in headers.values()), default=0))
    for number, (named, above) in headers.items():
        if named >= least:
            header, rows = [*map(_text, sheets[number][above - 1])], sheets[number][above:]
            places = choice.layout or assign(header, choice, path)
            if max(places.values()) >= len(header):
                raise InputError(f"The rows of {path} have fewer columns than --columns names.")
            columns = {
                role: pa.array([_text(row[at], role) for row in rows], pa.string()) for role, at in places.items()
            }
            numbers = number * SHEET_ROWS + above + 1 + np.arange(len(rows))
            yield Chunk(columns, numbers, "" if choice.layout else header[places["time"]])


def _find_header(rows: list[list[Any]], choice: Choice) -> tuple[int, int]:
    """How many columns it names, and the rows above the first fix."""
    if choice.layout:
        return len(choice.layout), 0
    named = [len(recognise([*map(_text, row)], choice)) for row in rows[:HEAD_LINES]]
    return max(named), named.index(max(named)) + 1


def _text(cell: Any, role: str = "") -> str:
    if isinstance(cell, float) and cell.is_integer():
        return str(int(cell))
    if isinstance(cell, time | timedelta):
        return str(cell)
    if isinstance(cell, date):  # a moment at midnight comes as a date
        moment = cell if isinstance(cell, datetime) else datetime.combine(cell, time())
        return (
            str(moment.date())
            if role == "date"
            else (moment + timedelta(microseconds=500)).isoformat(" ", "milliseconds")
        )
    return str(cell)
