"""Logs as trackers, transit feeds, archivers and GIS programs export them, and as spreadsheets damage them."""

import bz2
import gzip
import io
import json
import lzma
import tarfile
import zipfile
from contextlib import nullcontext
from datetime import UTC, datetime, timedelta
from functools import partial

import geopandas as gpd
import numpy as np
import openpyxl
import pandas as pd
import pyarrow as pa
import pynmea2
import pytest
from google.protobuf import json_format
from google.transit.gtfs_realtime_pb2 import FeedMessage

import roadpulse
from roadpulse.core.errors import InputError
from roadpulse.core.settings import Settings
from roadpulse.core.spans import Span
from roadpulse.pipeline.intake import Intake
from roadpulse.pipeline.recognising import KnownSources
from roadpulse.pipeline.sources import StoredSource
from roadpulse.publish.summary_text import describe
from roadpulse.readers import archives, documents
from roadpulse.readers.chunks import MEMBER_ROWS
from roadpulse.readers.doubtful_ids import DoubtfulLog, refuse_outings
from roadpulse.readers.files import find_sources
from roadpulse.readers.forgotten import Forgotten, digest
from roadpulse.readers.formats import read_source
from roadpulse.readers.overlap import find_outside
from roadpulse.readers.rows import ReadOptions
from roadpulse.readers.survey import Sample, survey_files

from builders import drive, in_store, log, read_files
from servers import shared
from test_inputs import CLEAN, EXPECTED, HEADER

TABLE = pd.DataFrame(EXPECTED, columns=["vehicle_id", "time", "lon", "lat"])
POINTS = gpd.GeoDataFrame(TABLE[["vehicle_id", "time"]], geometry=gpd.points_from_xy(TABLE.lon, TABLE.lat), crs=4326)
START_S = 1721894400
PACKERS = {"gz": gzip.compress, "bz2": bz2.compress, "zst": lambda content: pa.compress(content, "zstd", asbytes=True)}


def rounded(found):
    rows, rejects = found
    return [[*row[:2], round(row[2], 6), round(row[3], 6)] for row in rows], rejects


def zipped(files):
    content = io.BytesIO()
    with zipfile.ZipFile(content, "w", zipfile.ZIP_DEFLATED) as archive:
        for name, text in files.items():
            archive.writestr(name, text)
    return content.getvalue()


def tarred(files):
    content = io.BytesIO()
    with tarfile.open(fileobj=content, mode="w") as archive:
        for name, text in files.items():
            info = tarfile.TarInfo(name)
            info.size = len(text)
            archive.addfile(info, io.BytesIO(text))
    return content.getvalue()


def poll(time_s, *vehicles):
    entities = [{"id": f"e{number}", "vehicle": vehicle} for number, vehicle in enumerate(vehicles)]
    return FeedMessage(header={"gtfs_realtime_version": "2.0", "timestamp": time_s}, entity=entities)


def bus(vehicle, time, lon, lat, **more):
    position = {"longitude": lon, "latitude": lat, "speed": 10, "bearing": 90}
    return {"vehicle": {"id": vehicle}, "timestamp": int(time.timestamp()), "position": position} | more


def nmea(*sentences):
    return "".join(f"${text}*{pynmea2.NMEASentence.checksum(text):02X}\r\n" for text in sentences)


def test_every_reference_export_gives_the_same_rows_or_its_cause():
    def rows(path):
        return read_files(path)["raw"].iloc[:, :4].sort_values(["vehicle_id", "time"], ignore_index=True)

    folder = shared("data/exports")
    for path in (folder / "same").iterdir():
        pd.testing.assert_frame_equal(rows(path), rows(folder / "clean.csv"), rtol=0, atol=5e-6, obj=path.name)
    for name, cause in (("ids-rounded", "was rounded"), ("seconds-dropped", "lost their seconds")):
        with pytest.raises(InputError, match=cause):
            rows(folder / f"refused/{name}-by-excel.csv")


@pytest.mark.parametrize("ending", PACKERS)
def test_any_format_may_be_compressed(read, tmp_path, ending):
    pack = PACKERS[ending]
    first, second = CLEAN[:70].encode(), CLEAN[70:].encode()
    assert read(pack(first) + pack(second), f"log.csv.{ending}") == (EXPECTED, [])  # as parallel packers write
    assert read(pack(TABLE.to_parquet()), f"log.parquet.{ending}") == (EXPECTED, [])
    assert read(pack(tarred({"./a/log.csv": CLEAN.encode()})), f"logs.tar.{ending}") == (EXPECTED, [])
    assert read(
        pack(f"ts,lon,lat\n{START_S},-9.15,38.74".encode()), f"007.csv.{ending}", columns="vehicle_id=@file"
    ) == (
        EXPECTED[:1],
        [],
    )
    with pytest.raises(InputError, match="Cannot read"):
        read(pack(CLEAN.encode())[:-12], f"log.csv.{ending}")


