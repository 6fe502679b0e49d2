import json
import os
import shutil
import subprocess
from collections import Counter
from contextlib import closing
from datetime import date

import pandas as pd
import pytest
import requests
import shapely

import roadpulse
from roadpulse.core import web
from roadpulse.core.days import day_of
from roadpulse.core.errors import ServerError
from roadpulse.core.settings import Settings
from roadpulse.pipeline.export import update_search
from roadpulse.publish import kibana
from roadpulse.publish.documents import moved_right
from roadpulse.publish.search import Export, Server, send_bulk
from roadpulse.stack.process import Daemon
from roadpulse.stack.servers import launch_search_server, unpack_search_server

from builders import START, drive, joined, log, opened
from servers import (
    CA_FILES,
    ELASTICSEARCH,
    PASSWORD,
    ask,
    free_ports,
    make_certificate,
    new_place,
    running,
    shared,
    stand_in,
)

# A user with the role that the docs ask for, and no more.
EXPORTER = {
    "roles.yml": "exporter:\n  indices: [{names: ['roadpulse*'], privileges: [all]}]",
    "users": f"exporter:{PASSWORD}",
    "users_roles": "exporter:exporter",
}


def grid_totals(url, index="roadpulse", **sums):
    """What a Kibana heatmap asks for."""
    inner = {"centre": {"geo_centroid": {"field": "location"}}} | {name: {"sum": {"field": name}} for name in sums}
    query = {
        "size": 0,
        "aggs": {"grid": {"geotile_grid": {"field": "location", "precision": 16, "size": 65_535}, "aggs": inner}},
    }
    buckets = ask(url, f"{index}/_search", query)["aggregations"]["grid"]["buckets"]
    assert len(buckets) > 1
    return {name: sum(bucket[name]["value"] for bucket in buckets) for name in sums}


@pytest.fixture(scope="module")
def elasticsearch():
    """Elastic's own build, which speaks TLS, asks for a password and has no geo_shape."""
    # Left alone it would make its own certificates, which takes longer than all of its tests.
    secured = "xpack.security.http.ssl: {enabled: true, key: key.pem, certificate: node.pem}\n"
    with new_place(more_settings=secured) as place:
        home = unpack_search_server(place, ELASTICSEARCH)
        make_certificate(home / "config/node.pem", home / "config/key.pem")
        for name, line in EXPORTER.items():
            (home / "config" / name).write_text(line + "\n")
        launch = launch_search_server(place, home, "elasticsearch", "ES")
        subprocess.run(
            ["bash", home / "bin/elasticsearch-keystore", "add", "-xf", "bootstrap.password"],
            input=PASSWORD, text=True, env=os.environ | launch.environment, cwd="/", check=True, **launch.user,
        )  # fmt: skip
        daemon = Daemon("elasticsearch", place.folder)
        daemon.start(launch)
        try:
            url = f"https://127.0.0.1:{place.port}"
            CA_FILES[url] = str(home / "config/node.pem")
            daemon.wait_until(lambda: "started {" in daemon.log.read_text(), 300)
            yield url
        finally:
            daemon.stop()


@pytest.fixture
def export(spark, fleet, tmp_path):
    def run(url, **settings):
        signing_in = {
            "elasticsearch_user": "exporter",
            "elasticsearch_password": PASSWORD,
            "elasticsearch_ca_file": CA_FILES.get(url),
        }
        return roadpulse.export_elasticsearch(
            url, output=tmp_path / "objects", quiet=True, **{"store": fleet / "store"} | signing_in | settings
        )

    return run


