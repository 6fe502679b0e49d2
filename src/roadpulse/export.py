"""`roadpulse export elasticsearch`: a store's time tables to a search server, and the objects that Kibana shows."""

from contextlib import ExitStack, closing
from dataclasses import replace
from pathlib import Path
from typing import Any

from pyspark.sql import DataFrame, SparkSession
from pyspark.sql import functions as F

from roadpulse.errors import ServerError
from roadpulse.ledger import Ledger
from roadpulse.progress import Progress
from roadpulse.publish import kibana
from roadpulse.publish.cells import count_withheld, is_public
from roadpulse.publish.documents import line_documents, point_documents
from roadpulse.publish.search import Export, Server
from roadpulse.settings import Settings
from roadpulse.spark import start_spark
from roadpulse.stores import open_store
from roadpulse.summary import replace_text


def export_to_search(
    url: str,
    settings: Settings,
    progress: Progress,
    spark: SparkSession | None = None,
    objects_file: Path | None = None,
) -> dict[str, Any]:
    with ExitStack() as cleanup:
        store = cleanup.enter_context(closing(open_store(settings)))
        ledger = Ledger(store.notes(), store.name)
        ledger.check_ready(["export"])
        server = Server.of(url, settings)
        export = Export(server, settings.index)
        cleanup.callback(export.discard)

        spark = spark or start_spark(settings.spark, cassandra=store.needs_connector)
        progress.watch(spark)
        times, periods, segments = (store.read(spark, t) for t in ("segment_times", "segment_periods", "segments"))
        zone, least = ledger.facts("pivot")["timezone"], settings.min_vehicles
        summary: dict[str, Any] = {"index": export.points, **count_withheld(times, least)}
        with progress.step("Indexing points"):
            export.create(export.points)
            summary["documents"] = export.fill(export.points, point_documents(times, segments, zone, least))
        if not settings.no_lines and export.create(export.lines):
            with progress.step("Indexing lines"):
                lines = export.fill(export.lines, line_documents(times, periods, segments, zone, least))
                summary |= {"lines_index": export.lines, "lines": lines}
        elif not settings.no_lines:
            progress.tell("This server has no geo_shape type, so the roads' lines are left out.")

        extent = _extent(times.where(is_public(least)).join(segments, "segment_id"), ledger.facts("pivot")["bin_s"])
        objects = kibana.saved_objects(export.points, summary.get("lines_index"), extent)
        objects_file = (objects_file or (store.folder or Path()) / "kibana.ndjson").absolute()
        replace_text(objects_file, kibana.as_ndjson(objects))
        export.publish()
        summary["kibana_objects"] = str(objects_file)
        if settings.kibana:
            with progress.step("Importing into Kibana"):
                try:
                    kibana.import_objects(replace(server, url=settings.kibana), objects)
                except ServerError as problem:
                    raise ServerError(
                        f"The indexes are published, but {objects_file} is not imported: {problem}"
                    ) from None
            summary["dashboard"] = f"{settings.kibana}/app/dashboards#/view/{objects[-1]['id']}"
        return summary


def _extent(cells: DataFrame, bin_s: float) -> kibana.Extent:
    """A few far trips must not shrink the town to a dot."""
    spreads = (F.percentile_approx(axis, [0.02, 0.5, 0.98]) for axis in ("lon", "lat"))
    lon, lat, first, last = cells.agg(*spreads, *(end(F.unix_millis("bin_start")) for end in (F.min, F.max))).collect()[
        0
    ]
    if first is None:
        return kibana.Extent(0, 0, 360, 0, 0)
    return kibana.Extent(lon[1], lat[1], max(lon[2] - lon[0], lat[2] - lat[0]), first, last + int(1000 * bin_s))
