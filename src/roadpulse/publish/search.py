"""Export documents to Elasticsearch or OpenSearch. Plain HTTP serves both.

An export creates new indexes, fills them from Spark's executors, and checks their counts. One request then moves the
aliases to them and deletes the old indexes, so a reader sees the old export or the new one, and never a part.
"""

import base64
import json
import re
import time
import uuid
from collections.abc import Collection, Iterator
from contextlib import closing, suppress
from dataclasses import dataclass, field
from datetime import UTC, datetime, timedelta
from functools import partial
from pathlib import Path
from typing import Any, Self

import pyarrow as pa
from pyspark.sql import DataFrame

from roadpulse.core import web
from roadpulse.core.days import DAY_MS, runs_of
from roadpulse.core.errors import ServerError, SettingsError
from roadpulse.core.settings import Settings
from roadpulse.core.tls import trusting
from roadpulse.core.values import parse_url
from roadpulse.publish.documents import ALL_TIME, FIELDS, mapping
from roadpulse.spark.mapping import Batches, map_batches

BULK_ROWS = 4000
STAMP = "%Y%m%d-%H%M%S"  # in an index's name, so that names sort by age
NOT_IN_SERVERLESS = 410  # the status with which Elastic Serverless refuses the APIs that it lacks
LONGEST_EXPORT = timedelta(hours=1)


@dataclass(frozen=True)
class Server:
    """The address of a search server or of Kibana, with what it takes to sign in. It can be sent to executors."""

    url: str
    headers: dict[str, str] = field(repr=False)
    certificates: str | None = field(repr=False)

    @classmethod
    def of(cls, url: str, settings: Settings) -> Self:
        """Return the server at `url`, with the key or the user, and the certificates, that the settings give.

        >>> Server.of("http://127.0.0.1:9200", Settings())
        Server(url='http://127.0.0.1:9200')
        """
        user, password = settings.elasticsearch_user, settings.elasticsearch_password
        headers = {}
        if settings.elasticsearch_api_key:
            headers["Authorization"] = f"ApiKey {settings.elasticsearch_api_key.strip()}"
        elif user and password:
            credentials = base64.b64encode(f"{user}:{password}".encode()).decode()
            headers["Authorization"] = f"Basic {credentials}"
        elif user or password:
            raise SettingsError("Signing in takes both --elasticsearch-user and ROADPULSE_ELASTICSEARCH_PASSWORD.")
        checked_url = parse_url(url)
        ca_file = settings.elasticsearch_ca_file
        try:
            certificates = Path(ca_file).expanduser().read_text("ascii") if ca_file else None
            if certificates:
                trusting(certificates)  # so that a wrong file is named now
        except (OSError, UnicodeError) as problem:
            raise SettingsError(f"--elasticsearch-ca-file: cannot read {ca_file} as a PEM file.") from problem
        return cls(checked_url, headers, certificates)

    def client(self, name: str = "Elasticsearch", *, patient: bool = True) -> web.Client:
        """Return an HTTP client, for the caller to close. Its errors call the server `name`."""
        return web.Client(name, self.url, self.headers, self.certificates, patient=patient)


