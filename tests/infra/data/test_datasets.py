import random
from datetime import UTC, datetime

import numpy as np
import polars as pl
import pytest
from pydantic import ValidationError

from infra.config.dataset import Dataset
from infra.data.aggregate import aggregate
from infra.data.dataset import from_table, horizontal_rows, load
from infra.data.parsing.labels import classes_of, task_of
from infra.data.table import Table
from infra.errors import InputError

APP = {"column": "who", "type": "app"}
N = range(200)
CHANCE = np.random.default_rng(0)


def dataset(**keys):
    return Dataset(path="unread.csv", **keys)


def rows(columns, **keys):
    settings = dataset(**keys)
    return from_table(Table.of(pl.DataFrame(columns), settings), settings)


def test_an_unusable_row_is_kept_counted_and_located_but_never_shown():
    found = rows(
        {
            "rnti": ["17", "18", "19", "2.6201E+14", None],
            "cell": ["A", "", "a", "a", "a"],
            "ts": ["2026-07-01 12:00", "2026-07-01 12:00", "soon", None, None],
            "x": range(5),
        },
        id={"column": "rnti", "type": "c_rnti", "scope": "cell", "time": "ts"},
        time_zone="Europe/Berlin",
    )
    assert found.ids.row(0) == ("17", None, "a", datetime(2026, 7, 1, 10, tzinfo=UTC))
    assert found.ids["value"].null_count() == 4
    assert found.unusable == {"missing": 1, "spreadsheet": 1, "scope": 1, "time": 1}
    assert found.values.columns == ["x"]
    assert "row 4: a spreadsheet has rounded" in found.notes[1]
    assert "6201" not in repr(found) and "soon" not in repr(found)


SENSITIVE = {
    "customerID": [f"{n:04}-ABCDE" for n in N],
    "id": [*N],
    "account": [*N],
    "Subscriber No": [n % 10 for n in N],
    "phone_number": [f"0199 {n}" if n % 9 else "none given" for n in N],
    "last_name": ["Ada", "Bo"] * 100,
    "latitude": [52.5 + n / 1e4 for n in N],
    "utmX(m)": [328959.5 + n for n in N],
    "a": [f"00101{n:010}" for n in N],
    "b": [491990000000 + 37 * n for n in N],
    "c": [f"user{n % 5}@example.org" for n in N],
    "d": [f"10.0.0.{n % 5}" for n in N],
    "e": [f"+49 199 {n % 3:07}" for n in N],
    "f": [f"52.5{n % 3}11, 13.4050" for n in N],
    "g": [f"K{n}x" for n in N],
    "h": [f"imsi-00101000000000{n % 2}" for n in N],
    "i": [f"2001:db8::{n % 4}" for n in N],
}
ORDINARY = {
    "bytes_down": 10**12 + CHANCE.integers(0, 10**10, 200),
    "total": CHANCE.integers(10**11, 10**12, 200),
    "heavy_tail": np.exp(CHANCE.normal(27, 2, 200)).astype(int),
    "PhoneService": ["Yes", "No"] * 100,
    "has_email": [0, 1] * 100,
    "phone_calls": [*N],
    "mac_throughput": CHANCE.random(200),
    "latency": CHANCE.random(200) * 90,
    "plan_id": [n % 4 for n in N],
    "n_unique_imei": [n % 4 for n in N],
    "card": (CHANCE.random(200) * 500).round(2),
    "paid": CHANCE.integers(0, 1000, 200),
    "joined": [f"20{n % 25:02}-0{n % 9 + 1}-1{n % 7}" for n in N],
    "ratio": [f"0.{n:012}" for n in N],
}


@pytest.mark.parametrize("name", SENSITIVE)
def test_an_identifier_or_a_precise_location_is_a_feature_only_when_listed(name):
    columns = {name: SENSITIVE[name], "x": [*N]}
    with pytest.raises(InputError, match=r"looks like.*exclude = ") as caught:
        rows(columns)
    assert str(SENSITIVE[name][-1]) not in str(caught.value)
    assert rows(columns, exclude=[name.upper()]).values.columns == ["x"]
    assert rows(columns, features=[name]).values.columns == [name]


def test_ordinary_features_raise_no_alarm():
    assert rows(ORDINARY).values.columns == [*ORDINARY]