@pytest.mark.parametrize("ending", PACKERS)
def test_a_stored_log_is_known_after_it_was_compressed(tmp_path, ending):
    (tmp_path / "gps.csv").write_text(CLEAN)
    (tmp_path / f"old.csv.{ending}").write_bytes(PACKERS[ending](CLEAN.encode()))
    (plain, packed), _ = find_sources([tmp_path], named_by_file=False)
    stored = StoredSource(plain.source_id, plain.path, str(ReadOptions()), 0, plain.size)
    known = KnownSources({plain.source_id: stored})
    known.follow_renames([packed])
    assert known.stored[plain.source_id].path == packed.path


def test_an_archive_is_read_like_a_folder(read, tmp_path):
    files = {
        "../../007.csv": f"ts,lon,lat\n{START_S},-9.15,38.74\n",
        "README.txt": "Our fleet",
        "__MACOSX/._007.csv": "\0\5",
        "logo.png": b"\x89PNG",
        "more.zip": zipped({"day/7.csv.gz": gzip.compress(b"lat,lon,ts\n38.75,-9.14,1721912410\n0,0,1721912420\n")}),
    }
    assert read(zipped(files), "logs.zip", columns="vehicle_id=@file") == (
        EXPECTED,
        [(MEMBER_ROWS + 3, "zero_position")],
    )
    rejects = read_files(tmp_path / "logs.zip", columns="vehicle_id=@file")["rejects"]
    assert rejects.path.tolist() == [f"{tmp_path}/logs.zip/more.zip!/day/7.csv.gz"]
    with pytest.raises(InputError, match=f"{tmp_path}/logs.zip/007.csv has no vehicle_id"):
        read(None, "logs.zip")


def test_a_fault_in_an_archive_names_its_file(read):
    for name, content, cause in [
        ("b.csv.gz", gzip.compress(CLEAN.encode())[:-12], "Cannot read .*/logs.zip/b.csv.gz"),
        ("b.csv", CLEAN.replace("007", "São").encode("cp1252"), "logs.zip/b.csv is not text in utf-8"),
        ("b.csv.xz", lzma.compress(CLEAN.encode()), "logs.zip/b.csv.xz is an xz file"),
    ]:
        with pytest.raises(InputError, match=cause):
            read(zipped({"a.csv": CLEAN, name: content}), "logs.zip")


def test_the_limits_hold_for_what_is_unpacked(read, monkeypatch):
    with pytest.raises(InputError, match="line of more than 4 MB"):
        read(zipped({"log.csv": CLEAN + "x" * (5 << 20)}), "logs.zip")
    with pytest.raises(InputError, match="more than 3 deep"):
        read(zipped({"a.zip": zipped({"b.zip": zipped({"c.zip": zipped({"log.csv": CLEAN})})})}), "logs.zip")
    for module in (archives, documents):
        monkeypatch.setattr(module, "LARGEST_DOCUMENT_BYTES", 1000)
    with pytest.raises(InputError, match="over 500 times its size"):
        read(zipped({"log.csv": CLEAN + "\n" * 1_000_000}), "logs.zip")
    with pytest.raises(InputError, match="over 500 times its size"):
        read(bz2.compress(b"PAR1" + bytes(1_000_000)), "log.parquet.bz2")
    with pytest.raises(InputError, match="holds more than"):
        read(bz2.compress(b'{"type": "FeatureCollection"' + b" " * 2000), "log.geojson.bz2")
    monkeypatch.setattr(archives, "MOST_ARCHIVE_FILES", 1)
    with pytest.raises(InputError, match="more than 1 files"):
        read(zipped({"a.csv": CLEAN, "b.csv": CLEAN}), "logs.zip")


@pytest.mark.parametrize(
    ("content", "cause"),
    [
        (lzma.compress(CLEAN.encode()), "is an xz file, which roadpulse does not read"),
        (b"7z\xbc\xaf\x27\x1c", "7z archive"),
        (b"\x0e\x10\x43\x08\0\0\0\0.FIT", "FIT file"),
        (b"%PDF-1.7", "PDF"),
        (b'<?xml version="1.0"?><!-- <gpx> --><TrainingCenterDatabase/>', "TCX"),
        (b'<?xml version="1.0"?><osm/>', "--map"),
        (b"<!DOCTYPE html><html>", "web page"),
        (b"!AIVDM,1,1,,A,13u?etPv2;0n:dDPwUM1U1Cb069D,0*24\n", "AIS"),
        (bytes(range(200)), "no binary format"),
        (zipped({"photo.jpg": "x"}), "no logs"),
        (zipped({"log.csv": CLEAN})[:-30], "damaged or unfinished"),
        (b'{"type": "FeatureCollection", "features": [{"type": "Feat', "Cannot read"),
    ],
    ids=lambda value: value if isinstance(value, str) else "",
)
def test_what_is_not_read_is_named(read, content, cause):
    with pytest.raises(InputError, match=cause):
        read(content, "log.dat")


