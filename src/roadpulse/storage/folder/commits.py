"""Keep a commit's files for the readers that still use it.

    .commits/7/pin            each reader of commit 7 holds a shared lock on this file
    .commits/7/measures.ID/   a table as it was until the next commit replaced it

A table's files have names that are never used again. So a reader lists them once, and later looks for each in the
table's folder, and else among the replaced tables. The system frees the lock of a reader that dies.
"""

import fcntl
import os
import shutil
import uuid
from collections.abc import Iterator, Sequence
from contextlib import suppress
from pathlib import Path
from typing import BinaryIO

import pyarrow as pa

from roadpulse.core.errors import StoreError
from roadpulse.core.files import make_folder
from roadpulse.core.schemas import SCHEMAS
from roadpulse.storage.folder import parts

COMMITS = ".commits"
PIN = "pin"


class Commits:
    """The numbered folders of a store's commits. The highest number is the current one."""

    def __init__(self, store_folder: Path) -> None:
        self.folder = store_folder / COMMITS

    def numbers(self) -> list[int]:
        """Those that are kept, the oldest first. A store of format 1 has none."""
        with suppress(FileNotFoundError):
            return sorted(int(name) for name in os.listdir(self.folder) if name.isdigit())
        return []

    def current(self) -> int:
        """The current commit's number, or 0 if it has none."""
        return max(self.numbers(), default=0)

    def begin_next(self) -> Path:
        """Start the next commit. Returns the folder into which the tables that it replaces go."""
        current = self.current()
        make_folder(self.folder)
        for number in (current, current + 1):
            make_folder(self.folder / str(number))
        (self.folder / str(current + 1) / PIN).touch()
        return self.folder / str(current)

    def drop_earlier(self, *, even_pinned: bool = False) -> bool:
        """Delete the earlier commits, up to the first that a reader uses. Returns whether none is left."""
        for number in self.numbers()[:-1]:
            if not even_pinned and _is_locked(self.folder / str(number) / PIN):
                return False
            shutil.rmtree(self.folder / str(number), ignore_errors=True)  # a reader may be tidying up too
        return True


def _is_locked(pin: Path) -> bool:
    try:
        with pin.open("r+b") as file:  # NFS gives an exclusive lock only on a file that is open for writing
            fcntl.flock(file, fcntl.LOCK_EX | fcntl.LOCK_NB)
    except FileNotFoundError:
        return False
    except BlockingIOError:
        return True
    return False


class PinnedCommit:
    """The tables as they are now. The caller checks afterwards that no commit came between."""

    def __init__(self, store_folder: Path, store_name: str) -> None:
        self.store_folder = store_folder
        self.store_name = store_name
        self.commits = Commits(store_folder)
        self.number = self.commits.current()
        self.own_folder = self.commits.folder / str(self.number) / f"reader-{uuid.uuid4().hex}"
        self.pin: BinaryIO | None = None
        with suppress(FileNotFoundError):
            self.pin = (self.own_folder.parent / PIN).open("rb")
            fcntl.flock(self.pin, fcntl.LOCK_SH)
        self.parts: dict[str, list[Path]] = {}
        for table in SCHEMAS:
            with suppress(FileNotFoundError):
                self.parts[table] = parts.list_parts(store_folder / table)

    def open(self, part: Path) -> pa.NativeFile:
        """Open one of the listed files, wherever it is by now."""
        for place in self._places_of(part):
            with suppress(FileNotFoundError):
                return pa.OSFile(str(place))
        raise self._replaced_error()

    def linked(self, chosen: Sequence[Path]) -> Path | None:
        """Return a folder of links to these files that no commit moves, or None if we cannot make one."""
        folder = self.own_folder / uuid.uuid4().hex
        try:
            self.own_folder.mkdir(exist_ok=True)
            folder.mkdir()
            for part in chosen:
                self._link(part, folder / part.name)
        except OSError:  # the store is read-only or of format 1, or the file system has no hard links
            return None
        return folder

    def release(self) -> None:
        """Let the next commit delete what it has kept for us."""
        shutil.rmtree(self.own_folder, ignore_errors=True)
        if self.pin:
            self.pin.close()

    def _link(self, part: Path, link: Path) -> None:
        for place in self._places_of(part):
            with suppress(FileNotFoundError):
                os.link(place, link)
                return
        raise self._replaced_error()

    def _places_of(self, part: Path) -> Iterator[Path]:
        yield part
        for number in self.commits.numbers():
            yield from (self.commits.folder / str(number)).glob(f"{part.parent.name}.*/{part.name}")

    def _replaced_error(self) -> StoreError:
        return StoreError(f"The tables of {self.store_name} were deleted while they were being read; try again.")
