import polars as pl
import pytest

from infra.config.dataset import Dataset
from infra.data.dataset import load
from infra.errors import InputError

TEXT = """\
imsi,day,clock,DL bitrate,state,mail,cell
001010000000001,2026-03-01,10:00:00,"12,000",D,a@example.org,c1
001010000000002,2026-03-01,11:00:00,900.5,D,b@example.org,c2
001020000000003,2026-03-02,12:00:00,idle,I,c@example.org,c1
"""
KEYS = {"id": {"column": "imsi", "type": "supi"}, "exclude": ["mail"], "filter": "state = 'D'"}


@pytest.fixture
def rows(tmp_path):
    (tmp_path / "a.csv").write_text(TEXT)
    return lambda **keys: load(Dataset(path=tmp_path / "a.csv", **KEYS | keys))


def test_a_label_is_derived_from_the_kept_rows_and_its_inputs_are_no_features(rows):
    found = rows(derive={"mbps": "dl_bitrate / 1000", "fast": "mbps > 10"}, label="fast")
    assert found.values.columns == ["day", "clock", "state", "cell", "fast"]
    assert found.values["fast"].to_list() == [True, False]
    assert "derived from them: dl_bitrate, mbps" in found.notes[0]
    only = rows(derive={"fast": '"DL bitrate" > 10000'}, label="fast", features=["cell"])
    assert only.values.rows() == [("c1", True), ("c2", False)]


def test_a_column_may_be_derived_from_itself(rows):
    assert rows(derive={"clock": "clock / 3600"}).values["clock"].to_list() == [10, 11]


def test_a_product_of_large_counts_does_not_wrap_around(tmp_path):
    (path := tmp_path / "a.csv").write_text("down\n7\n10000000000\n")
    derive = {"square": "down * down", "twice": "down * 2"}
    found = load(Dataset(path=path, derive=derive, features=[*derive])).values
    assert found.to_dict(as_series=False) == {"square": [49, 1e20], "twice": [14, 2 * 10**10]}
    assert found["twice"].dtype == pl.Int64


@pytest.mark.parametrize(
    ("sql", "expected"),
    [
        ("drops / 1000000000.0", [1e-9, 0, 4e-9]),
        ("100.0 * drops / calls", [25, None, None]),
        ("drops / calls > .5", [False, None, None]),
        ("drops / -(calls / 2.) < 1", [True, None, None]),
        ("drops / ABS(calls) / 2.5e-1 + 1", [2, None, None]),
        ("drops / CASE (calls) WHEN 0 THEN drops ELSE 2 END", [0.5, None, 1]),
        ("""drops / "calls"::text::float""", [0.25, None, None]),
        ("9 // calls", [2, None, None]),
        ("1e0 % calls > 0", [True, None, None]),
        ("SQRT(calls - 3) > 0", [True, None, None]),
        ("LN(POWER(drops - 1, 0.5)) > 0", [False, None, True]),
        ("1 / ln (drops - 2) > 0", [None, None, True]),
        ("drops + LENGTH('1.5/2')", [6, 5, 9]),
        ("(t - TIMESTAMP '2026-03-01 00:00:00') / INTERVAL '1 hour'", [1, 2, 3]),
        (
            "(t - TIMESTAMP '2026-03-01 00:00:00') / (t - TIMESTAMP '2026-03-01 01:00:00')",
            [None, 2, 1.5],
        ),
    ],
)
def test_a_quotient_keeps_its_digits_and_what_is_undefined_is_missing(tmp_path, sql, expected):
    lines = "1,4,2026-03-01 01:00\n0,0,2026-03-01 02:00\n4,0,2026-03-01 03:00\n"
    (path := tmp_path / "a.csv").write_text(f"drops,calls,t\n{lines}")
    found = load(Dataset(path=path, derive={"x": sql}, features=["x"]))
    assert found.values["x"].to_list() == expected


def test_a_filter_may_test_the_identifier_and_errors_keep_the_file_s_row(rows):
    with pytest.raises(InputError, match="row 3: the column 'cell'"):
        rows(filter="imsi NOT LIKE '%1'", time_format={"cell": "unix_s"})
    assert rows(filter="imsi LIKE '00102%' AND day > DATE '2026-03-01'").height == 1


def test_an_identifier_and_its_time_may_be_derived(rows):
    found = rows(
        id={"column": "name", "type": "app", "time": "at"},
        derive={"name": "SPLIT_PART(mail, '@', 1)", "at": "day || ' ' || clock"},
        exclude=["imsi"],
    )
    assert [(name, time.hour) for name, _, time in found.ids.rows()] == [("a", 10), ("b", 11)]
    assert found.values.columns == ["DL bitrate", "state", "cell"]


@pytest.mark.parametrize(
    "keys",
    [
        {"derive": {"x": "imsi"}},
        {"derive": {"x": '"IMSI" % 10'}, "features": ["x"]},
        {"derive": {"x": "y + 1", "y": "imsi"}, "exclude": ["y", "mail"]},
        {"derive": {"x": "LENGTH(mail)"}},
        {"derive": {"x": "UPPER(cell)"}, "locations": {"cell": "ncgi"}},
        {"derive": {"x": "imsi > 5"}, "label": "x"},
        {"derive": {"x": "cell", "who": "cell"}, "id": {"column": "who", "type": "app"}},
    ],
)
def test_no_feature_is_derived_from_an_identifier_or_a_location(rows, keys):
    with pytest.raises(InputError, match=r"derive\.x reads .* an identifier or a location"):
        rows(**keys)


@pytest.mark.parametrize(
    ("sql", "cause"),
    [
        ("clock - AVG(clock)", "AVG reads more than the row"),
        ("COUNT(*)", "COUNT reads more"),
        ("LAG(clock) OVER (ORDER BY day)", "reads more"),
        ("cell IN (SELECT cell FROM read_csv('a.csv'))", "SELECT reads more"),
        ("cell IN (FROM read_csv('a.csv'))", "FROM reads more"),
        ("TRIM(EXISTS (FROM read_csv('a.csv')))", "FROM reads more"),
        ("ROW_NUMBER()", "ROW_NUMBER reads more"),
        ("UNNEST([1, 2])", "UNNEST reads more"),
        ("COLUMNS('^i')", "COLUMNS reads more"),
        ("1) AS y, (2", "one SQL expression"),
        ("1 -- why", "one SQL expression"),
        ("clok + 1", 'column "clok"'),
        ("cell > 1", "compare"),
        ("CAST(cell AS INT)", "fails on some rows"),
    ],
)
def test_an_expression_reads_one_row_of_its_dataset_and_its_error_no_value(rows, sql, cause):
    with pytest.raises(InputError, match=cause) as caught:
        rows(derive={"x": sql})
    assert "c1" not in str(caught.value)


def test_from_may_stand_where_it_begins_no_subquery(rows):
    sql = "EXTRACT(day FROM day) = 1 AND SUBSTRING(cell FROM 2) IS DISTINCT FROM '1'"
    assert rows(filter=sql).values["cell"].to_list() == ["c2"]


def test_a_filter_is_a_condition(rows):
    with pytest.raises(InputError, match="write a condition"):
        rows(filter="state")