def test_gtfs_realtime_gives_each_position_once_with_its_own_time(read, tmp_path):
    first, second = (bus(*row) for row in EXPECTED)
    updates = FeedMessage(header=poll(START_S).header, entity=[{"id": "1", "trip_update": {"trip": {"trip_id": "t"}}}])
    polls = {
        "1.pb": poll(START_S + 9, first, {"vehicle": {"id": "in the depot"}}).SerializeToString(),
        "2.pb": b"<html>Too many requests</html>",
        "3": poll(START_S + 99_999, first, second | {"vehicle": {"label": "7"}}).SerializeToString(),
        "4.json": json_format.MessageToJson(poll(START_S + 100_009, second)),
        "5.pb": updates.SerializeToString(),
        "6.pb": poll(START_S).SerializeToString(),
    }
    rejects = [(MEMBER_ROWS + 1, "bad_poll"), (4 * MEMBER_ROWS + 1, "other_feed")]
    assert read(zipped(polls), "feed.zip") == (EXPECTED, rejects)
    raw = read_files(tmp_path / "feed.zip")["raw"]
    assert (raw.speed_kmh.tolist(), raw.heading_deg.tolist()) == ([36, 36], [90, 90])
    assert read(poll(START_S, first | {"timestamp": 0}).SerializeToString(), "one.pb") == (EXPECTED[:1], [])


def test_a_compressed_poll_that_was_cut_off_costs_only_itself(read):
    whole = gzip.compress(poll(START_S, *(bus(*row) for row in EXPECTED)).SerializeToString())
    polls = {"1.pb.gz": whole, "2.pb.gz": whole[:-12]}
    assert read(zipped(polls), "feed.zip") == (EXPECTED, [(MEMBER_ROWS + 1, "bad_poll")])


def test_a_label_that_several_vehicles_show_is_no_id(read):
    buses = [bus(*row) | {"vehicle": {"label": "Airport"}} for row in EXPECTED]
    assert [row[0] for row in read(poll(START_S, *buses).SerializeToString(), "a.pb")[0]] == ["e0", "e1"]
    on_two_trips = poll(START_S, buses[0], buses[0])
    assert [row[0] for row in read(on_two_trips.SerializeToString(), "a.pb")[0]] == ["Airport"]


def test_a_feeds_routes_and_trips_can_be_kept(tmp_path):
    on_duty = bus(*EXPECTED[0], trip={"route_id": "007", "trip_id": "t1"}, occupancy_status="FULL")
    (tmp_path / "poll.pb").write_bytes(poll(START_S, on_duty, bus(*EXPECTED[1])).SerializeToString())
    kept = read_files(tmp_path, keep="route_id,trip_id,occupancy_status")["raw"].kept
    assert [[value for _, value in row] for row in kept] == [["007", "t1", "FULL"], ["", "", ""]]


def test_traccars_csv(read, tmp_path):
    header = "id,deviceId,protocol,serverTime,deviceTime,fixTime,valid,latitude,longitude,altitude,speed,course"
    late = "gt06,2024-07-25 15:00:00,2024-07-25 15:00:00"
    lines = [
        f"{header},address,accuracy,vin,result",
        f"1,007,{late},2024-07-25 09:00:00,true,38.74,-9.15,0.0,10.0,90.0,Rua Nova, 12, Lisboa,4.0,V1,",
        f"2,7,{late},2024-07-25 14:00:10,true,38.75,-9.14,0.0,0.0,0.0,Sé, Lisboa,8.0,V2,set,ok",
        f"3,7,{late},2024-07-25 14:00:20,false,38.75,-9.14,0.0,0.0,0.0,Sé, Lisboa,0.0,V2,",
        f"4,7,{late},2024-07-25 14:00:30,true,38.75,-9.1",
    ]
    assert read("\n".join(lines)) == (EXPECTED, [(4, "not_valid"), (5, "wrong_column_count")])
    raw = read_files(tmp_path / "log.csv")["raw"]
    assert (raw.speed_kmh.tolist(), raw.accuracy_m.tolist()) == (pytest.approx([18.52, 0]), [4, 8])


def test_a_sheet_for_each_device(read, tmp_path):
    def save(labels):
        book = openpyxl.Workbook()
        for (name, time, lon, lat), label in zip(EXPECTED, labels, strict=True):
            sheet = book.create_sheet(f"van-{name}")
            local = f"{time.tz_convert('Europe/Lisbon'):%F %T}"
            for row in (label, ["Valid", "Time", "Latitude", "Longitude", "Speed"], [True, local, lat, lon, "10.0 kn"]):
                sheet.append(row)
        book.save(tmp_path / "report.xlsx")

    def vehicles(**options):
        return [row[0] for row in read(None, "report.xlsx", **options)[0]]

    save([["Device:", "007"], [None, "Device:", 7]])
    assert read(None, "report.xlsx") == (EXPECTED, [])
    assert read_files(tmp_path / "report.xlsx")["raw"].speed_kmh.tolist() == pytest.approx([18.52, 18.52])
    save([["Device:", "van"], ["Device:", "van"]])
    assert vehicles() == ["van-007", "van-7"]
    save([[], []])
    with pytest.raises(InputError, match="vehicle_id=@sheet"):
        vehicles()
    assert vehicles(columns="vehicle_id=@sheet") == ["van-007", "van-7"]


