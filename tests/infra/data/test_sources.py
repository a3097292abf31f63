import gzip
import io
import sqlite3
import subprocess
import sys
import threading
import time
import zipfile
from contextlib import closing
from http.server import BaseHTTPRequestHandler, HTTPServer
from pathlib import Path

import polars as pl
import pytest
from backports import zstd

from idm import bindings
from infra.config.dataset import BindingsFile, Dataset
from infra.config.table import Sql, TableFile
from infra.data.dataset import load
from infra.data.derived import read_filtered
from infra.data.reader import read_table
from infra.data.sources import fingerprint, s3
from tests.infra.data.test_files import CANARY, CLEAN, FORMS, ID, VALUES, parquet, refusal, write


def zipped(members):
    with zipfile.ZipFile(file := io.BytesIO(), "w", zipfile.ZIP_DEFLATED) as archive:
        for name, content in members.items():
            archive.writestr(name, content)
    return file.getvalue()


def numbers(*values):
    return parquet(pl.DataFrame({"n": values}))


PACKED = {
    "000000_0": FORMS["typed.parquet"],
    "parquet.csv": FORMS["typed.parquet"],
    "part-0": FORMS["python.jsonl"],
    "a.csv.zst": zstd.compress(CLEAN[:30].encode()) + zstd.compress(CLEAN[30:].encode()),
    "pzstd.csv.zst": b"P*M\x18\4\0\0\0size" + zstd.compress(CLEAN.encode()),
    "a.zip": zipped({"x/a.csv": CLEAN, "__MACOSX/x/._a.csv": "\0"}),
    "inner.zip": zipped({"a": FORMS["typed.parquet"]}),
    **{name: FORMS[name] for name in ("book.xlsx", "packed.csv.gz", "array.json", "cr.csv")},
}


def test_a_file_is_read_whatever_its_name_and_packing(place):
    folder = place(PACKED)
    for name in PACKED:
        assert load(Dataset(path=folder + name, id=ID, label="churn")).values.rows() == VALUES, name


def test_a_folder_has_its_partitions_as_columns_and_no_leftovers(place):
    folder = place(
        {
            "rat=NR/_at=10%3A00 h/part-0.snappy.parquet": numbers(1),
            "rat=NR/_at=10%3A00 h/.part-0.snappy.parquet.crc": "x",
            "rat=__HIVE_DEFAULT_PARTITION__/_at=0/part-1.csv": "n\n2\n",
            "_temporary/0/rat=NR/_at=1/part-0.snappy.parquet": numbers(1),
            "rat=NR/_at=0/part-2.parquet.inprogress": "PAR1",
            "_SUCCESS": "{}",
            "_committed_12": "{}",
        }
    )
    rows = [("1", "NR", "10:00 h"), ("2", None, "0")]
    assert read_table(TableFile(path=folder).location).frame.rows() == rows
    only = read_table(TableFile(path=folder + "**/*.parquet").location)
    assert only.frame.rows() == [(1, "NR", "10:00 h")]
    before = fingerprint(TableFile(path=folder).location)
    place({"rat=NR/_at=2/more.csv": "n\n3\n"})
    assert fingerprint(TableFile(path=folder).location) != before


def test_bindings_and_live_data_come_from_the_same_places(place):
    folder = place(
        {"day=1/a.csv": f"login,msisdn,state\n{CANARY}@wlan,4915123000000,up\nx,y,down\n"}
    )
    keys = {"path": folder, "filter": "state = 'up'"}
    entry = BindingsFile(**keys, derive={"supi": "SPLIT_PART(login, '@', 1)"})
    ((file, part),) = bindings.each_file(entry)
    found = bindings.check(bindings.read(file, part), file)
    assert found.select("supi", "gpsi").rows() == [(f"imsi-{CANARY}", "msisdn-4915123000000")]
    assert read_filtered(TableFile(**keys), ["day"]).column("day").to_list() == ["1"]


@pytest.mark.slow
def test_s3_is_asked_only_with_keys_and_its_errors_show_none(lake, monkeypatch):
    lake.put("one.csv", b"n\n1\n")
    assert "no such" in refusal(lambda: read_table("s3://lake/none/"))
    assert "no such" in refusal(lambda: read_table("s3://no-lake/one.csv"))
    monkeypatch.setenv("AWS_SECRET_ACCESS_KEY", CANARY)
    shown = refusal(lambda: read_table("s3://lake/one.csv"))
    assert "access is refused" in shown and CANARY not in shown and "tester" not in shown
    monkeypatch.delenv("AWS_SECRET_ACCESS_KEY")
    monkeypatch.setattr("obstore.store.S3Store", None)  # No client may even be made.
    monkeypatch.setattr("polars.scan_parquet", None)
    assert "set AWS_ACCESS_KEY_ID" in refusal(lambda: read_table("s3://lake/one.parquet"))


