"""Make the versions that `roadpulse serve` answers from, and go back to an earlier one."""

import hashlib
import shutil
import tempfile
from concurrent.futures import ThreadPoolExecutor
from datetime import UTC, datetime
from pathlib import Path

from roadpulse.analysis.study import Study
from roadpulse.analysis.travel import speed_arrays
from roadpulse.analysis.trip_sample import sample_trips
from roadpulse.core.cache import Array, cache_folder, open_arrays, save_arrays
from roadpulse.core.errors import StoreError
from roadpulse.core.stages import ROADS, TOURS
from roadpulse.publish.report import draw_report, page_settings
from roadpulse.storage.base import Store
from roadpulse.storage.manifest import Manifest
from roadpulse.storage.versions import Version


def add_version(study: Study) -> None:
    """Store the speeds and the page as the next version, for the writer that has just measured.

    A server has its own --min-vehicles, so it calibrates the travel times itself, on the trips stored with the speeds.
    """
    manifest = study.manifest
    with tempfile.TemporaryDirectory(dir=cache_folder("files")) as folder, ThreadPoolExecutor(1) as thread:
        speeds, page = Path(folder, "speeds.arrow"), Path(folder, "page.html")
        trips = thread.submit(sample_trips, study)  # not the speeds, whose memory would add to the page's
        html, withheld = draw_report(study)
        page.write_text(html, encoding="utf-8")
        save_arrays(speeds, speed_arrays(study) | trips.result().as_arrays())
        speeds_file = _put_by_content(study.store, speeds)
        page_file = _put_by_content(study.store, page)
    roads = manifest.require(ROADS)
    version = Version(
        number=manifest.history.last_version + 1,
        made=f"{datetime.now(UTC):%Y-%m-%dT%H:%M:%SZ}",
        map_digest=roads.parameters.map_digest,
        roads_version=roads.version,
        timezone=study.zone,
        weekend=study.measured_with.weekend,
        holidays=study.measured_with.holidays,
        threshold_s=manifest.require(TOURS).result.threshold_s,
        speeds_file=speeds_file,
        page_file=page_file,
        map_file=roads.result.map_file,
        page_settings=page_settings(study.settings),
        withheld=withheld,
    )
    manifest.history.add(version)


def roll_back(store: Store, number: int | None) -> Version:
    """Switch to that version, or to the one before that which is served. It holds until a run makes a new one."""
    current_version(store.manifest(pin=False))  # so that a folder which is no store does not become one
    with store.writing(brief=True):
        manifest = store.manifest()
        versions = manifest.history.by_number()
        served = current_version(manifest).number
        number = number or max((earlier for earlier in versions if earlier < served), default=None)
        if number not in versions:
            raise StoreError(
                f"There is no such version to go back to; {store.name} has {', '.join(map(str, versions))}."
            )
        speeds = open_speeds(store, versions[number])  # refuses a version that is broken
        newest = manifest.history.versions[-1]
        is_upgraded = newest.roads_version > versions[number].roads_version
        if "anonymity" not in speeds and is_upgraded and newest.page_settings.min_vehicles > 1:
            raise StoreError(
                f"Version {number} was made by roadpulse 0.1.0, so its withheld hours can be worked out by "
                "subtraction. It cannot be served again unless the store has --min-vehicles 1."
            )
        manifest.history.switch_to(versions[number])
        store.commit(manifest)
        return versions[number]


def current_version(manifest: Manifest) -> Version:
    """The version that is to be served, or an error if the store has none."""
    if version := manifest.history.current:
        return version
    raise StoreError(f"{manifest.store_name} has no version yet; `roadpulse run` makes one.")


def open_speeds(store: Store, version: Version) -> dict[str, Array]:
    """The version's arrays, mapped from a private copy which nothing that happens to the store can change."""
    with tempfile.NamedTemporaryFile(dir=cache_folder("files")) as copy:
        shutil.copyfile(store.files.get(version.speeds_file), copy.name)
        _check_content(Path(copy.name), version, version.speeds_file)
        return open_arrays(Path(copy.name))


def checked_file(store: Store, version: Version, name: str) -> Path:
    """One of the version's files, or an error if its content is not what its name says."""
    file = store.files.get(name)
    _check_content(file, version, name)
    return file


def _check_content(file: Path, version: Version, name: str) -> None:
    if _digest(file) not in name:
        raise StoreError(f"Version {version.number} is broken: its file {name} has changed.")


def _put_by_content(store: Store, file: Path) -> str:
    name = f"{file.stem}-{_digest(file)}{file.suffix}"
    store.files.put(name, file)
    return name


def _digest(file: Path) -> str:
    with file.open("rb") as content:
        return hashlib.file_digest(content, "sha256").hexdigest()[:20]
