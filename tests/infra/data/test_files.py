import gzip
import io
import json
import random
import traceback
import zlib
from datetime import UTC, datetime, time, timedelta

import polars as pl
import pytest
import xlsxwriter

from infra.config.dataset import Dataset
from infra.config.table import TableFormat
from infra.data import limits
from infra.data.dataset import load
from infra.data.parsing.times import times
from infra.data.reader import parse_table, read_table
from infra.data.reading import Reading
from infra.errors import InputError

CLEAN = """\
imsi,spend,plan,churn
001010000000001,1234.5,Grün,Yes
001010000000002,,basic plan,No
001010000000003,0.25,,No
"""
CELLS = [line.split(",") for line in CLEAN.splitlines()]
RECORDS = [dict(zip(CELLS[0], row, strict=True)) for row in CELLS[1:]]
VALUES = [(1234.5, "Grün", "Yes"), (None, "basic plan", "No"), (0.25, None, "No")]
ID = {"column": "imsi", "type": "supi"}


def typed(table, names):
    return Reading().read(table, names)


def workbook(sheets):
    with xlsxwriter.Workbook(file := io.BytesIO(), {"default_date_format": "d/m/yy h:mm"}) as book:
        for name, rows in sheets.items():
            sheet = book.add_worksheet(name)
            for number, row in enumerate(rows):
                sheet.write_row(number, 0, row)
    return file.getvalue()


def parquet(frame):
    frame.write_parquet(file := io.BytesIO())
    return file.getvalue()


def joined(separator, cell="{}"):
    return "".join(separator.join(map(cell.format, row)) + "\n" for row in CELLS)


def write(folder, name, content):
    (folder / name).write_bytes(content.encode() if isinstance(content, str) else content)
    return folder / name


def refusal(action):
    with pytest.raises(InputError) as caught:
        action()
    return "".join(traceback.format_exception(caught.value, limit=0))


FORMS = {
    "clean.csv": CLEAN,
    "bom.csv": "\ufeff" + CLEAN,
    "crlf.csv": CLEAN.replace("\n", "\r\n"),
    "cr.csv": CLEAN.replace("\n", "\r"),
    "unfinished.csv": CLEAN.rstrip(),
    "german.csv": joined(";").replace("1234.5", "1.234,5").replace("0.25", "0,25"),
    "thousands.csv": CLEAN.replace("1234.5", '"1,234.50"'),
    "currency.csv": joined(";").replace("1234.5", "1\u202f234,50 €").replace("0.25", "0,25 €"),
    "tabs.tsv": joined("\t"),
    "pipes.txt": joined("|"),
    "spaces.txt": joined("   ", '"{}"'),
    "quoted.csv": joined(",", '"{}"'),
    "padded.csv": joined(",", " {} "),
    "padded-quotes.csv": joined(" , ", '"{}"'),
    "case.csv": CLEAN.replace("imsi,", "IMSI,").replace("churn", "Churn").replace("Yes", "YES"),
    "blank-rows.csv": "\n" + CLEAN.replace("Yes\n", "Yes\n\n,,,\n  \n") + "\n\n",
    "title.csv": 'Customers, as exported\n"Made:",2026-03-01,,\n\n' + CLEAN,
    "cr-in-title.csv": "Customers\ras exported\n" + CLEAN,
    "excel-hint.csv": "sep=;\n" + joined(";"),
    "trailing.csv": CLEAN.replace("\n", ",\n"),
    "index.csv": "".join(f"{n or ''},{line}\n" for n, line in enumerate(CLEAN.splitlines())),
    "appended.csv": CLEAN.replace("Yes\n", "Yes\nimsi,spend,plan,churn\n"),
    "total.csv": CLEAN + "Total,1234.75,,\n\n",
    "comments.csv": CLEAN + '# Made by "export, v2, at 10:00, 3 rows\n\n//end\n-- done,,,\n',
    "psql.txt": joined(" | ").replace("churn\n", "churn\n-----+-----+----+---\n") + "(3 rows)\n\n",
    "sqlplus.txt": CLEAN.replace("churn\n", "churn\n----,---,---,--\n") + "\n3 rows selected.\r\n",
    "nbsp.csv": CLEAN.replace("basic plan", "basic\u00a0plan"),
    "python.jsonl": "\n".join(map(json.dumps, RECORDS)).replace('""', "NaN"),
    "missing.csv": CLEAN.replace("2,,", "2,N/A,").replace(",,No", ",NULL,No"),
    "decomposed.csv": CLEAN.replace("ü", "u\u0308"),
    "packed.csv.gz": gzip.compress(CLEAN.encode()),
    "packed.TSV.GZ": gzip.compress(joined("\t").encode()),
    "lines.jsonl": "\ufeff" + "\r\n\r\n".join(map(json.dumps, RECORDS)),
    "array.json": json.dumps(RECORDS, indent=2),
    "typed.parquet": parquet(pl.read_csv(CLEAN.encode(), schema_overrides={"imsi": pl.String})),
    "pandas.parquet.gzip": parquet(pl.DataFrame(RECORDS)),
    "bytes.parquet": parquet(
        pl.DataFrame(RECORDS).cast({"imsi": pl.Binary, "plan": pl.Categorical})
    ),
    "book.xlsx": workbook({"Notes": [["About"], ["this"]], "Data": [["Title"], [], *CELLS]}),
}