def test_nmea(read, tmp_path):
    place = "3844.4000,N,00909.0000,W"
    text = nmea(
        "GPRMC,,V,,,,,,,,,,N",
        f"GNGGA,235959.00,{place},1,08,0.8,90.0,M,50.0,M,,",  # before the first date, and on the day before it
        f"GNGGA,000000.50,{place},1,08,1.2,90.0,M,50.0,M,,",
        "GPGSV,1,1,01,10,63,137,17",
        f"GNRMC,000000.50,A,{place},10.0,90.0,250724,,,A",
        f"GNRMC,000001.00,V,{place},,,060180,,,N",
        f"GNGLL,{place},000002.00,A,A",
        "PGRMC,A,218.8,100,,,,,,A,3,1,2,4,30",
    )
    text += nmea(f"GNRMC,000003.00,A,{place},,,250724,,,A").replace("3844", "3944")
    text += (
        "2024-07-25 01:00:04 " + nmea(f"GNRMC,000004.00,A,{place},,,250724,,,A") + "$GNRMC,000005.00,A,3844.4000,N,009"
    )
    rows, rejects = rounded(read(text, "van.log"))
    midnight = pd.Timestamp("2024-07-25 00:00Z")
    assert rows == [["van", midnight + timedelta(seconds=second), -9.15, 38.74] for second in (-1, 0.5, 2, 4)]
    assert rejects == [(1, "not_valid"), (6, "not_valid"), (9, "bad_sentence"), (11, "cut_line")]
    merged = read_files(tmp_path / "van.log")["raw"].iloc[1]
    assert [merged.speed_kmh, merged.heading_deg, merged.accuracy_m] == pytest.approx([18.52, 90, 6])
    with pytest.raises(InputError, match="have no date"):
        read(nmea(f"GPGGA,120000,{place},1,08,0.8,90.0,M,50.0,M,,"), "van.nmea")


def test_nmea_between_a_receivers_binary_messages(read):
    content = b"\xb5b\x01\x07\0\0\xff" + nmea("GNRMC,080000,A,3844.4,N,00909.0,W,,,250724,,").encode()
    assert rounded(read(content, "007.log")) == (EXPECTED[:1], [])


def test_a_forgotten_vehicle_stays_out_when_only_a_name_in_an_archive_gives_it(tmp_path):
    text = nmea("GPRMC,080000,A,3844.4,N,00909.0,W,,,250724,,", "GPRMC,080001,V,3844.4,N,00909.0,W,,,250724,,")
    (tmp_path / "logs.zip").write_bytes(zipped({"van.nmea": text}))
    (source,), _ = find_sources([tmp_path], named_by_file=False)
    parts = list(read_source(source._replace(forgotten=Forgotten(frozenset({digest("van")}))), ReadOptions()))
    assert [part["counts"] for part in parts] == [{"forgotten": 1}, {"kept": 0}]


@pytest.mark.parametrize("name", ["a.gpkg", "a.fgb", "a.geojson", "a.geojsonl", "a.shp", "a.shp.zip", "a.kml", "a.kmz"])
def test_gis_points_in_their_own_system(read, tmp_path, name):
    points = POINTS.assign(time=["2024-07-25 09:00:00", "2024-07-25T13:00:10Z"], x=0, y=0).to_crs(3763)
    points.to_file(tmp_path / name, driver="LIBKML" if ".km" in name else None)
    rows, rejects = rounded(read(None, ""))
    assert (sorted(rows), rejects) == (EXPECTED, [])


def test_gis_layers(read, tmp_path):
    POINTS[["geometry"]].to_file(tmp_path / "a.gpkg", layer="depots")
    POINTS.set_geometry(POINTS.to_crs(3763).buffer(50)).to_file(tmp_path / "a.gpkg", layer="zones")
    with pytest.raises(InputError, match="no vehicle_id column"):
        read(None, "a.gpkg")
    for vehicle, points in POINTS.groupby("vehicle_id"):
        points.drop(columns="vehicle_id").to_file(tmp_path / "a.gpkg", layer=vehicle)
    with pytest.raises(InputError, match="vehicle_id=@layer"):
        read(None, "a.gpkg")
    assert read(None, "a.gpkg", columns="vehicle_id=@layer") == (EXPECTED, [])
    line = {"type": "Feature", "properties": {}, "geometry": {"type": "LineString", "coordinates": [[0, 0], [1, 1]]}}
    with pytest.raises(InputError, match="holds lines"):
        read(json.dumps(line), "a.json")


def test_a_growing_sequence_of_features(read, tmp_path):
    POINTS.to_file(tmp_path / "a.geojsonl")
    text = (tmp_path / "a.geojsonl").read_text()
    assert read(text + text[:60], "a.geojsonl") == (EXPECTED, [(3, "cut_line")])