@pytest.mark.parametrize("kind", ["opensearch", "elasticsearch"])
def test_the_index_holds_the_stores_public_cells_and_no_vehicle(request, export, fleet, kind, tmp_path):
    url = request.getfixturevalue(kind)
    times = pd.read_parquet(fleet / "store/segment_times").merge(roadpulse.read_segments(fleet / "store"))
    free = roadpulse.speeds(fleet / "store").set_index("segment_id").free_flow_kmh
    # The bins of the CSV file, on which tests/publish/test_subtraction.py does the subtraction.
    roadpulse.export(fleet / "store", "csv", tmp_path / "bins.csv")
    shown = pd.read_csv(tmp_path / "bins.csv", parse_dates=["utc_timestamp"])
    public = times.merge(shown[["segment_id"]].assign(bin_start=shown.utc_timestamp)).join(free, on="segment_id")
    assert len(public) < (times.vehicles >= 3).sum()
    summary = export(url)
    assert (summary["points"], summary["withheld_cells"]) == (len(public), len(times) - len(public))
    assert ("lines" in summary) == (kind == "opensearch")
    delay = (public.time_s - 3.6 * public.distance_m / public.free_flow_kmh).clip(lower=0)
    expected = {"passes": public.passes.sum(), "distance_m": public.distance_m.sum(), "delay_s": delay.sum()}
    assert grid_totals(url, **expected) == pytest.approx(expected, abs=0.1)

    cell = public.dropna(subset="name").iloc[0]
    found = ask(url, f"roadpulse/_doc/{cell.segment_id}-{cell.bin_start.value // 10**6}")["_source"]
    assert (found["segment_id"], found["name"], found["location"]) == (
        str(cell.segment_id),
        cell["name"],
        [cell.lon, cell.lat],
    )
    assert (found["local_hour"], found["weekday"], found["speed_kmh"]) == (
        cell.bin_start.hour + 2,
        "Tuesday",
        cell.speed_kmh,
    )
    assert "taxi-" not in json.dumps(ask(url, "roadpulse*/_search", {"size": 10_000}))

    assert export(url, min_vehicles=1, no_lines=True)["points"] == len(times) == ask(url, "roadpulse/_count")["count"]
    assert len(ask(url, "roadpulse*/_alias")) == 1


def test_the_servers_answer_what_kibanas_layers_ask(export, opensearch, fleet, tmp_path):
    export(opensearch, index="shown")
    objects = {saved["id"]: saved for saved in map(json.loads, (tmp_path / "objects").read_text().splitlines())}
    dashboard, asked = objects["shown-dashboard"]["attributes"], []
    time_field = objects["shown-lines-view"]["attributes"]["timeFieldName"]
    in_range = {"range": {time_field: {"gte": dashboard["timeFrom"], "lte": dashboard["timeTo"]}}}
    for saved in (saved for saved in objects.values() if saved["type"] == "map"):
        views = {
            reference["name"]: objects[reference["id"]]["attributes"]["title"] for reference in saved["references"]
        }
        centre = json.loads(saved["attributes"]["mapStateJSON"])["center"]
        box = [[centre["lon"] - 0.1, centre["lat"] + 0.1], [centre["lon"] + 0.1, centre["lat"] - 0.1]]
        for layer in json.loads(saved["attributes"]["layerListJSON"])[1:]:
            source = layer["sourceDescriptor"]
            index = views[source["indexPatternRefName"]]
            if layer["type"] == "HEATMAP":
                asked += grid_totals(opensearch, index, **{source["metrics"][0]["field"]: 0}).values()
                continue
            filters = [
                {"geo_shape": {source["geoField"]: {"shape": {"type": "envelope", "coordinates": box}}}},
                {"query_string": {"query": layer["query"]["query"]}},
                {"exists": {"field": layer["style"]["properties"]["lineColor"]["options"]["field"]["name"]}},
                *[in_range] * source["applyGlobalTime"],
            ]
            asked.append(ask(opensearch, f"{index}/_count", {"query": {"bool": {"filter": filters}}})["count"])
    roadpulse.export(fleet / "store", "csv", tmp_path / "bins.csv")
    shown = pd.read_csv(tmp_path / "bins.csv", parse_dates=["utc_timestamp"])
    public_bins = shown[["segment_id"]].assign(bin_start=shown.utc_timestamp)
    times = pd.read_parquet(fleet / "store/segment_times").merge(public_bins)
    periods = pd.read_parquet(fleet / "store/measures").query("anonymity >= 3")
    assert asked[:3] == [len(periods.query("period == 'day' and days == 'all'")), len(times), times.passes.sum()]
    assert asked[3] > 0

    # The slider opens on the fullest hour. Kibana asks for both ends of a slice, and must get that one bin.
    slider = json.loads(dashboard["controlGroupInput"]["panelsJSON"])["time"]["explicitInput"]
    first, last = pd.Timestamp(dashboard["timeFrom"]), pd.Timestamp(dashboard["timeTo"])
    start, end = (first + slider[f"timeslice{end}AsPercentageOfTimeRange"] * (last - first) for end in ("Start", "End"))
    in_slice = {"range": {time_field: {"gte": start.floor("min").isoformat(), "lte": end.ceil("min").isoformat()}}}
    roads_by_bin = times.bin_start.value_counts()
    assert ask(opensearch, "shown-lines/_count", {"query": in_slice})["count"] == roads_by_bin.max() < len(times)