@pytest.mark.parametrize(
    ("pattern", "column", "features"),
    [
        ("telco_churn/*.csv", "customerID", 20),
        ("default_credit/*guest.csv", "id", 14),
        ("default_credit/*host.csv", "id", 10),
        ("breast/*host.csv", "id", 20),
        ("student/*guest.csv", "id", 7),
    ],
)
def test_public_data_needs_no_more_than_its_identifier(shared, pattern, column, features):
    path = shared / "data" / pattern
    found = load(Dataset(path=path, id={"column": column, "type": "app"}))
    assert (found.values.width, found.unusable) == (features, {})
    with pytest.raises(InputError, match=f"'{column}' looks like an identifier"):
        load(Dataset(path=path))


def test_a_misspelt_exclusion_lets_nothing_through():
    with pytest.raises(InputError, match="did you mean income"):
        rows({"income": [1]}, exclude=["incom"])
    with pytest.raises(InputError, match="'email'; correct or remove it under exclude"):
        rows({"income": [1]}, exclude=["email"])


def test_locations_are_set_apart_in_one_form():
    columns = {"who": ["a", "b"], "cell": ["0x1A", None], "y": ["52,5", ""], "x": [13.4, 1]}
    columns["both"] = ["(52.5, 13.4)", "n/a"]
    kinds = {"cell": "ncgi", "y": "lat", "x": "lon", "both": "coordinates"}
    found = rows(columns, id=APP, locations=kinds)
    point = {"lat": 52.5, "lon": 13.4}
    assert found.locations == {"cell": "ncgi", "y": "coordinates", "both": "coordinates"}
    assert found.values.rows() == [("1a", point, point), (None, None, None)]
    with pytest.raises(InputError, match="row 1: the location 'y'"):
        rows(columns | {"y": [95.0, 0.0]}, id=APP, locations=kinds)


@pytest.mark.parametrize(
    ("given", "classes"),
    [
        (["YES", "no", " Y", ""], ["No", "Yes"]),
        (["1.0", "0", "1", "NA"], ["0", "1"]),
        (["True", "FALSE"], ["false", "true"]),
        (["10", "9", "2"], ["2", "9", "10"]),
        (["minor", "Minor", "minor", "none", "major", "n/a"], ["major", "minor", "none"]),
        (["0.5", "2"], None),
        ([*map(str, range(20))], None),
    ],
)
def test_a_label_is_classes_or_a_quantity(given, classes):
    labels = rows({"y": given}, label="y").values["y"]
    assert task_of(labels) == ("classification" if classes else "regression")
    assert classes is None or classes_of(labels) == classes


MANY = pl.DataFrame(
    {"key": [1, 1, 1, 2], "at": [3, 1, 2, 1], "x": [5, 1, None, None], "t": ["b", "a", None, "c"]}
)


def test_duplicates_are_counted_unless_a_policy_picks_one_by_time():
    with pytest.raises(InputError, match=r"^2 rows repeat"):
        aggregate(MANY, "key", dataset(id=APP), "at")
    for policy, row in {"first": (1, 1, "a"), "last": (1, 5, "b")}.items():
        merged = aggregate(MANY, "key", dataset(id=APP, duplicates=policy), "at")
        assert merged.sort("key").rows() == [row, (2, None, "c")]


def test_each_function_passes_over_missing_values():
    wanted = {"mean": 3, "median": 3, "min": 1, "max": 5, "sum": 6, "first": 1, "last": 5}
    wanted |= {"mode": 1, "std": pytest.approx(8**0.5), "count": 2, "n_unique": 2}
    settings = dataset(id=APP, aggregate={"x": [*wanted]})
    some, none = aggregate(MANY.drop("t"), "key", settings, "at").sort("key").rows(named=True)
    assert some == {"key": 1} | {f"x_{name}": value for name, value in wanted.items()}
    assert [*none.values()] == [2, *[None] * 9, 0, 0]


def test_a_label_that_differs_within_a_subscriber_needs_a_rule():
    keys = {"id": APP, "label": "t"}
    with pytest.raises(InputError, match="1 subscribers differ in the column 't'"):
        aggregate(MANY, "key", dataset(**keys, aggregate={"x": "sum"}), "at")
    merged = aggregate(MANY, "key", dataset(**keys, aggregate={"x": "sum", "t": "last"}), "at")
    assert merged.sort("key")["t"].to_list() == ["b", "c"]
    with pytest.raises(InputError, match="not a number"):
        aggregate(MANY, "key", dataset(**keys, aggregate={"t": "mean"}), "at")


