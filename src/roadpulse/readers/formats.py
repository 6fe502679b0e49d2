"""Tell a file's format by its first bytes or its name, and read it."""

import codecs
from collections.abc import Iterator

import pyarrow as pa

from roadpulse.core.errors import InputError
from roadpulse.readers.chunks import Chunk
from roadpulse.readers.cut_lines import without_cut_line
from roadpulse.readers.delimited import read_delimited
from roadpulse.readers.documents import line_too_long, open_bytes, open_text
from roadpulse.readers.excel import read_excel
from roadpulse.readers.files import Source
from roadpulse.readers.gpx import read_gpx
from roadpulse.readers.parquet import read_parquet
from roadpulse.readers.records import read_records
from roadpulse.readers.rows import ReadOptions, RowReader, Tables

PARQUET_MAGIC = b"PAR1"
ZIP_MAGIC = b"PK\3\4"  # an .xlsx workbook is a zip archive
OLD_EXCEL_MAGIC = b"\xd0\xcf\x11\xe0"


def read_source(source: Source, options: ReadOptions, root: str = "") -> Iterator[Tables]:
    """Yield a file's raw rows, readings and rejects, a chunk at a time. Raise InputError if it cannot be read.

    `root` is the folder under which an executor finds its copy of the file.

    Example:
        for tables in read_source(source, ReadOptions(zone="Europe/Lisbon")):
            print(tables["counts"])  # {"kept": 100000}
    """
    try:
        yield from RowReader(source, options).read(_chunks(root + source.path, options))
    except UnicodeError as problem:
        raise InputError(
            f"{source.name} is not text in {options.encoding}; name its encoding, as in --encoding cp1252."
        ) from problem
    except (OSError, NotImplementedError, pa.ArrowException) as problem:
        if "straddling" in str(problem):  # Arrow's word for a row that is longer than a block
            raise line_too_long(source.name) from problem
        raise InputError(f"Cannot read {source.name}: {str(problem).splitlines()[0].rstrip('.')}.") from problem


def _chunks(path: str, options: ReadOptions) -> Iterator[Chunk]:
    with open_bytes(path) as stream:
        magic = stream.read(4)
    if magic == PARQUET_MAGIC:
        return read_parquet(path, options.choice)
    if magic == ZIP_MAGIC:
        return read_excel(path, options.choice)
    if magic == OLD_EXCEL_MAGIC:
        raise InputError(f"{path} is an old or locked Excel file; save it as .xlsx or CSV.")

    name = path.lower().removesuffix(".gz")
    if name.endswith(".gpx"):
        return read_gpx(path, options.choice)
    with open_text(path, options.encoding) as stream:
        head = stream.read(1024).removeprefix(codecs.BOM_UTF8)
    start = b"".join(head.split())  # without white space
    if start.startswith((b"<?xml", b"<gpx")):
        return read_gpx(path, options.choice)
    if start.startswith((b'{"', b"[{")) or name.endswith((".jsonl", ".ndjson")):
        return read_records(path, options.choice, options.encoding, is_array=start.startswith(b"[{"))
    return without_cut_line(path, read_delimited(path, options.choice, options.encoding))