@pytest.mark.parametrize("name", FORMS)
def test_every_form_gives_the_result_of_the_clean_file(tmp_path, name):
    dataset = Dataset(path=write(tmp_path, name, FORMS[name]), id=ID, label="churn")
    rows = load(dataset)
    assert rows.ids["value"].to_list() == [f"imsi-00101000000000{n}" for n in (1, 2, 3)]
    assert rows.values.columns == ["spend", "plan", "churn"]
    assert rows.values.rows() == VALUES
    assert load(dataset.model_copy(update={"features": []})).ids.equals(rows.ids)


def test_a_glob_joins_files_of_any_form_and_remembers_where_each_row_was(tmp_path):
    (folder := tmp_path / "odd [name]").mkdir()
    for name in ("typed.parquet", "title.csv", "case.csv"):
        write(folder, name, FORMS[name])
    write(folder, "~$open.xlsx", b"lock")
    write(folder, "empty.csv", b"")
    (folder / ".ipynb_checkpoints").mkdir()
    write(folder, ".ipynb_checkpoints/copy.csv", CLEAN)
    table = read_table(folder / "**/*", expect=["imsi"])
    assert typed(table, ["spend"])["spend"].to_list() == [1234.5, None, 0.25] * 3
    assert table.where(3) == f"{folder / 'title.csv'}, row 5"
    write(folder, "short.csv", "imsi,spend,plan\n1,2,3\n")
    assert read_table(folder).column("plan").count() == 7
    assert "short.csv lacks the column 'churn'" in refusal(
        lambda: read_table(folder).column("churn")
    )


@pytest.mark.parametrize("encoding", ["cp1252", "utf-16"])
def test_text_is_decoded_as_told_and_never_by_guessing(tmp_path, encoding):
    path = write(tmp_path, "a.csv", CLEAN.encode(encoding))
    assert "encoding =" in refusal(lambda: read_table(path))
    assert read_table(path, TableFormat(encoding=encoding)).frame["plan"][0] == "Grün"


@pytest.mark.parametrize("only", [False, True])
def test_a_row_longer_than_the_header_is_never_shifted(tmp_path, only):
    path = write(tmp_path, "a.csv", "a,b\n" + "1,2\n" * 500 + "3,4,5\n")
    shown = refusal(lambda: read_table(path, expect=["a"], only=only))
    assert "row 502: there are more values than the 2 names" in shown
    assert read_table(path, TableFormat(columns=["x", "y"])).frame.row(-1) == ("3", "4")


@pytest.mark.parametrize("only", [False, True])
@pytest.mark.parametrize("row", ["3,4,,,5", '"3,\n",4, , ,"",,5'])
def test_empty_cells_do_not_hide_a_value_beyond_the_header(tmp_path, row, only):
    path = write(tmp_path, "a.csv", "a,b\n" + "1,2\n" * 500 + f"{row}\n")
    shown = refusal(lambda: read_table(path, expect=["a"], only=only))
    assert "row 502: there are more values than the 2 names" in shown

    path = write(tmp_path, "b.csv", "a,b\n" + "1,2\n" * 500 + f"{row[:-1]}\n")
    assert read_table(path, expect=["a"], only=only).frame.height == 501


def test_stray_quotes_in_a_column_that_is_not_used_swallow_no_rows(tmp_path):
    path = write(tmp_path, "a.csv", 'a,b,c\n1,"5 x,1\n2,y,2\n3,"7 z,3\n4,w,4\n')
    assert "quote" in refusal(lambda: read_table(path, expect=["a"], only=True))


def test_text_that_starts_as_a_zlib_stream_does_is_still_text(tmp_path):
    assert read_table(write(tmp_path, "a.csv", "x^2,b\n1,2\n")).frame.rows() == [("1", "2")]


def test_a_key_that_first_appears_late_in_json_lines_is_a_column(tmp_path):
    usual = json.dumps({"a": 'say "b": NaN,'}) + "\n"
    path = write(tmp_path, "a.jsonl", usual * 500 + '{"A":"x", "b":2}\n' + usual)
    frame = read_table(path).frame
    assert frame.columns == ["a", "b"]
    assert frame.tail(2).rows() == [("x", "2"), ('say "b": NaN,', None)]