@pytest.mark.parametrize(
    "form", ['{{"type": "FeatureCollection", "features": [{0},{0}]}}', "{0}\n{0}", "\x1e{0}\n" * 2]
)
@pytest.mark.parametrize("time", ["2013-07-01 02:00:00 PM", "01/07/13 14:00:00"])
def test_the_times_in_geojson_are_read_as_in_any_file(read, form, time):
    point = {"type": "Point", "coordinates": [-9, 38, 120]}
    feature = json.dumps({"type": "Feature", "geometry": point, "properties": {"car": "a", "gps": {"time": time}}})
    expected = [["a", pd.Timestamp("2013-07-01 13:00Z"), -9, 38]] * 2
    assert read(form.format(feature), "a.json", date_order="dmy") == (expected, [])


def test_a_broken_line_in_a_sequence_of_features_costs_only_itself(read):
    first, second = map(json.dumps, json.loads(POINTS.to_json(default=str))["features"])
    assert read("\n".join([first, "", second[:40], second]), "a.geojsonl") == (EXPECTED, [(3, "bad_json")])


def test_a_shapefile_is_all_of_its_parts(read, tmp_path):
    def source_id(ids):
        POINTS.assign(vehicle_id=ids, time=START_S).to_file(tmp_path / "a.shp")
        (source,), passed_over = find_sources([tmp_path, tmp_path / "a.*"], named_by_file=False)
        assert not passed_over
        return source.source_id

    assert source_id(["a", "b"]) != source_id([352094081234567.0, 7.0])
    assert [row[0] for row in read(None, "a.shp")[0]] == ["352094081234567", "7"]
    (tmp_path / "a.dbf").unlink()
    with pytest.raises(InputError, match="only a part of a shapefile"):
        read(None, "a.shp")


def test_kml_tracks_and_time_stamps(read):
    kml = '<kml xmlns="http://www.opengis.net/kml/2.2" xmlns:gx="http://www.google.com/kml/ext/2.2"><Document>{}</Document></kml>'
    when = "<when>2024-07-25T08:00:00Z</when>"
    track = f"<Placemark><gx:Track>{when}<gx:coord>-9.15 38.74 0</gx:coord></gx:Track></Placemark>"
    assert read(zipped({"doc.kml": kml.format(track)}), "007.kmz") == (EXPECTED[:1], [])
    place = "<Point><coordinates>-9.15,38.74</coordinates></Point>"
    point = f"<Placemark><name>007</name><TimeStamp>{when}</TimeStamp>{place}</Placemark>"
    assert read(kml.format(point), "a.kml", columns="vehicle_id=name") == (EXPECTED[:1], [])


@pytest.mark.parametrize(
    ("tracks", "columns", "vehicles"),
    [
        ([("Porto", 8, 38.7), ("Braga", 9, 38.8)], None, {"van"}),
        ([("Porto", 8, 38.7), ("Porto, saved", 8, 38.7)], None, {"van"}),
        ([("Morning drive", 8, 38.7)], None, {"van"}),
        ([("Home via the bakery", 8, 38.7)], None, {"van"}),
        ([("Bus 12", 8, 38.7), ("Bus 12", 9, 38.8)], None, {"Bus 12"}),
        ([("a", 8, 38.7), ("b", 8, 38.8)], None, {"a", "b"}),
        ([("a", 8, 38.7), ("b", 9, 38.8)], "vehicle_id=@track", {"a", "b"}),
    ],
)
def test_outings_are_not_vehicles(read, tracks, columns, vehicles):
    point = '<trkpt lat="{}" lon="-9"><time>\n  2024-07-25T0{}:{}:00Z </time><fix>3D</fix></trkpt>'
    text = "".join(
        f"<trk><name>{name}</name><trkseg>{point.format(lat, hour, 10)}{point.format(lat, hour, 20)}</trkseg></trk>"
        for name, hour, lat in tracks
    )
    rows, rejects = read(f'<gpx version="1.1">{text}</gpx>', "van.gpx", columns=columns)
    assert ({row[0] for row in rows}, rejects) == (vehicles, [])


def survey(folder, columns=None, stored=()):
    return survey_files(find_sources([folder], named_by_file=True)[0], ReadOptions(columns=columns), stored)


