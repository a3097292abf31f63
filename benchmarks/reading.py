"""Reading each file format, and normalising each kind of identifier, at a size and ten times it.

python -m benchmarks.reading --size 1000000
"""

import argparse
import gzip
import secrets
import tempfile
from collections.abc import Callable, Iterator
from functools import partial
from pathlib import Path

import numpy as np
import polars as pl

from benchmarks.measure import Measurement, apart, measured, print_table
from infra.config.dataset import Dataset, IdSpelling
from infra.data.dataset import load
from infra.data.identifiers import normalise
from infra.data.identifiers.addresses import hexadecimal

N = pl.col("n")
_TEN_DIGITS = N.cast(pl.String).str.zfill(10)
_HEX = pl.col("hex").str
SPELLINGS = {
    "SUPI, in its form": ("supi", "imsi-00101" + _TEN_DIGITS),
    "SUPI, bare IMSI": ("supi", "00101" + _TEN_DIGITS),
    "GPSI, international": ("gpsi", "+49199" + _TEN_DIGITS.str.tail(8)),
    "GPSI, national with a slash": ("gpsi", "0199/" + _TEN_DIGITS.str.tail(8)),
    "PEI": ("pei", "00000" + _TEN_DIGITS),
    "C-RNTI, hexadecimal": ("c_rnti", "0x" + _HEX.tail(4)),
    "IPv4": ("ipv4", pl.format("10.{}.{}.{}", N // 65536 % 256, N // 256 % 256, N % 256)),
    "IPv6": ("ipv6", "2001:db8:" + _HEX.head(4) + "::" + _HEX.tail(4)),
    "application": ("app", "u" + _TEN_DIGITS),
}
FORMATS: dict[str, Callable[[pl.DataFrame, Path], object]] = {
    "a.parquet": pl.DataFrame.write_parquet,
    "a.csv": pl.DataFrame.write_csv,
    "comma.csv": lambda rows, path: rows.write_csv(path, separator=";", decimal_comma=True),
    "a.csv.gz": lambda rows, path: path.write_bytes(gzip.compress(rows.write_csv().encode(), 1)),
    "a.jsonl": pl.DataFrame.write_ndjson,
    "a.xlsx": pl.DataFrame.write_excel,
}
_XLSX_SHARE = 100  # A sheet ends at a million rows, and writing one is slow.


def _numbers(size: int) -> pl.DataFrame:
    numbers = pl.Series(np.random.default_rng(secrets.randbits(64)).permutation(size))
    return pl.DataFrame({"n": numbers, "hex": hexadecimal(numbers, 8)})


def five_columns(size: int) -> pl.DataFrame:
    return _numbers(size).select(
        imsi="00101" + _TEN_DIGITS,
        ts=pl.from_epoch(1_772_000_000 + N % 2_000_000),
        rsrp=-60 - N % 61,
        megabytes=N % 99_991 / 100,
        churn=pl.when(N % 4 == 0).then(pl.lit("Yes")).otherwise(pl.lit("No")),
    )


def _write(path: Path, size: int) -> None:
    FORMATS[path.name](five_columns(size), path)


def _load(path: Path, size: int, only_ids: bool = False) -> Measurement:
    column = {"column": "imsi", "type": "supi"}
    keys = {"features": []} if only_ids else {"label": "churn"}
    column |= {} if only_ids else {"time": "ts"}
    with measured() as cost:
        rows = load(Dataset.model_validate({"path": path, "id": column, **keys}))
    assert rows.ids["value"].count() == size
    return cost


def _load_with_polars(path: Path, size: int) -> Measurement:
    """Told the format, and with no check and no normalising: only the read and the times."""
    csv = {"schema_overrides": {"imsi": pl.String}}
    with measured() as cost:
        if path.suffix == ".parquet":
            rows = pl.read_parquet(path)
        elif path.suffix == ".xlsx":
            rows = pl.read_excel(path)
        elif path.suffix == ".jsonl":
            rows = pl.read_ndjson(path)
        elif path.name == "comma.csv":
            rows = pl.read_csv(path, separator=";", decimal_comma=True, **csv)
        else:
            rows = pl.read_csv(path, **csv)
        if rows["ts"].dtype == pl.String:
            rows = rows.with_columns(pl.col("ts").str.to_datetime(cache=False))
    assert rows["ts"].count() == size
    return cost


def _normalise(name: str, size: int) -> Measurement:
    kind, spelling = SPELLINGS[name]
    texts = _numbers(size).select(spelling).to_series()
    normalise(kind, texts.head(10), IdSpelling(region="DE"))
    with measured() as cost:
        ids = normalise(kind, texts, IdSpelling(region="DE"))
    assert ids["value"].count() == size
    return cost


def _row(name: str, size: int, small: Measurement, large: Measurement) -> list[object]:
    return [name, 10 * size, small.seconds, large.seconds, large.cpu_seconds, large.peak_gb]


def _files(size: int) -> Iterator[list[object]]:
    for name in FORMATS:
        rows = size // _XLSX_SHARE if name.endswith("xlsx") else size
        readers = {"": _load, ", plain Polars": _load_with_polars}
        if name == "a.csv":
            readers[", identifiers only"] = partial(_load, only_ids=True)
        costs: dict[str, list[Measurement]] = {remark: [] for remark in readers}
        for count in (rows, 10 * rows):
            with tempfile.TemporaryDirectory() as folder:
                apart(_write, path := Path(folder, name), count)
                for remark, reader in readers.items():
                    costs[remark].append(apart(reader, path, count))
        title = "csv, decimal commas" if name == "comma.csv" else name.removeprefix("a.")
        for remark, each in costs.items():
            yield _row(title + remark, rows, *each)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--size", type=int, default=100_000)
    size = parser.parse_args().size
    figures = ["Rows", "Seconds, a tenth", "Seconds", "CPU seconds", "Peak GB"]
    print_table(["File of five columns", *figures], _files(size))
    print_table(
        ["Identifier", *figures],
        (
            _row(name, size, *(apart(_normalise, name, count) for count in (size, 10 * size)))
            for name in SPELLINGS
        ),
    )


if __name__ == "__main__":
    main()
