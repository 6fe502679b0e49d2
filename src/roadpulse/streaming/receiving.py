"""What the listener and the server do before they take their first message."""

from roadpulse.core.errors import SettingsError
from roadpulse.core.kept import as_keep
from roadpulse.core.settings import Settings
from roadpulse.readers.rows import ReadOptions
from roadpulse.storage.base import Store
from roadpulse.storage.manifest import Manifest


def open_for_live_rows(store: Store) -> Manifest:
    """Make the store if there is none, and prepare its inbox and series. Returns its manifest."""
    live = store.require_live()
    if not store.exists():
        with store.writing(brief=True):
            store.commit(store.manifest())
    live.prepare()
    return store.manifest(pin=False)


def start_receiving(store: Store, settings: Settings) -> ReadOptions:
    """Open the store for live rows, and have it remember the columns to keep. Returns how messages are read."""
    manifest = open_for_live_rows(store)
    stored, wanted = manifest.settings.fill(Settings()), manifest.settings.fill(settings)
    if (stored.keep, stored.trip_column) != (wanted.keep, wanted.trip_column):
        with store.writing(brief=True):
            manifest = store.manifest()
            manifest.settings.take(settings.only(["keep", "trip_column"]))
            store.commit(manifest)
    return message_options(settings, manifest)


def message_options(settings: Settings, manifest: Manifest) -> ReadOptions:
    """How messages are read. If no zone is known, the options have none, and the first fixes will tell it."""
    zone = manifest.input_zone(settings.input_timezone, settings.timezone) or manifest.timezone
    options = ReadOptions(
        zone or "",
        settings.columns,
        settings.date_order,
        settings.crs,
        channels=settings.channels,
        keep=as_keep(manifest.kept),
    )
    if options.choice.layout:
        raise SettingsError("--columns: the fields of a message go by name, as in 'vehicle_id=car,time=ts'.")
    manifest.check_channels(options.channel_list)
    return options