@pytest.mark.parametrize("ending", ["gpx", "nmea", "zip"])
@pytest.mark.parametrize(
    ("names", "hours", "is_refused"),
    [
        (["van-1", "van-2", "van-3"], [8, 9, 10], False),
        (["352094081234567", "352094081234568", "352094081234569"], [8, 9, 10], False),
        (["17", "18"], [8, 9], False),
        (["17", "18", "19"], [8, 8, 9], False),
        (["17", "18", "19"], [8, 9, 10], True),
        (["GPS0001", "GPS0002", "GPS0003"], [8, 9, 10], True),
        (["2024-07-20", "2024-07-21"], [8, 9], False),
        (["2024-07-20", "2024-07-21", "2024-07-22"], [8, 8, 8], True),
    ],
)
def test_a_file_for_each_outing_does_not_make_a_vehicle_of_each(tmp_path, ending, names, hours, is_refused):
    files = [save_outing(tmp_path / f"{name}.{ending}", hour) for name, hour in zip(names, hours, strict=True)]
    expected = partial(pytest.raises, InputError, match="may be outings.*@folder") if is_refused else nullcontext
    with expected():
        survey(tmp_path)
    with expected():
        survey(files[-1], stored=list(map(as_stored, files[:-1], hours)))
    assert survey(files[0], stored=[as_stored(files[0], hours[0])]).is_whole
    assert survey(tmp_path, "vehicle_id=@folder").is_whole


def save_outing(file, hour, track=""):
    point = f'<trkpt lat="38.74" lon="-9.15"><time>2024-07-25T{hour:02}:00:00Z</time></trkpt>'
    gpx = f"<gpx><trk><name>{track}</name><trkseg>{point}</trkseg></trk></gpx>"
    contents = {".gpx": gpx.encode(), ".zip": zipped({f"{file.stem}.gpx": gpx})}
    contents[".nmea"] = nmea(f"GPRMC,{hour:02}0000,A,3844.4,N,00909.0,W,,,250724,,").encode()
    file.write_bytes(contents[file.suffix])
    return file


def as_stored(file, hour):
    (source,), _ = find_sources([file], named_by_file=True)
    time = datetime(2024, 7, 25, hour, tzinfo=UTC)
    return StoredSource(source.source_id, str(file), "{}", readings_only=0, rows=1, first=time, last=time)


def test_an_outing_is_judged_beside_those_of_earlier_runs(tmp_path):
    earlier = [as_stored(save_outing(tmp_path / f"1{hour - 1}.gpx", hour), hour) for hour in (7, 8)]
    known = KnownSources({source.source_id: source for source in earlier})
    with pytest.raises(InputError, match="'16' and '18' name no vehicle"):
        Intake([save_outing(tmp_path / "18.gpx", 9)], Settings(), "UTC", roads=None, spark=None, known=known)


def test_a_loggers_files_may_share_their_last_and_first_rows():
    with pytest.raises(InputError, match="may be outings"):
        refuse_outings([DoubtfulLog(f"GPS000{n}", Span(n * 600_000, (n + 1) * 600_000 + 1000)) for n in range(10)])


def test_numbered_tracks_may_be_outings_too(tmp_path):
    earlier = as_stored(save_outing(tmp_path / "monday.gpx", 8, track="42"), 8)
    assert survey(save_outing(tmp_path / "tuesday.gpx", 9, track="42"), stored=[earlier]).is_whole
    save_outing(tmp_path / "wednesday.gpx", 10, track="43")
    save_outing(tmp_path / "thursday.gpx", 11, track="44")
    with pytest.raises(InputError, match="'42' and '44' name no vehicle"):
        survey(tmp_path)


def test_entity_ids_that_change_from_poll_to_poll_are_no_vehicles(tmp_path):
    def save_polls(*, ids_change):
        for number in range(4):
            feed = poll(START_S + 30 * number, *[{"position": {"longitude": -9.15, "latitude": 38.74}}] * 2)
            for entity in feed.entity if ids_change else ():
                entity.id += f"-{number}"
            (tmp_path / f"{number}.pb").write_bytes(feed.SerializeToString())

    save_polls(ids_change=False)
    assert survey(tmp_path).is_whole
    save_polls(ids_change=True)
    assert survey(tmp_path, "vehicle_id=entity_id").is_whole
    with pytest.raises(InputError, match="'e0-0', change from poll to poll"):
        survey(tmp_path)


def test_a_folder_for_each_vehicle(read, tmp_path):
    text = nmea("GPRMC,080000,A,3844.4,N,00909.0,W,,,250724,,")
    point = '<trkpt lat="38.74" lon="-9.15"><time>2024-07-25T08:00:00Z</time></trkpt>'
    gpx = f"<gpx><trk><trkseg>{point}</trkseg></trk></gpx>"
    (tmp_path / "007").mkdir()
    files = {"007/monday.nmea": text, "007/monday.gpx": gpx, "007.zip": zipped({"monday.nmea": text})}
    for name, content in files.items():
        assert rounded(read(content, name, columns="vehicle_id=@folder")) == (EXPECTED[:1], [])
    assert "007" not in Forgotten(frozenset({digest("007")})).masked("/logs/007/monday.gpx")


def test_seconds_with_a_mark_for_thousands(read):
    rows = '007,2024-07-25,"32,400",-9.15,38.74\n7,2024-07-25,"50,410",-9.14,38.75\n'
    assert read(f"bus_id,service_date,seconds,lon,lat\n{rows}") == (EXPECTED, [])