class Export:
    """One export, with an index for each kind of document: "points", "lines" or "readings".

    Readers see nothing of it before `publish`. Always end with `discard`, which deletes what was not published.

    Example:
        export = Export(server, "roadpulse")
        try:
            export.create("points")
            export.fill("points", documents)
            export.publish()
        finally:
            export.discard()
    """

    def __init__(self, server: Server, alias: str) -> None:
        self.server = server
        self.client = server.client()
        self.aliases = {kind: alias if kind == "points" else f"{alias}-{kind}" for kind in FIELDS}
        self.begun_ms = time.time_ns() // 1_000_000
        self.made: dict[str, str] = {}  # the new index of each alias
        with closing(server.client(patient=False)) as client:
            # A key may be for its indexes alone, and then gets 403.
            status, _ = client.send("GET", "/_cluster/health", expect=(200, 403, 408, NOT_IN_SERVERLESS))
        self.is_serverless = status == NOT_IN_SERVERLESS
        for name in self.aliases.values():
            self._indexes_of(name)  # fails now if the name is another's

    def create(self, kind: str) -> bool:
        """Create an empty index of that kind. Return False if the server cannot hold lines."""
        alias = self.aliases[kind]
        index = f"{alias}-{datetime.now(UTC):{STAMP}}-{uuid.uuid4().hex[:6]}"
        settings = {"refresh_interval": "-1"}
        if not self.is_serverless:  # which keeps its replicas itself, and refuses this setting
            settings["auto_expand_replicas"] = "0-1"
        body = {"settings": settings, "mappings": mapping(FIELDS[kind])}
        self.made[alias] = index
        status, answer = self.client.send("PUT", f"/{index}", expect=(200, 400), json=body)
        if status == 200 or "resource_already_exists" in str(answer):  # by our own first try
            return True
        del self.made[alias]
        if "geo_shape" in str(answer):
            return False
        raise ServerError(f"{self.client.name} refuses the index {index}: {answer.get('error', {}).get('reason')}.")

    def fill(self, kind: str, documents: DataFrame) -> int:
        """Send the documents to the new index of that kind, check that it holds them all, and return how many."""
        index = self.made[self.aliases[kind]]
        sent = self._send_all(index, documents)
        self.client.send("PUT", f"/{index}/_settings", json={"refresh_interval": None})
        self.client.send("POST", f"/{index}/_refresh")
        _, answer = self.client.send("GET", f"/{index}/_count")
        held = answer["count"]
        if held != sent:
            raise ServerError(f"{self.client.name} holds {held:,} of the {sent:,} documents that it was sent.")
        return sent

    def update(self, kind: str, documents: DataFrame, days: Collection[int]) -> None:
        """Replace the documents of these UTC days (counted from 1970) in the published index, if there is one.

        The lines over all time go first, since an older total less the new bins could describe one vehicle. Bins share
        no pass, so they give nothing away among themselves. Then the new documents go in. Whatever those days still
        hold from before this export is stale, and is deleted.
        """
        spans = [{"gte": run.start * DAY_MS, "lt": run.stop * DAY_MS} for run in runs_of(days, 0)]
        is_stale = {
            "bool": {
                "filter": {"range": {"written": {"lt": self.begun_ms}}},
                "should": [{"range": {"bin_start": span}} for span in spans],
                "minimum_should_match": 1,
            }
        }
        for index in self._indexes_of(self.aliases[kind]):
            if "span" in FIELDS[kind]:
                self._delete(index, {"term": {"span": ALL_TIME}})
            self._send_all(index, documents)
            self._delete(index, is_stale)

    def _delete(self, index: str, query: dict[str, Any]) -> None:
        """Readers see none of the documents that match once this returns."""
        search = {"query": query, "size": BULK_ROWS, "_source": False}
        while True:
            self.client.send("POST", f"/{index}/_refresh")
            _, found = self.client.send("POST", f"/{index}/_search", json=search)
            hits = found["hits"]["hits"]
            if not hits:
                return
            send_bulk(self.client, index, [json.dumps({"delete": {"_id": hit["_id"]}}) + "\n" for hit in hits])

    def _send_all(self, index: str, documents: DataFrame) -> int:
        counts = map_batches(documents, partial(_send, self.server, index), pa.schema({"sent": pa.int64()}))
        return sum(row.sent for row in counts.collect())

    def publish(self) -> None:
        """Point the aliases at the new indexes and delete the old ones, in one atomic request."""
        old = {alias: self._indexes_of(alias) for alias in self.aliases.values()}
        actions = [{"add": {"index": index, "alias": alias}} for alias, index in self.made.items()]
        gone = {index for alias, indexes in old.items() for index in (*indexes, *self._abandoned(alias))}
        actions += [{"remove_index": {"index": index}} for index in sorted(gone)]
        self.client.send("POST", "/_aliases", json={"actions": actions})

    def discard(self) -> None:
        """Delete the new indexes that were not published, and close the connection.

        It asks the server which those are, since `publish` may have gone through although its answer was lost.
        """
        with suppress(ServerError):
            for alias, index in self.made.items():
                if index not in self._indexes_of(alias):
                    self.client.send("DELETE", f"/{index}", expect=(200, 404))
        self.client.close()

    def _abandoned(self, alias: str) -> list[str]:
        """What exports that were killed have left. One that began within the hour may still be at work."""
        cutoff = datetime.fromtimestamp(self.begun_ms / 1000, UTC) - LONGEST_EXPORT
        name_at_cutoff = f"{alias}-{cutoff:{STAMP}}"
        our_form = re.compile(rf"{re.escape(alias)}-\d{{8}}-\d{{6}}-[\da-f]{{6}}")
        _, found = self.client.send("GET", f"/{alias}-2*/_mapping")
        return [
            index
            for index, about in found.items()
            if our_form.fullmatch(index) and index < name_at_cutoff and _is_ours(about)
        ]

    def _indexes_of(self, alias: str) -> list[str]:
        status, found = self.client.send("GET", f"/{alias}/_mapping", expect=(200, 404))
        if status != 200:
            return []
        for index, about in found.items():
            if index == alias or not _is_ours(about):
                raise ServerError(
                    f"On {self.client.name}, {alias} names an index that is not ours; choose another --index."
                )
        return list(found)


def _is_ours(about: dict[str, Any]) -> bool:
    return about["mappings"].get("_meta", {}).get("made_by") == "roadpulse"


def _send(server: Server, index: str, batches: Batches) -> Iterator[pa.RecordBatch]:
    sent = 0
    with closing(server.client()) as client:
        for batch in batches:
            pairs = zip(batch["id"].to_pylist(), batch["json"].to_pylist(), strict=True)
            items = [f'{{"index":{{"_id":"{name}"}}}}\n{document}\n' for name, document in pairs]
            for first in range(0, len(items), BULK_ROWS):
                send_bulk(client, index, items[first : first + BULK_ROWS])
            sent += len(items)
    yield pa.record_batch({"sent": [sent]})


def send_bulk(client: web.Client, index: str, items: list[str]) -> None:
    """Send items of the bulk API, each as its lines of NDJSON, or raise ServerError.

    A request that is too large is halved. An answer of 200 can hide items that failed: those that the server was too
    busy for are sent again, which does no harm as their ids are fixed.
    """
    for attempt in range(web.RETRIES + 1):
        time.sleep(web.BACKOFF_S * (2**attempt - 1) / 2)
        status, answer = client.send(
            "POST", f"/{index}/_bulk?filter_path=errors,items.*.status,items.*.error",
            expect=(200, 413) if len(items) > 1 else (200,),
            data="".join(items).encode(), headers={"Content-Type": "application/x-ndjson"},
        )  # fmt: skip
        if status == 413:
            half = len(items) // 2
            send_bulk(client, index, items[:half])
            send_bulk(client, index, items[half:])
            return
        if not answer["errors"]:
            return
        results: list[dict[str, Any]] = [result for item in answer["items"] for result in item.values()]
        for result in results:
            if "error" in result and result["status"] not in web.BUSY:
                raise ServerError(f"{client.name} refused a document: {json.dumps(result['error'])[:300]}")
        items = [item for item, result in zip(items, results, strict=True) if "error" in result]
    raise ServerError(f"{client.name} is still too busy after {web.RETRIES} more tries.")