def test_a_time_of_day_or_duration_is_seconds_in_every_format(tmp_path):
    rows = [["at", "talk"], [time(1, 2, 3), timedelta(hours=36)], [time(0), timedelta(seconds=5)]]
    frame = pl.DataFrame(rows[1:], schema=rows[0], orient="row")
    for name, content in {"a.xlsx": workbook({"A": rows}), "a.parquet": parquet(frame)}.items():
        table = read_table(write(tmp_path, name, content), TableFormat(missing="x"))
        assert typed(table, rows[0]).rows() == [(3723, 129_600), (0, 5)]


def test_a_database_s_infinity_is_the_end_of_the_calendar(tmp_path):
    never = {
        "time": pl.Series([2**63 - 1]).cast(pl.Datetime("us")),
        "zoned": pl.Series([2**63 - 1]).cast(pl.Datetime("ms", "Asia/Tokyo")),
        "date": pl.Series([2**31 - 1], dtype=pl.Int32).cast(pl.Date),
    }
    path = write(tmp_path, "a.parquet", parquet(pl.DataFrame(never)))
    table = read_table(path, TableFormat(time_zone="Europe/Berlin"))
    assert [times(table, name).dt.year().item() for name in never] == [9999] * 3


def test_durations_are_seconds_and_not_taken_for_identifiers(tmp_path):
    lines = [f"00101000000{n:04},{n}:03:25.5" for n in range(60)] + ["001010000009999,"]
    path = write(tmp_path, "a.csv", "\n".join(["imsi,talk", *lines]))
    talk = load(Dataset(path=path, id=ID)).values["talk"]
    assert talk.to_list() == [3600 * n + 205.5 for n in range(60)] + [None]


def test_a_last_row_that_only_looks_like_a_comment_is_kept():
    for cells in (["#1", "#2"], ["1", "--", "#N/A"]):
        text = "x;y\n" + "".join(f"{cell};a\n" for cell in cells)
        assert parse_table(text.encode(), "text/csv").column("x").to_list() == cells


def test_a_column_name_is_never_taken_for_a_pattern(tmp_path):
    path = write(tmp_path, "a.csv", "imsi,*,^a$\n001010000000001,b,2\n")
    assert load(Dataset(path=path, id=ID)).values.rows(named=True) == [{"(*)": "b", "(^a$)": 2}]


def test_columns_by_position_lose_no_row_to_a_header_that_is_not_there(tmp_path):
    path = write(tmp_path, "a.csv", "1;2\n3;4\n")
    assert "header = false" in refusal(lambda: read_table(path, TableFormat(columns=["x", "y"])))
    table = read_table(path, TableFormat(columns=["x", "y"], header=False))
    assert table.frame.rows() == [("1", "2"), ("3", "4")]


def test_the_drive_tests_with_surplus_values_are_read_by_position(shared):
    pattern = shared / "data/cicv5g/*.txt"
    assert "more values than the 10 names" in refusal(lambda: read_table(pattern))
    names = ["sent", "got", "delay", "x", "y", "heading", "speed", "cell", "sinr", "rsrp"]
    frame = typed(read_table(pattern, TableFormat(columns=names)), names)
    assert frame.height == 16_857
    assert (frame["got"] - frame["sent"]).equals(frame["delay"])
    assert frame["rsrp"].max() < 0


def test_a_workbook_keeps_every_digit_that_it_has(tmp_path):
    moment = datetime(2026, 3, 1, 8, 0, 5, tzinfo=UTC)
    rows = [
        ["imsi", "x", "long", "at"],
        [262011234567890, 1.5e-12, 2.6e17, moment.replace(tzinfo=None)],
    ]
    path = write(tmp_path, "a.xlsx", workbook({"A": [*rows, ["001010000000001", 1.234, 7]]}))
    table = read_table(path, TableFormat(decimal=",", time_zone="UTC"))
    assert table.frame["imsi"].to_list() == ["262011234567890", "001010000000001"]
    assert typed(table, ["x"])["x"].to_list() == [1.5e-12, 1.234]
    assert times(table, "at").to_list() == [moment, None]
    rounded = Dataset(path=path, id={"column": "long", "type": "app"}, features=[])
    assert load(rounded).unusable == {"spreadsheet": 1}


def test_of_two_sheets_with_the_table_one_must_be_named(tmp_path):
    path = write(tmp_path, "a.xlsx", workbook({"May": CELLS, "June": CELLS[:2]}))
    assert 'sheet = "NAME"' in refusal(lambda: read_table(path, expect=["imsi"]))
    assert read_table(path, TableFormat(sheet="june")).height == 1