@pytest.mark.long
def test_a_download_may_take_long_while_it_makes_progress(monkeypatch):
    class Trickle(BaseHTTPRequestHandler):
        def do_GET(self):
            self.send_response(200)
            self.send_header("Content-Length", "32")
            self.end_headers()
            for _ in range(32):
                time.sleep(1)
                self.wfile.write(b"x")

    with HTTPServer(("127.0.0.1", 0), Trickle) as server:
        threading.Thread(target=server.handle_request, daemon=True).start()
        monkeypatch.setenv("AWS_ENDPOINT_URL_S3", f"http://127.0.0.1:{server.server_port}")
        monkeypatch.setenv("AWS_ACCESS_KEY_ID", "tester")
        monkeypatch.setenv("AWS_SECRET_ACCESS_KEY", "secret")
        assert s3.download("s3://lake/a.csv") == b"x" * 32


@pytest.fixture
def pausing_store(monkeypatch):
    """Holds one Parquet object. To Polars it answers with `status`, and pauses before the rows."""
    content = numbers(1, 2)

    class Store(BaseHTTPRequestHandler):
        status = 206

        def do_HEAD(self):
            self.send_response(200)
            self.send_header("Content-Length", str(len(content)))
            self.send_header("ETag", '"1"')
            self.end_headers()

        def do_GET(self):
            is_polars = "polars" in self.headers["User-Agent"]
            if is_polars and self.status != 206:
                return self.send_error(self.status)
            start, end = self.headers["Range"].removeprefix("bytes=").split("-")
            first, last = (int(start), int(end)) if start else (0, len(content) - 1)
            self.send_response(206)
            self.send_header("Content-Length", str(last + 1 - first))
            self.send_header("Content-Range", f"bytes {first}-{last}/{len(content)}")
            self.end_headers()
            time.sleep(1 if is_polars and first else 0)
            return self.wfile.write(content[first : last + 1])

    with HTTPServer(("127.0.0.1", 0), Store) as server:
        threading.Thread(target=server.serve_forever, args=[0.01], daemon=True).start()
        monkeypatch.setenv("AWS_ENDPOINT_URL_S3", f"http://127.0.0.1:{server.server_port}")
        monkeypatch.setenv("AWS_ACCESS_KEY_ID", "tester")
        monkeypatch.setenv("AWS_SECRET_ACCESS_KEY", "secret")
        monkeypatch.setattr("infra.data.sources.part._SMALL_BYTES", 0)
        yield Store
        server.shutdown()


def test_a_large_parquet_object_outlasts_a_pause_of_the_link(pausing_store):
    assert read_table("s3://lake/a.parquet").column("n").to_list() == [1, 2]


def test_keys_that_expire_within_a_large_parquet_object_are_named(pausing_store):
    pausing_store.status = 403
    assert "access is refused" in refusal(lambda: read_table("s3://lake/a.parquet"))


def test_sqlite_gives_each_value_whatever_its_type_and_is_never_written(tmp_path, monkeypatch):
    monkeypatch.setattr("infra.data.sources.sql._BATCH_ROWS", 2)
    with closing(sqlite3.connect(tmp_path / "a b.db")) as database, database:
        database.execute("CREATE TABLE t (imsi, spend)")
        rows = [(262011234567890, 1), (CANARY, 1.234), (262011234567891, None), (CANARY, "7")]
        database.executemany("INSERT INTO t VALUES (?, ?)", rows)

    def dataset(query, url="sqlite:///a b.db"):
        keys = {"sql": {"url": url, "query": query}, "id": ID}
        return Dataset.model_validate(keys, context={"folder": tmp_path})

    found = load(dataset("SELECT * FROM t WHERE imsi NOT LIKE '%:x'"))
    assert found.ids["value"].to_list() == [f"imsi-{imsi}" for imsi, _ in rows]
    assert found.values["spend"].to_list() == [1, 1.234, None, 7]
    assert "readonly" in refusal(lambda: load(dataset("DELETE FROM t RETURNING *")))
    assert "no such table: u" in refusal(lambda: load(dataset("SELECT * FROM u")))
    assert "unable to open" in refusal(lambda: load(dataset("SELECT 1", "sqlite:///other.db")))
    assert load(dataset("SELECT * FROM t WHERE 0")).height == 0