def test_the_two_directions_of_a_road_lie_side_by_side():
    road = shapely.LineString([(24.94, 60.17), (24.95, 60.17), (24.95, 60.17), (24.96, 60.17)])
    eastbound, westbound = moved_right(road), moved_right(road.reverse())
    north_m = [(shapely.get_coordinates(line)[:, 1] - 60.17) * 111_400 for line in (eastbound, westbound)]
    assert north_m == [pytest.approx([-4] * 4, abs=0.05), pytest.approx([4] * 4, abs=0.05)]


def test_the_dashboards_address_has_the_id_that_it_got_in_that_space():
    results = [
        {"type": "map", "id": "points-delay", "destinationId": "1c0"},
        {"type": "dashboard", "id": "points-dashboard", "destinationId": "7f3"},
    ]
    objects = kibana.saved_objects("points", None, kibana.Extent(0, 0, 1, 0, 9, (3, 6)))
    with stand_in(lambda _: (200, {"success": True, "successResults": results})) as fake:
        address = kibana.import_objects(Server.of(f"{fake.url}/s/depot", Settings()), objects)
    assert address == f"{fake.url}/s/depot/app/dashboards#/view/7f3"


def test_kibanas_objects_use_only_keys_that_kibana_itself_writes():
    def keys(value, at=""):
        if at.endswith("JSON") and isinstance(value, str):
            value = json.loads(value)
        if isinstance(value, list):
            return {key for item in value for key in keys(item, at + "[]")}
        is_keyed_by_id = at.endswith("controlGroupInput.panelsJSON")
        items = value.items() if isinstance(value, dict) else ()
        return {at} | {key for name, item in items for key in keys(item, f"{at}.{'ID' if is_keyed_by_id else name}")}

    real = [
        json.loads(line) for file in shared("notes/kibana").glob("*.ndjson") for line in file.read_text().splitlines()
    ]
    ours = kibana.saved_objects("points", None, kibana.Extent(0, 0, 1, 0, 9, (3, 6)))
    # The sample's heatmap counts and its panels are embedded; Kibana's schemas have these besides.
    documented = {
        ".attributes.layerListJSON[].sourceDescriptor.metrics[].field",
        ".attributes.panelsJSON[].panelRefName",
    }
    documented |= {".attributes.timeFrom", ".attributes.timeTo"}
    slider = ".attributes.controlGroupInput.panelsJSON.ID.explicitInput"
    documented |= {f"{slider}.timeslice{end}AsPercentageOfTimeRange" for end in ("Start", "End")}
    for saved in ours:
        sample = next(other for other in real if other.get("type") == saved["type"])
        assert keys(saved) - documented <= keys(sample)
        assert saved["typeMigrationVersion"] == sample["typeMigrationVersion"]
        assert {(ref["type"], ref["id"]) for ref in saved["references"]} <= {(o["type"], o["id"]) for o in ours}


def test_objects_are_imported_and_a_refusal_inside_a_200_is_named(export, opensearch):
    with stand_in(lambda request: (200, {"success": request.number == 0, "errors": ["conflict"]})) as fake:
        assert export(opensearch, kibana=fake.url)["dashboard"].endswith("/view/roadpulse-dashboard")
        with pytest.raises(ServerError, match="conflict"):
            export(opensearch, kibana=fake.url, no_lines=True)
    sent = fake.requests[0]
    assert (sent.path, sent.headers["kbn-xsrf"]) == ("/api/saved_objects/_import?overwrite=true", "true")
    assert b'filename="roadpulse.ndjson"' in sent.body