CANARY = "001019876543210"


@pytest.mark.parametrize(
    ("name", "content", "cause"),
    [
        ("a.csv", f'imsi,x\n"{CANARY},1\n2,3\n', "quote"),
        ("a.csv", f"{CANARY},1\n2,3\n", "no column 'imsi'"),
        ("a.csv", f"{CANARY},{CANARY}\n2,3\n", "same name"),
        (
            "a.csv",
            "imsi,x\n" + "1,2\n" * 9 + f"1,x{CANARY}\n",
            "row 11: the column 'x' holds numbers",
        ),
        ("a.csv", "imsi,x\n1,inf\n", "row 2: the column 'x' holds an infinite"),
        ("a.txt", f"imsi x y\n1 2 3\n{CANARY} 3\n", "row 3: there are fewer values"),
        ("a.csv", "\n\n", "is empty"),
        ("a.csv.gz", gzip.compress(CLEAN.encode(), mtime=0)[:-9], "not a whole gzip"),
        ("a.jsonl", f'{{"imsi": 1}}\n{{"imsi": "{CANARY}\n', "line 2"),
        ("a.jsonl", zlib.compress(b'{"imsi": 1}'), "not utf-8"),
        ("a.jsonl", f'{{"imsi": 1, "x": {{"y": "{CANARY}"}}}}', "lists, records or bytes"),
        ("a.json", f'[\n{{"imsi": "{CANARY}"}},\n?]', "line 3, character 1"),
        ("a.jsonl", "{}", "no column 'imsi'"),
        ("a.csv.xz", CANARY, "unpack it"),
        ("a.parquet", CANARY, "not a whole Parquet"),
        ("a.parquet", parquet(pl.DataFrame({"imsi": [[CANARY]]})), "lists, records or bytes"),
        ("a.xlsx", CANARY, "not a whole xlsx"),
    ],
)
def test_a_broken_file_is_refused_by_cause_and_never_quoted(tmp_path, name, content, cause):
    dataset = Dataset(path=write(tmp_path, name, content), id=ID)
    shown = refusal(lambda: load(dataset))
    assert cause in shown and name in shown
    assert CANARY not in shown


@pytest.mark.parametrize(
    ("limit", "name"),
    [
        ("MAX_ROWS", "clean.csv"),
        ("MAX_ROWS", "typed.parquet"),
        ("MAX_COLUMNS", "clean.csv"),
        ("MAX_COLUMNS", "lines.jsonl"),
        ("MAX_FILE_BYTES", "clean.csv"),
        ("MAX_WORKBOOK_BYTES", "book.xlsx"),
        ("MAX_SHEET_CELLS", "book.xlsx"),
    ],
)
def test_a_file_past_a_limit_is_refused(tmp_path, monkeypatch, limit, name):
    monkeypatch.setattr(limits, limit, 2)
    assert "more than 2 " in refusal(lambda: read_table(write(tmp_path, name, FORMS[name])))


def test_a_batch_is_read_like_a_file_but_within_less_room(monkeypatch):
    for name, media_type in {
        "german.csv": "text/csv; charset=utf-8",
        "packed.csv.gz": "text/csv",
        "array.json": "application/json",
        "typed.parquet": "application/vnd.apache.parquet",
    }.items():
        content = FORMS[name].encode() if isinstance(FORMS[name], str) else FORMS[name]
        assert typed(parse_table(content, media_type), CELLS[0][1:]).rows() == VALUES
    assert "Content-Type" in refusal(lambda: parse_table(b"", "text/html"))
    monkeypatch.setattr(limits, "MAX_BATCH_BYTES", 1000)
    assert "limit" in refusal(lambda: parse_table(gzip.compress(b"1\n" * 501), "text/csv"))


@pytest.mark.slow
@pytest.mark.parametrize(
    "name", ["title.csv", "german.csv", "spaces.txt", "lines.jsonl", "typed.parquet", "book.xlsx"]
)
def test_a_damaged_file_is_read_or_refused_but_never_crashes(tmp_path, name):
    chance, refused = random.Random(6), 0
    whole = write(tmp_path, name, FORMS[name]).read_bytes()
    for _ in range(150):
        content = bytearray(whole)
        for _ in range(chance.randrange(1, 4)):
            cut = chance.randrange(len(content))
            content[cut : cut + chance.randrange(3)] = bytes([chance.choice(b'",;\n\r {[*\0\xff1')])
        try:
            load(Dataset(path=write(tmp_path, name, content), id=ID, label="churn"))
        except InputError as error:
            assert "0000000" not in str(error).replace(str(tmp_path), "")
            refused += 1
    assert refused
