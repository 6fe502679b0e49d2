"""The inbox as a folder of files."""

from collections.abc import Collection, Sequence
from contextlib import suppress
from pathlib import Path

from typing_extensions import override

from roadpulse.core.files import make_folder, replacing
from roadpulse.storage.inbox import Inbox


class FolderInbox(Inbox):
    """Each batch is one file, which appears under its name only once it is complete."""

    def __init__(self, folder: Path) -> None:
        self.folder = folder

    @override
    def put(self, name: str, content: bytes) -> None:
        make_folder(self.folder)
        with replacing(self.folder / name) as draft:
            draft.write_bytes(content)

    @override
    def names(self) -> Sequence[str]:
        return sorted(file.name for file in self.folder.glob("[0-9]*"))

    @override
    def get(self, name: str) -> bytes | None:
        with suppress(FileNotFoundError):
            return (self.folder / name).read_bytes()
        return None

    @override
    def drop(self, names: Collection[str]) -> None:
        for name in names:
            (self.folder / name).unlink(missing_ok=True)