@pytest.mark.slow
def test_postgresql_serves_datasets_and_bindings(postgres, monkeypatch):
    import psycopg

    with psycopg.connect(url := postgres(), autocommit=True) as database:
        database.execute(
            "CREATE TABLE t (supi text, ipv4 inet, valid_from timestamptz, valid_to timestamptz,"
            " spend numeric, talk interval, roams bool, tags int[], doc jsonb, uid uuid);"
            f"INSERT INTO t VALUES ('{CANARY}', '10.0.0.1', '2026-03-01 10:00+01', 'infinity',"
            " 1.234, '90 s', true, '{1}', '{\"a\": 1}', gen_random_uuid())"
        )
        sql = Sql(url=url, query="SELECT * FROM t WHERE supi::text LIKE '0%';")
        found = load(Dataset(sql=sql, features=["spend", "talk", "roams", "valid_from"]))
        assert found.values.rows() == [(1.234, 90, True, 20513.375)]
        entry = BindingsFile(sql={"url": url, "query": "SELECT supi, ipv4, valid_to FROM t"})
        ((file, part),) = bindings.each_file(entry)
        bound = bindings.check(bindings.read(file, part), file)
        assert bound.select("ipv4", "end").rows() == [("10.0.0.1", 2**62)]
        before = fingerprint(sql)
        assert fingerprint(sql) == before
        database.execute("UPDATE t SET spend = 2")
        assert fingerprint(sql) != before
    monkeypatch.setenv("LOGIN", "nwfed")
    assert read_table(Sql(url=url.replace("nwfed@", "${LOGIN}@"), query="SELECT 1")).height == 1
    for wrong, query, cause in (
        (url, "SELECT supi::int FROM t", "NumericValueOutOfRange"),
        (url, "SELECT * FROM t FOR UPDATE", "ReadOnly"),
        (url.replace("nwfed@", f"nobody:{CANARY}@"), "SELECT 1", "refuses the login"),
    ):
        shown = refusal(lambda source=Sql(url=wrong, query=query): read_table(source))  # noqa: B008
        assert cause in shown and CANARY not in shown


def json_column(url, *documents):
    rows = ", ".join(f"('{each}'::jsonb)" for each in documents)
    return Sql(url=url, query=f"SELECT 1 AS n, doc FROM (VALUES {rows}) AS t (doc)")


@pytest.mark.slow
def test_json_of_mixed_types_is_read_as_written_or_refused_by_name(postgres):
    url = postgres()
    assert read_table(json_column(url, "true", 2)).column("doc").to_list() == ["true", "2"]
    nested = json_column(url, '"x"', '{"a": 1}')
    assert "'doc' holds lists" in refusal(lambda: read_table(nested).column("doc"))
    assert load(Dataset(sql=nested, exclude=["doc"])).values.columns == ["n"]
    assert "'doc' holds a value out" in refusal(lambda: read_table(json_column(url, 1, 10**45)))


@pytest.mark.slow
def test_the_settings_of_a_postgresql_server_change_no_value(postgres):
    import psycopg

    with psycopg.connect(url := postgres(), autocommit=True) as database:
        for setting in (
            "client_encoding=sql_ascii",
            "intervalstyle=iso_8601",
            "extra_float_digits=0",
        ):
            database.execute(f"ALTER DATABASE {database.info.dbname} SET {setting}")
    query = "SELECT 'ü' AS town, '90 s'::interval AS talk, 0.1::float + 0.2 AS spend"
    found = load(Dataset(sql=Sql(url=url, query=query)))
    assert found.values.rows() == [("ü", 90, 0.1 + 0.2)]


def sqlite_column(folder, *values):
    (folder / "a.db").touch()
    rows = ", ".join(f"({value})" for value in values)
    return Sql(url=f"sqlite:///{folder}/a.db", query=f"SELECT column1 AS a FROM (VALUES {rows})")


@pytest.mark.parametrize("batch_rows", [1, 2])
def test_a_stored_number_keeps_its_point_among_decimal_commas(tmp_path, monkeypatch, batch_rows):
    monkeypatch.setattr("infra.data.sources.sql._BATCH_ROWS", batch_rows)
    found = load(Dataset(sql=sqlite_column(tmp_path, "'1,5'", 1.234)))
    assert found.values["a"].to_list() == [1.5, 1.234]
    assert read_table(sqlite_column(tmp_path, "'x'", 1.234)).column("a").to_list() == ["x", "1.234"]


