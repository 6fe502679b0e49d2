"""Which of the dated bins may be shown."""

import pandas as pd
import pyarrow as pa
import pyarrow.compute as pc

from roadpulse.analysis.study import Study
from roadpulse.core.schemas import NO_CHANNEL, SCHEMAS


class PublicBins:
    """Picks the rows of `segment_times` or `segment_readings` that may be shown."""

    def __init__(self, study: Study, table: str) -> None:
        self.min_vehicles = study.settings.min_vehicles
        self.keys = [name for name in ("segment_id", "channel", "bin_start") if name in SCHEMAS[table].names]
        channels = list(study.manifest.channels) if "channel" in self.keys else [NO_CHANNEL]
        is_rated = study.store.tables.has("bin_anonymity")  # not so in store format 1
        lowered = study.scan("bin_anonymity", channel=channels) if is_rated else []
        withheld = (batch.filter(pc.field("anonymity") < self.min_vehicles) for batch in lowered)
        self.withheld = self._index(pa.Table.from_batches(withheld, SCHEMAS["bin_anonymity"]))

    def filter(self, bins: pa.RecordBatch) -> pa.RecordBatch:
        """Return the public rows, in their order."""
        bins = bins.filter(pc.field("vehicles") >= self.min_vehicles)
        return bins.filter(self.withheld.get_indexer(self._index(bins)) < 0)

    def _index(self, rows: pa.Table | pa.RecordBatch) -> pd.MultiIndex:
        return rows.select(self.keys).to_pandas().set_index(self.keys).index
