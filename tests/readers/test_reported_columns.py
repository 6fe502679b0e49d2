"""Speed, heading, accuracy and validity are read under their usual names, in every format."""

import json

import pandas as pd
import pyarrow as pa
import pytest

from roadpulse.core.errors import InputError
from roadpulse.core.schemas import RAW_REPORTED
from roadpulse.readers.rows import ReadOptions
from roadpulse.readers.survey import check_rejects
from roadpulse.streaming.messages import Message, MessageReader

from builders import read_files

FIX = {"vehicle_id": "van", "time": "2024-03-05T08:00:00Z", "lon": -9.15, "lat": 38.74}
WRITERS = {
    "csv": lambda rows, path: rows.to_csv(path, index=False),
    "xlsx": lambda rows, path: rows.to_excel(path, index=False),
    "parquet": lambda rows, path: rows.to_parquet(path),
    "jsonl": lambda rows, path: rows.to_json(path, orient="records", lines=True),
}


def reported(raw):
    return raw.iloc[0][list(RAW_REPORTED)].dropna().to_dict()


@pytest.fixture
def read(tmp_path):
    def run(*fields, ending="csv", **options):
        WRITERS[ending](pd.DataFrame([FIX | own for own in fields]), tmp_path / f"log.{ending}")
        return read_files(tmp_path / f"log.{ending}", **options)

    return run


@pytest.mark.parametrize(
    ("fields", "expected"),
    [
        ({"speed": 10, "course": 90, "accuracy": 8}, {"speed": 10, "heading_deg": 90, "accuracy_m": 8}),
        ({"Speed (km/h)": "10,5", "Heading (°)": 90}, {"speed_kmh": 10.5, "heading_deg": 90}),
        ({"speed_mph": 10, "speed": 16, "bearing": 1, "direction": 0}, {"speed_kmh": 16.09344, "heading_deg": 1}),
        ({"SOG_kn": 10, "HDOP": 0.8}, {"speed_kmh": 18.52, "accuracy_m": 4}),
        ({"gps.speed [m/s]": 10, "accuracy": 0, "hdop": 2}, {"speed_kmh": 36, "accuracy_m": 10}),
        ({"speed_limit": 50, "wind_speed": 3, "ms": 250, "acc": 1, "hdop": 99.99}, {}),
        ({"speed": "fast", "heading": "", "accuracy": "inf"}, {}),
    ],
)
def test_usual_names_and_the_units_in_them(read, fields, expected):
    assert reported(read(fields)["raw"]) == pytest.approx(expected)


@pytest.mark.parametrize("ending", WRITERS)
def test_a_row_that_is_not_valid_gives_its_readings_and_no_position(read, ending):
    rows = [{"speed": 10 + n, "cog": 90, "valid": valid} for n, valid in enumerate([True, False, None])]
    found = read(*rows, ending=ending, channels="speed")
    assert found["raw"][["speed", "heading_deg"]].to_numpy().tolist() == [[10, 90], [12, 90]]
    assert found["rejects"].reason.tolist() == ["not_valid"]
    assert sorted(found["readings"].value) == [10, 11, 12]


@pytest.mark.parametrize(
    ("name", "value", "is_kept"),
    [
        ("validity", "V", False), ("validity", "A", True), ("fix_quality", 0, False), ("gps.valid", "no", False),
        ("GPS status", "No Fix", False), ("GPS status", 0, True), ("status", "V", True), ("ticket.valid", 0, True),
    ],
)  # fmt: skip
def test_what_marks_a_row_as_not_valid(read, name, value, is_kept):
    assert len(read({name: value})["raw"]) == is_kept


def test_a_log_is_refused_for_its_marks_only_if_no_row_is_valid():
    check_rejects({"kept": 1, "not_valid": 50}, lambda: None)
    example = pd.DataFrame([{"reason": "not_valid", "row": 2, "path": "log.csv", "text": ""}])
    with pytest.raises(InputError, match="valid=-"):
        check_rejects({"not_valid": 50}, lambda: pa.table(example))


def test_columns_names_them_gives_the_unit_or_turns_them_off(read):
    fields = {"v": 10, "v_mph": 20, "speed": 99, "h": 45, "valid": 0, "ok": 1}
    assert reported(read(fields, columns="speed_mps=v,heading=h,valid=ok")["raw"]) == {
        "speed_kmh": 36,
        "heading_deg": 45,
    }
    assert reported(read(fields, columns="speed=v_mph,valid=-")["raw"]) == {"speed_kmh": 32.18688}
    assert reported(read(fields, columns="speed=-,valid=-")["raw"]) == {}
    with pytest.raises(InputError, match="has no kurs column"):
        read(fields, columns="heading=kurs")


def test_a_file_with_no_header(tmp_path):
    (tmp_path / "log.csv").write_text("van,2024-03-05T08:00:00Z,-9.15,38.74,10,90\n")
    found = read_files(tmp_path / "log.csv", columns="vehicle_id,time,lon,lat,speed,heading", channels="speed")
    assert reported(found["raw"]) == {"speed": 10, "heading_deg": 90}
    assert found["readings"].value.tolist() == [10]


def test_an_optional_column_never_costs_a_row(tmp_path, read):
    row = b"van,2024-03-05T08:00:00Z,-9.15,38.74"
    (tmp_path / "short.csv").write_bytes(b"vehicle_id,time,lon,lat,heading\n" + row + b",90\xb0\n" + row + b"\n")
    assert len(read_files(tmp_path / "short.csv")["raw"]) == 2
    assert reported(read({"speed": [1, 2], "valid": {"a": 1}}, ending="parquet")["raw"]) == {}


@pytest.mark.parametrize(
    ("version", "inside", "expected"),
    [
        ("1.0", "<course>90</course><speed>10</speed>", {"speed_kmh": 36, "heading_deg": 90}),
        ("1.1", "<hdop>2</hdop>", {"accuracy_m": 10}),
        ("1.1", '<extensions><x:speed xmlns:x="urn:x">10</x:speed></extensions>', {"speed": 10}),
    ],
)  # fmt: skip
def test_gpx(tmp_path, version, inside, expected):
    points = "".join(
        f'<trkpt lat="38.74" lon="-9.15"><time>{FIX["time"]}</time>{own}</trkpt>' for own in (inside, "<fix>none</fix>")
    )
    (tmp_path / "van.gpx").write_text(f'<gpx version="{version}"><trk><trkseg>{points}</trkseg></trk></gpx>')
    found = read_files(tmp_path / "van.gpx")
    assert (reported(found["raw"]), found["rejects"].reason.tolist()) == (expected, ["not_valid"])


def test_messages_report_them_and_keep_them_as_readings():
    def read_message(fields, **options):
        return MessageReader("mqtt", ReadOptions(**options)).read([Message(json.dumps(fields).encode(), "van")])

    batch = read_message(FIX | {"speed": 10, "heading": 90})
    assert reported(batch.raw.to_pandas()) == {"speed": 10, "heading_deg": 90}
    assert batch.readings["channel"].to_pylist() == ["speed", "heading"]
    owntracks = {"_type": "location", "tst": 1_709_625_600, "lon": -9.15, "lat": 38.74, "vel": 36, "acc": 12}
    assert reported(read_message(owntracks).raw.to_pandas()) == {"speed_kmh": 36, "accuracy_m": 12}
    assert len(read_message(FIX, columns="speed=v").raw) == 1
    assert read_message(FIX | {"valid": False}).rejects["reason"].to_pylist() == ["not_valid"]