def test_text_stored_as_bytes_is_read_beside_other_text_and_its_changes_show(tmp_path, monkeypatch):
    monkeypatch.setattr("infra.data.sources.sql._BATCH_ROWS", 1)
    before, after, broken = (sqlite_column(tmp_path, "'a'", f"x'{x}'") for x in (62, 63, "ff"))
    assert read_table(before).column("a").to_list() == ["a", "b"]
    assert fingerprint(before) != fingerprint(after)
    assert "'a' holds lists, records or bytes" in refusal(lambda: read_table(broken).column("a"))


@pytest.mark.parametrize("name", ["a.csv.zst", "a.zip"])
def test_a_packed_file_that_is_cut_short_is_refused(tmp_path, name):
    assert "not a whole" in refusal(lambda: read_table(write(tmp_path, name, PACKED[name][:-9])))


def test_a_zstandard_window_beyond_the_limit_is_named(tmp_path):
    def packed(bits):
        packer = zstd.ZstdCompressor(options={zstd.CompressionParameter.window_log: bits})
        return write(tmp_path, "a.csv.zst", packer.compress(b"n\n1\n") + packer.flush())

    assert read_table(packed(27)).height == 1
    assert "--long=27" in refusal(lambda: read_table(packed(28)))


def sparse_workbook(cells):
    with zipfile.ZipFile(io.BytesIO(FORMS["book.xlsx"])) as book:
        members = {name: book.read(name) for name in book.namelist()}
    rows = f'<row r="1"><c r="A1"><v>1</v></c></row>{cells}'
    members["xl/worksheets/sheet1.xml"] = f"<worksheet><sheetData>{rows}</sheetData></worksheet>"
    return zipped(members)


@pytest.mark.slow
def test_limits_hold_under_a_memory_cap(tmp_path):
    files = {
        "far.xlsx": sparse_workbook('<row r="1048576"><c r="XFD1048576"><v>1</v></c></row>'),
        "wide.xlsx": sparse_workbook('<row r="1000000"><c r="CV1000000"><v>1</v></c></row>'),
        "implied.xlsx": sparse_workbook(f'<row r="1048576">{"<c/>" * 16000}<c><v>1</v></c></row>'),
        "line.csv.gz": gzip.compress(b"a,b\n") + gzip.compress(b"x" * 2**24) * 64,
        "line.json.gz": gzip.compress(b'["') + gzip.compress(b"x" * 2**24) * 64,
        "line.jsonl.zst": zstd.compress(b'{"a": "') + zstd.compress(b"x" * 2**24) * 64,
        "quote.csv.gz": gzip.compress(b'a,b\n"') + gzip.compress(b"x,y\n" * 2**22) * 64,
        "short.csv": ",".join(f"c{n}" for n in range(5000)) + "\n1" * 100_000,
    }
    program = (
        "import resource, sys; resource.setrlimit(resource.RLIMIT_AS, (3_072_000_000,) * 2)\n"
        "from pathlib import Path; from infra.data.reader import *\n"
        "for name in sys.argv[1:]:\n"
        "    try: read_table(Path(name), TableFormat(separator=','))\n"
        "    except InputError as error: print(error)"
    )
    paths = [write(tmp_path, name, content) for name, content in files.items()]
    ended = subprocess.run(
        [sys.executable, "-c", program, *paths],
        cwd=Path(__file__).parents[3],
        capture_output=True,
        text=True,
        check=True,
    )
    for name, line in zip(files, ended.stdout.splitlines(), strict=True):
        assert name in line and ("limit" in line or "quote" in line)


def test_text_in_sqlite_that_is_not_utf_8_is_named_and_not_quoted(tmp_path):
    (tmp_path / "a.db").touch()
    query = f"SELECT '{CANARY}' || CAST(x'fc' AS TEXT) AS name"
    shown = refusal(lambda: read_table(Sql(url=f"sqlite:///{tmp_path}/a.db", query=query)))
    assert "not UTF-8" in shown and CANARY not in shown


@pytest.mark.parametrize("rest", ["u:se@cret@db/a", "u:se?cret@db/a", "db/a?password=se@cret"])
def test_a_query_is_named_without_any_part_of_its_password(rest):
    assert str(Sql(url=f"postgresql://{rest}", query="a")) in ("postgresql://db/a", "postgresql://")