@pytest.mark.parametrize(
    ("names", "written", "crs"),
    [
        ("lon,lat", "9.15W,38.74n", None),
        ("lon,lat", "W 9.15°,N 38.74°", None),
        ("lon,lat", "-9.15°,38.74°", None),
        ("lon,lat", '9°09\'W,"38° 44\' 24.0"" N"', None),
        ("lat,N/S,lon,E/W", "38.74,North,9.15,West", None),
        ("lat,lat_dir,lon,lon_dir", "38.74,N,-9.15,W", None),
        ("lat,GPSLatitudeRef,lng,lng_hemisphere", "38.74,N,9.15,W", None),
        ("LATITUDE N/S,LONGITUDE E/W", "38.740000N,009.150000W", None),
        ("lat,ns,lon,ew", "3844.400,N,00909.000,W", None),
        ("lon,lat,ns", "-9.15,38.74,250000", None),
        ("longitudeE7,latitudeE7", "-91500000,387400000", None),
        ("lon,lat", "-9150000,38740000", "degrees-e6"),
    ],
)
def test_notations_of_a_position(read, names, written, crs):
    assert rounded(read(f"car,ts,{names}\n007,{START_S},{written}\n", crs=crs)) == (EXPECTED[:1], [])


@pytest.mark.parametrize(
    ("whole", "odd", "reason"),
    [
        ("38.74N,9.15W", "38.74N,9.15", "bad_position"),
        ("38.74N,9.15W", "9.15W,38.74N", "bad_position"),
        ("387400000,-91500000", "387400000,-9150", "cut_line"),
        ("38.74,-9.15", "387400000,-91500000\n", "not_degrees"),
    ],
)
def test_a_last_row_in_another_notation_is_rejected(read, whole, odd, reason):
    lines = [f"007,{START_S},{position}" for position in [whole] * 7 + [odd]]
    assert read("\n".join(["car,ts,lat,lon", *lines])) == (EXPECTED[:1] * 7, [(9, reason)])


@pytest.mark.parametrize(
    ("names", "written", "utc"),
    [
        ("OPD_DATE,ACT_TIME", "24JUL2024:00:00:00,90000", "2024-07-25 00:00"),
        ("service_date,seconds", "20240725,32400.5", "2024-07-25 08:00:00.5"),
        ("service_date,time", "2024-07-24 00:00:00,25:10:00", "2024-07-25 00:10"),
        ("date,time", "7/25/2024 12:00:00 AM,32490", "2024-07-25 08:01:30"),
        ("service_date,seconds", "2024-10-26,95400", "2024-10-27 01:30"),  # the second time that the clock shows 1:30
        ("service_date,seconds", "2024-10-27,32400", "2024-10-27 09:00"),
        ("service_date,time", f"2024-07-24,{START_S}", "2024-07-25 08:00"),
        ("note,time", ",25JUL2024:09:00:00", "2024-07-25 08:00"),
    ],
)
def test_a_service_day(read, names, written, utc):
    assert read(f"bus_id,{names},lon,lat\n7,{written},-9,38\n") == ([["7", pd.Timestamp(utc, tz="UTC"), -9, 38]], [])


@pytest.mark.parametrize(
    "written",
    [
        "Thu Jul 25 08:00:00 UTC 2024",
        "Thu Jul 25 09:00:00 2024",
        "Thu Jul 25 2024 10:00:00 GMT+0200 (Central European Summer Time)",
        "Thu, 25 Jul 2024 08:00:00 GMT",
        "Thursday, July 25, 2024, 9:00:00\N{NARROW NO-BREAK SPACE}AM",
        "20240725090000.0",
    ],
)
def test_times_as_programming_languages_print_them(read, written):
    assert read(f'car,time,lon,lat\n007,"{written}",-9.15,38.74\n') == (EXPECTED[:1], [])


def test_a_number_that_could_be_a_clock_is_not_taken_for_seconds(read):
    assert read("car,date,time,lon,lat\n7,2024-07-25,80643,-9,38\n") == ([], [(2, "absurd_year")])


def driving(vehicles=("a",), every_s=15, form="%F %T"):
    """Some vehicles that drive north at 10 m/s for an hour, 9 km apart."""
    start = datetime(2024, 7, 25, 9)
    return HEADER + "".join(
        f"{vehicle},{start + timedelta(seconds=second):{form}},{-9 + number / 10},{38 + second / 11_100}\n"
        for number, vehicle in enumerate(vehicles)
        for second in range(0, 3600, every_s)
    )


@pytest.mark.parametrize(
    "vehicle", ["3.52094E+14", '"8,93511E+18"', "3.52094E14", "352094000000000", "8935101234567890000"]
)
def test_rounded_ids_are_refused(read, vehicle):
    with pytest.raises(InputError, match="was rounded, as Excel does"):
        read(driving(["van", vehicle, vehicle]))


