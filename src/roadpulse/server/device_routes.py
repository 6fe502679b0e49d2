"""The endpoints that take messages, and those that answer about single devices. They belong to no version.

The routes' docstrings are shown in the OpenAPI document.
"""

import json
from datetime import datetime, timedelta
from typing import Annotated

import pandas as pd
import pyarrow as pa
from fastapi import FastAPI, Query, Request, Response
from starlette.concurrency import run_in_threadpool

from roadpulse.analysis.series import WHOLE_RANGE, Series
from roadpulse.core.errors import SettingsError, TooLargeError
from roadpulse.core.limits import LARGEST_BATCH, LONGEST_ID
from roadpulse.core.values import parse_duration
from roadpulse.server import models
from roadpulse.server.models import Time, reply
from roadpulse.server.watcher import VersionWatcher
from roadpulse.streaming.messages import Message, MessageReader
from roadpulse.streaming.receiving import message_options

Name = Annotated[str, Query(min_length=1, max_length=LONGEST_ID)]
MaybeName = Annotated[str | None, Query(min_length=1, max_length=LONGEST_ID)]
Length = Annotated[str, Query(max_length=20, examples=["15min", "1h", "1d", "all"])]
MOST_ROWS = 100_000
LONGEST_RANGE_OF_ONE = timedelta(days=31)
LONGEST_RANGE_OF_ALL = timedelta(days=1)
# A posted body may have any keys, so it has no model, and the OpenAPI document is told of it here.
OBJECTS = {"type": "array", "maxItems": LARGEST_BATCH, "items": {"type": "object"}}
BODY = {
    "requestBody": {
        "required": True,
        "content": {"application/json": {"schema": {"anyOf": [OBJECTS, {"type": "object"}]}}},
    }
}


def add_device_routes(app: FastAPI, watcher: VersionWatcher) -> None:
    """Add the routes that post fixes and readings, and those under /v1/series."""

    def series() -> Series:
        return Series.of(watcher.store, watcher.manifest, watcher.settings)

    @app.post("/v1/fixes", status_code=202, response_model=models.Accepted, openapi_extra=BODY)
    @app.post("/v1/readings", status_code=202, response_model=models.Accepted, openapi_extra=BODY)
    async def post(request: Request) -> Response:
        """Objects with a device, a time, and a position or numbers. Answered once they are durable; safe to repeat."""
        return await run_in_threadpool(take, await request.body())

    def take(body: bytes) -> Response:
        try:
            content = json.loads(body)
        except (ValueError, RecursionError) as problem:
            raise SettingsError(f"The body is not JSON: {problem}.") from None
        if not isinstance(content, dict | list):
            raise SettingsError("The body must be an object, or an array of them.")
        if len(content) > LARGEST_BATCH:
            raise TooLargeError(f"A batch may hold up to {LARGEST_BATCH:,} objects.")
        reader = MessageReader("http", message_options(watcher.given_settings, watcher.manifest))
        messages = [] if content == [] else [Message(body)]
        batch = reader.read(messages)
        watcher.store.require_live().inbox.post(batch)
        rejects = batch.rejects.select(["reason", "text"]).to_pylist()
        return reply({"fixes": len(batch.raw), "readings": len(batch.readings), "rejects": rejects}, status=202)

    @app.get("/v1/series/latest", response_model=models.Rows)
    def latest(device: MaybeName = None, channel: MaybeName = None) -> Response:
        """The last reading of each device and channel."""
        return _rows(series().latest(device, channel))

    @app.get("/v1/series/at", response_model=models.Rows)
    def at(time: Time, device: MaybeName = None, channel: MaybeName = None) -> Response:
        """The last reading at that time or before it."""
        return _rows(series().at(time, device, channel))

    @app.get("/v1/series/range", response_model=models.Rows)
    def readings(start: Time, end: Time, device: MaybeName = None, channel: MaybeName = None) -> Response:
        """The readings from the start up to the end: for 31 days of one device, or a day of all."""
        longest = LONGEST_RANGE_OF_ONE if device else LONGEST_RANGE_OF_ALL
        if _length(series(), start, end) > longest:
            raise TooLargeError("A range may span 31 days of one device, or a day of all; ask for buckets instead.")
        return _rows(series().range(start, end, device, channel))

    @app.get("/v1/series/buckets", response_model=models.Rows)
    def buckets(
        start: Time, end: Time, every: Length = "1h", device: MaybeName = None, channel: MaybeName = None,
        together: bool = False,
    ) -> Response:  # fmt: skip
        """Count, mean, minimum and maximum in each bucket. `together` pools the devices."""
        if every != WHOLE_RANGE and _length(series(), start, end) / parse_duration(every) > MOST_ROWS:
            raise TooLargeError(f"That is more than {MOST_ROWS:,} buckets; ask for longer ones, or a shorter time.")
        return _rows(series().buckets(every, start, end, device, channel, together=together))


def _length(series: Series, start: datetime, end: datetime) -> timedelta:
    wanted = series.wanted(None, None, start, end)
    return timedelta(milliseconds=wanted.end_ms - wanted.start_ms)


def _rows(rows: pd.DataFrame) -> Response:
    if len(rows) > MOST_ROWS:
        raise TooLargeError(f"That is more than {MOST_ROWS:,} rows; ask for a shorter time, or for one device.")
    return reply({"rows": pa.Table.from_pandas(rows, preserve_index=False).to_pylist()})