def test_a_column_that_aggregate_does_not_name_is_reported():
    found = rows({"who": ["a"], "x": [1], "z": [2]}, id=APP, aggregate={"x": "sum"})
    assert found.values.columns == ["x"] and found.notes[0].endswith(": z")


def test_horizontal_rows_are_merged_by_identifier_in_file_order(tmp_path):
    chance = random.Random(4)
    records = [(f"u{chance.randrange(30)}", chance.randrange(100)) for _ in range(200)]
    path = tmp_path / "a.csv"
    path.write_text("who,x,y\n,1,0\n" + "".join(f"{who},{x},1\n" for who, x in records))
    sums = {}
    for who, x in records:
        sums[who] = sums.get(who, 0) + x
    frame = horizontal_rows(Dataset(path=path, id=APP, label="y", aggregate={"x": "sum"}))[0]
    assert frame.rows() == [(total, 1) for total in sums.values()]
    assert horizontal_rows(Dataset(path=path, id=APP, label="y"))[0].height == 201


def test_the_repeated_identifiers_of_a_public_set_do_not_multiply(shared):
    path = shared / "data/breast/breast_hetero_guest_repeated_id.csv"
    keys = {"id": {"column": "id", "type": "app"}, "label": "y", "exclude": "mock_id"}
    assert horizontal_rows(Dataset(path=path, duplicates="first", **keys))[0].height == 569


@pytest.mark.parametrize(
    ("keys", "cause"),
    [
        ({"id": APP, "features": ["WHO"]}, "is the identifier"),
        ({"label": "y", "features": ["y"]}, "is the label"),
        ({"features": ["x"], "exclude": ["x"]}, "choose one"),
        ({"aggregate": {"x": "sum"}}, "needs id"),
        ({"id": {"column": "ip", "type": "ipv4"}, "enrol": True}, "stable identifier"),
        ({"id": APP | {"region": "DE"}}, "region goes with"),
        ({"id": {"column": "n", "type": "gpsi", "region": "XX"}}, "country code"),
        ({"id": APP, "locations": {"y": "lat"}}, 'one "lon"'),
        ({"time_zone": "../Berlin"}, "IANA"),
        ({"encoding": "base64"}, "text encoding"),
        ({"header": False}, "name the columns"),
    ],
)
def test_keys_that_contradict_each_other_are_refused(keys, cause):
    with pytest.raises(ValidationError, match=cause):
        dataset(**keys)


def test_a_merged_column_cannot_take_the_name_of_another():
    frame = pl.DataFrame({"key": [1], "x": [2], "x_mean": [3]})
    with pytest.raises(InputError, match="'x_mean', which exists"):
        aggregate(frame, "key", dataset(id=APP, aggregate={"x": "mean"}, duplicates="last"))


def test_an_application_s_identifier_may_span_columns():
    columns = {"site": ["a/b", "a", "7", None, "7"], "no": ["c", "b/c", " 042", "1", "1.2E+17"]}
    found = rows(columns | {"x": range(5)}, id={"column": ["site", "no"], "type": "app"})
    assert found.ids["value"].to_list() == [r"a\/b/c", r"a/b\/c", "7/042", None, None]
    assert (found.unusable, found.values.columns) == ({"missing": 1, "spreadsheet": 1}, ["x"])


@pytest.mark.parametrize("time", ["1.77236E+12", "1,77236E+12", "1772360000000", "46082.42"])
def test_a_time_that_a_spreadsheet_rounded_is_unusable(time):
    columns = {"who": ["a"] * 5, "at": [time] * 5}
    assert rows(columns, id=APP | {"time": "at"}).unusable == {"spreadsheet": 5}


def test_a_partition_is_a_feature_where_each_subscriber_is_in_one(tmp_path):
    for folder, who in (("rat=NR/day=1", "a"), ("rat=NR/day=2", "a"), ("rat=LTE/day=1", "b")):
        (tmp_path / folder).mkdir(parents=True)
        (tmp_path / folder / "part.csv").write_text(f"who,x,y\n{who},5,1\n")
    frame, _ = horizontal_rows(Dataset(path=tmp_path, id=APP, label="y", aggregate={"x": "sum"}))
    assert frame.rows() == [(5, "LTE", 1), (10, "NR", 1)]
