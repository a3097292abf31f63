"""Reading the same rows from each kind of source, and with each rule, at a size and ten times it.

    python -m benchmarks.sources --size 100000

PostgreSQL and MinIO run on loopback, and are skipped unless installed; .ci/run installs both.
"""

import argparse
import os
import sqlite3
import zipfile
from collections.abc import Iterator
from contextlib import closing
from pathlib import Path
from tempfile import TemporaryDirectory
from typing import Any

import polars as pl
import psycopg
import zstandard

from benchmarks.measure import Measurement, apart, measured, print_table
from benchmarks.reading import five_columns
from infra.config.dataset import Dataset
from infra.data.dataset import load
from tests import servers

Case = tuple[str, dict[str, Any]]  # A title, and the keys of a dataset.
FILES = 100
TABLE = "CREATE TABLE t (imsi text, ts timestamp, rsrp int, megabytes float, churn text)"
QUERY = "SELECT * FROM t"


def files(rows: pl.DataFrame, folder: Path) -> Iterator[Case]:
    rows.write_csv(plain := folder / "a.csv")
    yield "CSV", {"path": plain}

    rules = {"derive": {"weak": "rsrp < -100"}, "filter": "megabytes >= 0"}
    yield "CSV, with `derive` and `filter`", {"path": plain, **rules}

    rows.write_csv(path := folder / "times.csv", datetime_format="%d/%m/%Y %H.%M")
    yield "CSV, with `time_format`", {"path": path, "time_format": "%d/%m/%Y %H.%M"}

    unit = pl.when(pl.col("rsrp") % 2 == 0).then(pl.lit("MB")).otherwise(pl.lit("kB"))
    spelt = {
        "rsrp": pl.format("{} dBm", "rsrp"),
        "megabytes": pl.format("{} {}", "megabytes", unit),
    }
    rows.with_columns(**spelt).write_csv(path := folder / "units.csv")
    yield "CSV, two columns with units", {"path": path}

    (path := folder / "a.csv.zst").write_bytes(zstandard.compress(plain.read_bytes()))
    yield "CSV in Zstandard", {"path": path}

    with zipfile.ZipFile(path := folder / "a.zip", "w", zipfile.ZIP_DEFLATED, True, 1) as archive:
        archive.write(plain, plain.name)
    yield "CSV in a zip file", {"path": path}

    for kind, write in (("CSV", pl.DataFrame.write_csv), ("Parquet", pl.DataFrame.write_parquet)):
        for day, part in enumerate(rows.iter_slices(rows.height // FILES)):
            (partition := folder / kind / f"day={day}").mkdir(parents=True)
            write(part, partition / f"part.{kind.lower()}")
        yield f"A folder of {FILES} {kind} files", {"path": folder / kind}


def sqlite(rows: pl.DataFrame, folder: Path) -> Iterator[Case]:
    with closing(sqlite3.connect(folder / "a.db")) as database, database:
        database.execute(TABLE)
        texts = rows.cast({"ts": pl.String}).iter_rows()
        database.executemany("INSERT INTO t VALUES (?, ?, ?, ?, ?)", texts)
    yield "SQLite", {"sql": {"url": f"sqlite:///{folder}/a.db", "query": QUERY}}


def postgres(rows: pl.DataFrame, _: Path) -> Iterator[Case]:
    if servers.INITDB:
        with servers.postgres() as create:
            with psycopg.connect(url := create()) as database:
                with database.execute(TABLE).copy("COPY t FROM STDIN CSV HEADER") as copy:
                    copy.write(rows.write_csv())
                database.execute("ANALYZE t")
            yield "PostgreSQL", {"sql": {"url": url, "query": QUERY}}


def s3(_: pl.DataFrame, folder: Path) -> Iterator[Case]:
    if servers.MINIO:
        with servers.minio(folder / "minio") as variables:
            os.environ.update(variables)
            bucket = servers.bucket(variables)
            for file in [folder / "a.csv", *folder.glob("Parquet/*/*")]:
                bucket.put(str(file.relative_to(folder)), file)
            yield "CSV on S3", {"path": "s3://lake/a.csv"}
            yield f"A folder of {FILES} Parquet files on S3", {"path": "s3://lake/Parquet/"}


def read(keys: dict[str, Any], size: int) -> Measurement:
    identifier = {"column": "imsi", "type": "supi", "time": "ts"}
    with measured() as cost:
        rows = load(Dataset.model_validate({"id": identifier, "label": "churn", **keys}))
    assert rows.ids["value"].count() == size
    assert rows.values["megabytes"].dtype.is_float()
    return cost


def costs(size: int) -> dict[str, Measurement]:
    rows = five_columns(size)
    with TemporaryDirectory() as folder:
        return {
            title: apart(read, keys, size)
            for source in (files, sqlite, postgres, s3)
            for title, keys in source(rows, Path(folder))
        }


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--size", type=int, default=100_000)
    size = parser.parse_args().size
    small, large = costs(size), costs(10 * size)
    print_table(
        ("Source", f"Seconds, {size:,} rows", f"{10 * size:,}", "CPU seconds there"),
        [(name, small[name].seconds, c.seconds, c.cpu_seconds) for name, c in large.items()],
    )


if __name__ == "__main__":
    main()
