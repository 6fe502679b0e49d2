"""Open an OpenStreetMap file for osmium, also if it is a download from Overpass.

The format is told by the content: the Overpass API calls its downloads `map` or `interpreter`.
"""

import bz2
import gzip
import html
import re
from collections.abc import Callable
from pathlib import Path
from typing import Any

import osmium

from roadpulse.core.errors import MapError

OPENERS: dict[str, Callable[..., Any]] = {"osm": open, "osm.gz": gzip.open, "osm.bz2": bz2.open}  # of the XML formats
HEAD_BYTES = 64
BLOCK_BYTES = 1 << 20
TAIL_BYTES = 4096
# Overpass ends a reply that it could not finish with this, and closes the XML as if all were well.
OVERPASS_ERROR = re.compile(rb"<remark>\s*(runtime error[^<]*)")
# Its `out geom` puts lines inside the members of a relation, which osmium refuses.
MEMBER_WITH_LINE = re.compile(rb"(<member[^>]*[^/>])>.*?</member>", re.DOTALL)

MapFile = osmium.io.File | osmium.io.FileBuffer


def map_format(path: Path) -> str:
    """Return the ending that the file should have, such as "osm.pbf". It is also osmium's name for the format.

    Example:
        map_format(Path("map"))  # "osm", for a download from Overpass
    """
    with path.open("rb") as file:
        head = file.read(HEAD_BYTES)
    text = head.removeprefix(b"\xef\xbb\xbf").lstrip()
    if head[6:].startswith(b"OSMHeader"):
        return "osm.pbf"
    if text.startswith(b"<"):
        return "osm"
    if text.startswith(b"{"):
        raise MapError(f"{path} is JSON, and a map must be .osm.pbf or .osm; from Overpass, ask for [out:xml].")
    by_name = "".join(path.suffixes[-2:]).removeprefix(".")  # osmium knows rarer formats too, such as .o5m and .opl
    if head.startswith((b"\x1f\x8b", b"BZh")) and not by_name.startswith(("opl.", "o5m.")):
        return "osm.bz2" if head.startswith(b"BZh") else "osm.gz"
    return by_name


def open_map(path: Path) -> MapFile:
    """Return the map for osmium's readers. Raises MapError if it is a reply that Overpass broke off.

    Example:
        osmium.FileProcessor(open_map(Path("map")))
    """
    ending = map_format(path)
    if ending in OPENERS:
        tail = b""
        has_member_lines = False
        with OPENERS[ending](path, "rb") as file:
            while block := file.read(BLOCK_BYTES):
                tail = tail[-TAIL_BYTES:] + block
                has_member_lines |= b"</member>" in tail
            _check_finished(path, tail)
            if has_member_lines:
                file.seek(0)
                return osmium.io.FileBuffer(MEMBER_WITH_LINE.sub(rb"\1/>", file.read()), "osm")
    return osmium.io.File(str(path), ending)


def _check_finished(path: Path, tail: bytes) -> None:
    if error := OVERPASS_ERROR.search(tail):
        remark = html.unescape(error[1].decode(errors="replace")).strip().rstrip(".")
        raise MapError(
            f"{path} is only a part of the map, because Overpass gave up ({remark}); ask again for a smaller area, "
            "or with a higher timeout."
        )
