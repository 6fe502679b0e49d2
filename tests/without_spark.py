"""The stages' own worker functions in this process, on one partition. A rule is tested here in milliseconds.

Only what Spark itself does between the functions is written again: sorting, and numbering the tours.
"""

from collections import Counter, defaultdict
from types import SimpleNamespace

import numpy as np
import pyarrow as pa

import roadpulse
from roadpulse.algorithms.matching.matcher import Matcher
from roadpulse.algorithms.timing.holdout import held_out_error
from roadpulse.algorithms.timing.learning import learn
from roadpulse.core.days import milliseconds
from roadpulse.core.schemas import RAW_REPORTED, SCHEMAS
from roadpulse.core.values import parse_duration
from roadpulse.spark.shipping import SharedArrays
from roadpulse.stages import clean, jams, joining, learning, matching, route, tours

from builders import joined, with_names_and_speeds

RAW = pa.schema([*list(SCHEMAS["raw"])[:4], *RAW_REPORTED.items()])


def collected(parts):
    """The tables that a worker function yields piece by piece, and its counts."""
    pieces, counts = defaultdict(list), Counter()
    for part in parts:
        counts.update(part.get("counts"))
        for name in part.keys() - {"counts"}:
            pieces[name].append(part[name])
    return {name: pa.concat_tables(tables) for name, tables in pieces.items()}, counts


def as_frame(table, *order):
    return table.to_pandas().sort_values(list(order or table.column_names), ignore_index=True)


def cleaned(*logs, batch_rows=None):
    """The table of fixes, and the counts of all days together."""
    rows = joined(logs).reindex(columns=RAW.names)
    raw = pa.Table.from_pandas(rows.sort_values(RAW.names), RAW, preserve_index=False)
    tables, by_day = collected(clean._clean_vehicles(raw.to_batches(batch_rows)))
    counts = sum((Counter({name.split()[1]: rows}) for name, rows in by_day.items()), Counter())
    del counts["rows"]
    return tables["fixes"], dict(counts)


def cut(*logs, tour_gap="180s", roads_file=None):
    """Logs through cleaning and tours."""
    fixes, _ = cleaned(*logs)
    tables, counts = collected(tours._cut(parse_duration(tour_gap).total_seconds(), 1, roads_file, fixes.to_batches()))
    tables = judged_by_the_fleet(tables)
    numbered = tables["tours"].set_column(1, "tour_id", [np.arange(len(tables["tours"]))])
    return SimpleNamespace(
        fix_table=fixes,
        tour_table=numbered,
        tours=as_frame(numbered, "vehicle_id", "start"),
        stops=as_frame(tables["stops"], "vehicle_id", "start"),
        jams=as_frame(tables["jams"], "vehicle_id", "start"),
        counts=counts,
    )


def judged_by_the_fleet(tables):
    """The tours, stops and jams that the tables of `tours._cut` give."""
    found = collected(jams._judge_buckets(filter(len, tables["events"].to_batches())))[0].get("found")
    if not found:
        return tables | {"jams": SCHEMAS["jams"].empty_table()}
    return collected(joining._join(joining.keys_of(found), tables["pieces"].to_batches()))[0]


def match(roads, *logs, router=None, **options):
    """Logs through every stage up to traversals, which come with their road's name, seconds and speed."""
    roads_file = SimpleNamespace(path=lambda: roads.file)
    toured = cut(*logs, roads_file=roads_file, **options)
    rows = _headers_and_fixes(toured.tour_table, toured.fix_table)
    matched, counts = collected(matching._match(roads_file, router or Matcher(), None, rows.to_batches()))
    paths = [batch for batch in matched["paths"].to_batches() if len(batch)]

    def count(round_, profile):
        blocks = filter(len, learning._tally(roads_file, _shared(profile), round_, 1, paths))
        sums = b"".join(batch["records"][0].as_py() for batch in learning._add_up(blocks))
        return learning._split_by_kind(np.frombuffer(sums, learning.TALLY))

    learned = learn(roads, count, by_hour=True)
    profile = _shared(learned)
    traversals, stops = (
        pa.Table.from_batches(route._time_paths(roads_file, profile, table, paths), SCHEMAS[table])
        for table in ("traversals", "stops")
    )
    traversals = with_names_and_speeds(traversals.to_pandas(), roadpulse.segments_geodataframe(roads))
    return SimpleNamespace(
        traversals=traversals,
        held_out=held_out_error(learned),
        names=traversals["name"].tolist(),
        counts=dict(+counts),
        stops=as_frame(stops),
        unmatched=as_frame(matched["unmatched"]),
        breaks=as_frame(matched["breaks"]),
    )


def _headers_and_fixes(tour_table, fixes):
    """In the order in which `match_tours` has Spark sort them."""
    times = {"last_ms": "last_fix", "start_ms": "start", "end_ms": "end"}
    headers = tour_table.select(["vehicle_id", "tour_id"]).append_column("time", tour_table["first_fix"])
    for name, column in times.items():
        headers = headers.append_column(name, [milliseconds(tour_table[column])])
    rows = pa.concat_tables([fixes.drop_columns("duration_s"), headers], promote_options="default")
    return rows.sort_by(matching.ORDER)


def _shared(profile):
    copies = {name: np.array(values) for name, values in profile._asdict().items()}
    return SharedArrays(SimpleNamespace(value=copies))
