"""Read files whole, with all their columns, for a command that gives every row back."""

from collections import Counter
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import asdict
from functools import cached_property
from typing import NamedTuple

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from roadpulse.core.compiled import Array
from roadpulse.core.errors import InputError
from roadpulse.core.schemas import LONG, TEXT
from roadpulse.readers.chunks import Chunk
from roadpulse.readers.columns import BY_FOLDER, REQUIRED, ColumnChoice
from roadpulse.readers.documents import explaining_faults
from roadpulse.readers.files import Source, path_in, vehicle_of
from roadpulse.readers.formats import read_chunks
from roadpulse.readers.frames import Parsed, are_several_vehicles, parse_logs, refuse_trips
from roadpulse.readers.kept import KEPT_ROLE, every_column, is_kept
from roadpulse.readers.positions import is_blank
from roadpulse.readers.rows import KEPT, ReadOptions
from roadpulse.readers.survey import check_rejects

UNREAD = "unread_text"  # the column that holds a row which could not be cut into columns
ROW, VEHICLE = "\0row", "\0vehicle"  # these columns go along while the rows are put in order; no file has such names


class WholeFiles(NamedTuple):
    """Every row of some files, in order. The column `row` of the parsed tables is a position in `rows`."""

    rows: pa.Table
    vehicle_ids: pa.ChunkedArray  # of each row, whichever column has them
    is_text: bool  # a file has no types, so its numbers are text too
    parsed: Parsed


class _WithEveryColumn(ReadOptions):
    @cached_property
    def choice(self) -> ColumnChoice:
        choice = super().choice._replace(keeps_all=True, may_lack_vehicle=True)
        if choice.layout:  # with no header, the option's words are the names
            words = [word.strip() for word in str(self.columns).split(",")]
            named = {role: index for role, index in every_column(words).items() if words[index] != "-"}
            return choice._replace(layout=choice.layout | named)
        return choice


def read_whole_files(sources: Sequence[Source], options: ReadOptions) -> WholeFiles:
    """Return the rows with their values as written. Raise InputError if most of them cannot be used.

    Example:
        read_whole_files(find_sources(["logs/"], named_by_file=True)[0], ReadOptions()).rows.to_pandas()
    """
    options = _WithEveryColumn(**asdict(options))
    logs = {source: _read(source, options) for source in sources}
    by_log = parse_logs({source: list(map(_without_own_columns, own)) for source, own in logs.items()}, options)
    tables, raw, rejects = [], [], []
    rows_above = 0
    for (source, chunks), parsed in zip(logs.items(), by_log, strict=True):
        fixes = parsed.raw.select(["lon", "lat", "row"]).sort_by("row").combine_chunks()
        parts = []
        for chunk in chunks:
            parts += _tables_of(chunk, fixes, options.choice.vehicle_in(path_in(source.path, chunk.member)))
        rows = _joined(parts).sort_by(ROW)
        tables.append(rows)
        raw.append(_with_positions(parsed.raw, rows[ROW].to_numpy(), rows_above))
        rejects.append(_with_positions(parsed.rejects, rows[ROW].to_numpy(), rows_above))
        rows_above += len(rows)

    parsed = Parsed(pa.concat_tables(raw), pa.concat_tables(rejects), by_log[0].zone)
    counts = {count["values"]: count["counts"] for count in parsed.rejects["reason"].value_counts().to_pylist()}
    check_rejects(counts | {KEPT: len(parsed.raw)}, lambda: pa.concat_tables(log.rejects for log in by_log))
    if not len(parsed.raw):
        raise InputError(f"There are no rows in {', '.join(source.name for source in sources[:3])}.")
    if "vehicle_id" not in options.choice.names:
        _refuse_shared_names(logs, parsed.raw)
    rows = _joined(tables)
    types = ({column.type for column in chunk.columns.values()} for chunks in logs.values() for chunk in chunks)
    return WholeFiles(rows.drop_columns([ROW, VEHICLE]), rows[VEHICLE], {TEXT} in types, parsed)


def _read(source: Source, options: ReadOptions) -> list[Chunk]:
    with explaining_faults(source.name, options.encoding):
        chunks = list(read_chunks(source.path, options))
    for chunk in chunks:
        refuse_trips(chunk.columns, source.name)
    return chunks