def test_a_failed_export_leaves_the_last_one_in_place(export, opensearch):
    export(opensearch, index="kept")
    before = ask(opensearch, "kept*/_alias")

    def spoil_lines(request):
        if "kept-lines" in request.path and "_bulk" in request.path:
            return 200, requests.post(
                opensearch + request.path,
                request.body.replace(b"LINESTRING", b"LINE", 1),
                headers={"Content-Type": "application/x-ndjson"},
                timeout=60,
            ).json()
        return None

    with stand_in(spoil_lines, opensearch) as proxy, pytest.raises(Exception, match=r"refused a document.*geometry"):
        export(proxy.url, index="kept", min_vehicles=1)
    assert ask(opensearch, "kept*/_alias") == before


def test_what_a_killed_export_left_goes_with_the_next_one(export, opensearch):
    ours, recent = {"mappings": {"_meta": {"made_by": "roadpulse"}}}, f"left-{pd.Timestamp.now('UTC'):%Y%m%d-%H%M%S}"
    others = {"left-20240101-000000-bbbbbb": {}, "left-2024": ours, f"{recent}-cccccc": ours}
    for index, body in (others | {"left-20240101-000000-aaaaaa": ours}).items():
        ask(opensearch, index, body or None, method="PUT")
    export(opensearch, index="left", no_lines=True)
    assert {index for index, about in ask(opensearch, "left*/_alias").items() if not about["aliases"]} == set(others)


def test_measures_of_other_dates_than_the_time_tables_are_not_exported(fleet, command, tmp_path):
    with opened(store := shutil.copytree(fleet / "store", tmp_path / "store")) as writer, writer.writing():
        manifest = writer.manifest()
        manifest.stages.measure.parameters.from_date = date(2024, 3, 6)
        writer.commit(manifest)
    url = f"http://127.0.0.1:{free_ports(1)[0]}"
    assert "`roadpulse measure --reset from,to`" in command("export", "elasticsearch", url, "--store", store).error


def test_busy_items_and_requests_are_sent_again_and_large_ones_split(opensearch, monkeypatch):
    def answer(request):
        if request.body.count(b"\n") > 4:
            return 413, {}
        busy = {"index": {"status": 429, "error": {"type": "rejected_execution_exception"}}}
        return {1: (429, {}), 2: (200, {"errors": True, "items": [busy] * 2})}.get(request.number)

    monkeypatch.setattr(web, "BACKOFF_S", 0.01)
    with stand_in(answer, opensearch) as proxy, closing(web.Client("Elasticsearch", proxy.url)) as client:
        send_bulk(client, "busy", [f'{{"index":{{"_id":"{n}"}}}}\n{{"n":{n}}}\n' for n in range(4)])
    ask(opensearch, "busy/_refresh", method="POST")
    assert (ask(opensearch, "busy/_count")["count"], len(proxy.requests)) == (4, 5)


def test_elastic_serverless_is_asked_for_nothing_that_it_lacks(opensearch):
    def serverless(request):
        if request.path.startswith(("/_cluster", "/_cat", "/_nodes")):
            return 410, {"error": {"type": "api_not_available_exception"}}
        if b"replicas" in request.body or b"shards" in request.body:
            return 400, {"error": {"reason": "Settings are not available when running in serverless mode"}}
        return None

    with stand_in(serverless, opensearch) as proxy:
        export = Export(Server.of(proxy.url, Settings()), "serverless")
        assert export.create("points")
        export.publish()
        export.discard()
    assert ask(opensearch, "serverless/_count")["count"] == 0