@pytest.mark.parametrize(
    "vehicles",
    [
        ["1e3", "12E45"],
        ["100000000000000"],
        ["3.52094081234e+14", "3.52094081234567e+14"],
        ["352094000000000", "352094000000001"],
    ],
)
def test_honest_ids_are_not(read, vehicles):
    assert {row[0] for row in read(driving(vehicles))[0]} == set(vehicles)


def test_times_that_lost_their_seconds_are_refused(read, tmp_path):
    epochs = "".join(f"a,{round(START_S + second, -3)},-9,{38 + second / 11_100}\n" for second in range(0, 3600, 15))
    in_part = driving("abcdefgh") + driving("z", form="%F %H:%M").removeprefix(HEADER)
    for content in (driving(every_s=50, form="%m/%d/%Y %H:%M"), driving(form="%F %H:%M:00"), HEADER + epochs, in_part):
        with pytest.raises(InputError, match="lost their seconds"):
            read(content)
    for time, cause in (("1.72189E+12", "Excel has rounded the times"), ("%M:%S.0", "Excel has cut the times")):
        (tmp_path / "log.csv").write_text(driving(form=time))
        with pytest.raises(InputError, match=cause):
            survey_files(find_sources([tmp_path], named_by_file=False)[0], ReadOptions())


def test_honest_logs_with_whole_minutes_are_not(read):
    each_minute = driving(every_s=60, form="%F %H:%M")
    repeated = each_minute + each_minute.removeprefix(HEADER)
    shared_id = driving("aa", every_s=60, form="%F %H:%M").replace(",-8.9,", ",-8.99,")
    autumn = each_minute.replace("07-25 09", "10-27 01") + each_minute.removeprefix(HEADER).replace(
        "07-25 09", "10-27 01"
    ).replace(",-9.0,", ",-9.01,")
    for content in (each_minute, repeated, shared_id, autumn):
        assert len(read(content)[0]) == content.count("\n") - 1
    sensor = "device,time,lon,lat,temp\n" + "a,2024-07-25 09:00,-9,38,20\n" * 20
    assert len(read(sensor, channels="temp")[0]) == 20


def test_fixes_outside_the_map_give_the_box_to_cut(tiny):
    roads = roadpulse.load_roads("map.osm")
    on_map, beyond = log(drive((0, 0), (1000, 0), every=1)), log(drive((20_000, 0), (21_000, 0), every=1))
    assert find_outside(Sample(on_map.lon.to_numpy(), on_map.lat.to_numpy()), roads) is None
    both = pd.concat([on_map, beyond])
    outside = find_outside(Sample(np.append(both.lon, 100), np.append(both.lat, -40)), roads)  # with one stray
    assert outside.share == pytest.approx(0.5, abs=0.01)
    corners = [both.lon.min() - 0.02, both.lat.min() - 0.02, both.lon.max() + 0.02, both.lat.max() + 0.02]
    assert outside.bbox == pytest.approx(corners, abs=0.006)


@pytest.mark.long
def test_a_run_on_a_small_map_says_so(spark, tiny):
    pd.concat([log(drive((0, 0), (1500, 0)), "in"), log(drive((20_000, 0), (21_500, 0)), "out")]).to_csv("log.csv")
    summary = roadpulse.run("log.csv", map="map.osm", store="out", session=spark, quiet=True)
    assert dict(describe(summary))["Small map"].startswith("50% of the fixes lie outside the map")
    assert roadpulse.run(store="out", session=spark, quiet=True)["bbox_to_cut"] == summary["bbox_to_cut"]


@pytest.mark.long
def test_new_polls_and_grown_archives_lose_and_double_nothing(spark, tmp_path, command):
    def ingest(name, content):
        (tmp_path / name).write_bytes(content)
        assert command("ingest", tmp_path / name, "--store", tmp_path / "out").code == 0
        return in_store(tmp_path / "out")("raw").vehicle_id.value_counts().to_dict()

    start = EXPECTED[0][1]
    parked = [bus(name, start - timedelta(hours=1), -9, 38) for name in "ab"]
    for second in (0, 30):
        driving_bus = bus("c", start + timedelta(seconds=second), -9, 38 + second / 11_100)
        rows = ingest("latest.pb", poll(START_S + second, *parked, driving_bus).SerializeToString())
    assert rows == {"a": 1, "b": 1, "c": 2}

    fixes = [f"GPRMC,08000{second},A,3844.4,N,00909.0,W,,,250724,," for second in range(4)]
    ingest("logs.zip", zipped({"van.nmea": nmea(*fixes)[:-20], "z.nmea": nmea(*fixes)[:-20]}))
    command("forget", "z", "--store", tmp_path / "out")
    grown = {"car.nmea": nmea(*fixes), "van.nmea": nmea(*fixes), "z.nmea": nmea(*fixes)[:-20]}
    assert in_store(tmp_path / "out")("rejects").path.tolist() == [f"{tmp_path}/logs.zip/van.nmea"]
    assert ingest("logs.zip", zipped(grown)) == rows | {"car": 4, "van": 4}
    assert in_store(tmp_path / "out")("rejects").empty