def _refuse_shared_names(logs: Mapping[Source, Sequence[Chunk]], raw: pa.Table) -> None:
    """Files in different folders may have one name, which then is the id of them all."""
    paths = {path_in(source.path, chunk.member) for source, chunks in logs.items() for chunk in chunks}
    shared_names = {name for name, files in Counter(map(vehicle_of, paths)).items() if files > 1}
    for name in sorted(shared_names.intersection(raw["vehicle_id"].unique().to_pylist())):
        if are_several_vehicles(raw.filter(pc.field("vehicle_id") == name)):
            raise InputError(
                f"The files named {name!r} are of several vehicles; if each has its own folder, give "
                f"--columns vehicle_id={BY_FOLDER}."
            )


def _without_own_columns(chunk: Chunk) -> Chunk:
    return chunk._replace(columns={role: column for role, column in chunk.columns.items() if not is_kept(role)})


def _tables_of(chunk: Chunk, fixes: pa.Table, file_vehicle: str) -> list[pa.Table]:
    """The chunk's rows that are not blank, and its broken rows. `fixes` has its file's, sorted by `row`."""
    broken = {ROW: pa.array([row.row for row in chunk.broken], LONG), UNREAD: [row.text for row in chunk.broken]}
    tables = [pa.table(broken)] if chunk.broken else []
    if len(chunk.rows):
        is_empty = np.logical_and.reduce([_is_empty(column) for column in chunk.columns.values()])
        chunk = chunk._replace(columns={"vehicle_id": pa.repeat(file_vehicle, len(chunk.rows))} | chunk.columns)
        columns = {ROW: chunk.rows, VEHICLE: chunk.columns["vehicle_id"], **_own_columns(chunk, fixes)}
        tables.insert(0, pa.table(columns).filter(~is_empty))
    return tables


def _own_columns(chunk: Chunk, fixes: pa.Table) -> dict[str, pa.Array]:
    """The file's columns. A vehicle, time or position that is none of them, such as a binary shape, comes first."""
    own = {role.removeprefix(KEPT_ROLE): column for role, column in chunk.columns.items() if is_kept(role)}
    own = {name: column for name, column in own.items() if not _is_shape(column, chunk)}
    taken = {name.casefold() for name in own}
    needed = {role: _role_column(role, chunk, fixes) for role in REQUIRED if role not in taken}
    return {role: column for role, column in needed.items() if not _is_among(column, own.values())} | own


def _role_column(role: str, chunk: Chunk, fixes: pa.Table) -> pa.Array:
    """The values as written, or else the degrees that were taken from a shape."""
    if role in chunk.columns:
        return chunk.columns[role]
    start, end = np.searchsorted(fixes["row"].to_numpy(), [chunk.rows.min(), chunk.rows.max() + 1])
    own = fixes[start:end]
    return own[role].take(pc.index_in(chunk.rows, own["row"].combine_chunks())).combine_chunks()


def _is_among(column: pa.Array, others: Iterable[pa.Array]) -> bool:
    """To pandas a column with NaN in it equals itself, and to Arrow it does not."""
    return any(column.type == other.type and column.to_pandas().equals(other.to_pandas()) for other in others)


def _is_shape(column: pa.Array, chunk: Chunk) -> bool:
    kind = getattr(column.type, "storage_type", column.type)
    return "point" in chunk.columns and (pa.types.is_binary(kind) or pa.types.is_large_binary(kind))


def _is_empty(column: pa.Array) -> Array:
    return is_blank(column) if column.type == TEXT else column.is_null().to_numpy(zero_copy_only=False)


def _joined(tables: Sequence[pa.Table]) -> pa.Table:
    """Files may differ in their columns. One that has several types becomes text."""
    kinds: dict[str, set[pa.DataType]] = {ROW: {LONG}}
    for field in (field for table in tables for field in table.schema if field.type != pa.null()):
        kinds.setdefault(field.name, set()).add(field.type)
    mixed = {name for name, types in kinds.items() if len(types) > 1}
    alike = [
        table.cast(pa.schema(field.with_type(TEXT) if field.name in mixed else field for field in table.schema))
        for table in tables
    ]
    return pa.concat_tables([pa.table({ROW: pa.array([], LONG)}), *alike], promote_options="default")


def _with_positions(table: pa.Table, numbers: Array, rows_above: int) -> pa.Table:
    """Put each row's position among all the rows in place of its number in its file."""
    table = table.filter(np.isin(table["row"].to_numpy(), numbers))
    positions = rows_above + np.searchsorted(numbers, table["row"].to_numpy())
    return table.set_column(table.schema.get_field_index("row"), "row", pa.array(positions, LONG))