def test_mistakes_are_named(fleet, command, opensearch, elasticsearch):
    def error(url, *options):
        result = command("export", "elasticsearch", url, "--store", fleet / "store", *options)
        assert result.code == 2
        return result.error

    ask(opensearch, "theirs", method="PUT")
    assert "not ours" in error(opensearch, "--index", "theirs")
    assert "not a name" in error(opensearch, "--index", "*")
    assert "not trusted" in error(elasticsearch)
    assert "refuses these credentials" in error(elasticsearch, "--elasticsearch-ca-file", CA_FILES[elasticsearch])
    assert "no password" in error(elasticsearch.replace("//", "//elastic:hush@"))
    assert "does not answer" in error(f"http://127.0.0.1:{free_ports(1)[0]}")


@pytest.mark.parametrize(("dates", "bins"), [(None, 9), ("2024-03-09", 3)])
def test_readings_on_roads_have_an_index_of_their_own(export, opensearch, street_store, dates, bins):
    summary = export(opensearch, store=street_store, index="warm", dates=dates)
    assert (summary["readings"], summary["points"], summary["lines"]) == (bins, bins, bins + 3)
    found = ask(opensearch, "warm-readings/_search")["hits"]["hits"]
    assert {tuple(hit["_source"][name] for name in ("channel", "unit", "mean", "min", "max")) for hit in found} == {
        ("temp", "°C", 21, 20, 22)
    }


def test_an_update_replaces_its_own_days_and_no_others(export, opensearch, street_store):
    def days():
        found = ask(opensearch, "daily/_search", {"size": 99, "docvalue_fields": ["bin_start"]})["hits"]["hits"]
        return Counter(hit["fields"]["bin_start"][0][:10] for hit in found)

    export(opensearch, store=street_store, index="daily", min_vehicles=1)
    assert days() == {"2024-03-05": 12, "2024-03-09": 3}
    settings = Settings(store=str(street_store), index="daily", min_vehicles=3)
    update_search(opensearch, settings, {day_of(START.date())})
    assert days() == {"2024-03-05": 6, "2024-03-09": 3}
    lines = ask(opensearch, "daily-lines/_search", {"size": 99})["hits"]["hits"]
    assert Counter(hit["_source"]["span"] for hit in lines) == {"bin": 9}, "an old total less new bins isolates a car"


def test_from_a_file_through_cassandra_and_graphhopper_to_the_search_server(
    spark, emptied, graphhopper, town_map, opensearch, tiny, command
):
    cars = [log(drive((150, 0), (1350, 0), kmh=kmh), str(kmh)) for kmh in (18, 36, 54)]
    joined(cars).to_csv("log.csv", index=False)
    routing = "--router", "graphhopper", "--graphhopper-url", graphhopper
    assert "100.0% of moving fixes" in command("run", "log.csv", "--map", town_map, "--store", emptied, *routing).out
    assert command("export", "elasticsearch", opensearch, "--store", emptied, "--index", "whole").code == 0
    totals = {"passes": 9, "distance_m": 3 * 1200, "time_s": 240 + 120 + 80}
    assert grid_totals(opensearch, "whole", **totals) == pytest.approx(totals, abs=0.1)


@pytest.mark.long
def test_porto_from_files_through_cassandra_and_graphhopper_to_the_search_server(
    spark, cassandra, opensearch, command, tmp_path
):
    porto, store = shared("data/porto"), f"{cassandra}/porto"
    assert command("ingest", porto / "fixes.csv.gz", "--store", store).code == 0
    with running("graphhopper", map=porto / "map.osm.pbf") as place:
        routing = {"router": "graphhopper", "graphhopper_url": f"http://127.0.0.1:{place.port}"}
        summary = roadpulse.run(map=porto / "map.osm.pbf", store=store, quiet=True, **routing)
    assert (summary["raw"], summary["dropped"]["same_time"]) == (71_697, 2)
    assert summary["share_matched"] > 0.9
    options = "--store", store, "--index", "porto", "--min-vehicles", 1, "--output", tmp_path / "objects"
    assert command("export", "elasticsearch", opensearch, *options).code == 0
    totals = (
        roadpulse.read(spark, store, "traversals")
        .where("timed")
        .selectExpr("count(*) passes", "sum(distance_m) distance_m")
        .first()
        .asDict()
    )
    assert grid_totals(opensearch, "porto", **totals) == pytest.approx(totals, rel=1e-9)
