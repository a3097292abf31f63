import random
from datetime import date, datetime, timedelta

import polars as pl
import pytest

from fl_metrics.scoring import as_table
from infra.config.dataset import Dataset
from infra.data.dataset import load
from infra.data.formats.records import frame_of
from infra.data.reader import read_table
from infra.data.reading import Reading
from infra.errors import InputError


@pytest.fixture
def train(tmp_path):
    def rows(text, reading=None, **keys):
        (tmp_path / "a.csv").write_text(text)
        found = load(Dataset(path=tmp_path / "a.csv", **keys), reading=reading)
        return found.values, Reading.model_validate_json(found.reading.model_dump_json())

    return rows


def read_frame(reading, frame, names=None):
    return reading.read(as_table(frame), names)


def read_records(reading, rows, names=None):
    """As the AnLF reads the rows of a request."""
    return read_frame(reading, frame_of(rows, reading.inputs(names)), names)


def one(reading, **row):
    return read_records(reading, [row], row).item()


def test_one_row_reads_as_it_did_within_the_training_file(train, tmp_path):
    chance = random.Random(1)
    choices = {
        "Seen At": ["01/02/2026 10:00", "14/03/2026 23:30", ""],
        "epoch": ["1772359200", "1772369201"],
        "rsrp": ["-999", "-95 dBm", "-101", "-999,0"],
        "spend": ["1.234", "0,5", "1,234", "1.234,5"],
        "rate": ["12 Mbps", "500 kbps", "0"],
        "sector": ["007", "7a", "north", "south", "NA"],
        "zip": ["01067", "NA"],
        "talk": ["0:03:25", "26:00:00"],
        "roams": ["TRUE", "false"],
        "state": ["yes", "no"],
    }
    records = [{name: chance.choice(each) for name, each in choices.items()} for _ in range(30)]
    values, reading = train(
        text := pl.DataFrame(records).write_csv(separator=";"),
        missing=["-999"],
        categories=["zip"],
        time_zone="Asia/Tokyo",
        time_format={"epoch": "unix_s"},
        derive={"hour": 'EXTRACT(hour FROM "Seen At")', "busy": "rate / 2 > 300 AND state = 'yes'"},
    )
    assert {*values["hour"]} == {10, 23, None} and {*values["busy"]} == {True, False}
    assert {*values["rate"]} == {12_000, 500, 0}
    for record, row in zip(records, values.rows(), strict=True):
        shouted = {name.upper().replace(" ", "_"): cell for name, cell in record.items()}
        assert read_records(reading, [shouted], values.columns).row(0) == row
    (tmp_path / "live.csv").write_text("\n".join(text.splitlines()[:2]))
    live = reading.read(read_table(tmp_path / "live.csv"), values.columns)
    assert live.row(0) == values.row(0)
    cells = {cell for each in choices.values() for cell in each} - {
        "",
        "0",
        "no",
        "yes",
        "false",
        "-999",
    }
    assert not [cell for cell in cells if cell in reading.model_dump_json()]


def test_a_time_is_one_value_in_every_type(train):
    values, reading = train("ts,talk\n2026-12-15 12:00,0:01:30\n2026-12-15,0:00:01\n")
    noon = datetime.fromisoformat("2026-12-15 12:00")
    for given in (noon, "15.12.2026 12:00", 1797336000, 1797336000000.0, "2026-12-15T13:00+01"):
        frame = pl.DataFrame({"TS": [given], "talk": [timedelta(seconds=90)]})
        assert read_frame(reading, frame, values.columns).row(0) == values.row(0)
    assert read_frame(reading, pl.DataFrame({"ts": [date(2026, 12, 15)]}), ["ts"]).item() == 20802
    mixed = [{"ts": "2026-12-15 12:00"}, {"ts": 1797336000}]
    assert read_records(reading, mixed, ["ts"])["ts"].to_list() == [20802.5] * 2


@pytest.mark.parametrize(
    "row",
    [
        {"n": "many"},
        {"n": "5 Mbps"},
        {"n": "1,234"},
        {"n": float("inf")},
        {"n": [1]},
        {"rate": 5},
        {"rate": "5 ms"},
        {"at": 20802},
        {"at": "2026-03-01 10:00"},
        {"at": "01/02/2026 10:00Z"},
        {"flag": "maybe"},
    ],
)
def test_what_cannot_be_read_is_refused(train, row):
    text = "n,rate,at,flag\n1,1 kbps,2026-03-01T10:00+01:00,true\n2,2 Mbps,2026-03-01T11:00Z,false"
    with pytest.raises(InputError, match=f"column '{next(iter(row))}'"):
        one(train(text)[1], **row)


def test_a_json_number_keeps_its_point_among_texts(train):
    _, reading = train("x;y\n1.234;0,5\n")
    assert read_records(reading, [{"x": 1.234}, {"x": "1.234"}], ["x"])["x"].to_list() == [
        1.234,
        1234,
    ]


def test_participants_with_other_settings_share_one_reading(train):
    frame, a = train("at,dl,x\n14/03/2026,2 Mbps,-999\n15/03/2026,3 Mbps,1.5\n", missing=["-999"])
    _, b = train('AT,dl,x\n03/14/2026,500 kbps,"0,5"\n')
    agreed = Reading.union([a, b])
    assert agreed == Reading.of_items([*b.items(), *a.items(), *b.items()])
    assert a.rescale(frame, agreed)["dl"].to_list() == [2000, 3000]
    assert one(agreed, at="14/03/2026") == one(agreed, at="03/14/2026") == frame["at"][0]
    assert (one(agreed, dl="2 Mbps"), one(agreed, x=-999), one(agreed, x="0,5")) == (
        2000,
        None,
        0.5,
    )
    for row in ({"at": "01/02/2026"}, {"dl": 2}, {"x": "1.234"}):
        with pytest.raises(InputError, match="would read differently"):
            one(agreed, **row)
    with pytest.raises(InputError, match="agree on one unit"):
        Reading.union([a, b, train("dl\n7\n")[1]])


def test_a_dataset_to_predict_is_read_by_the_model_s_rules(train):
    keys = {"missing": ["-999"], "derive": {"twice": "2 * x"}}
    _, reading = train("x,plan\n1,1.10\n-999,gold\n2,silver\n", **keys)
    values, _ = train("X,plan\n-999,1.10\n4,1.10\n", reading)
    assert values.rows() == [(None, "1.10", None), (4, "1.10", 8)]


def test_a_model_without_a_reading_keeps_its_categories(train):
    stored = Reading().narrowed(["at"], {"bw": ["20 MHz"], "fault": ["none"], "kit": ["a"]})
    row = {"at": "1970-01-03", "bw": "20 MHz", "fault": "none", "kit": "none"}
    assert read_records(stored, [row]).row(0) == (2, "20 MHz", "none", None)


def test_a_model_without_a_reading_tells_apart_what_it_was_trained_to():
    stored = Reading().narrowed(categories={"mnc": ["", "01", "001"]})
    rows = [{"mnc": value} for value in ("01", "001", "001", "NA")]
    assert read_records(stored, rows)["mnc"].to_list() == ["01", "001", "001", None]
