"""The project that benchmarks/align.py aligns."""

import json
import secrets
import shutil
from dataclasses import dataclass
from pathlib import Path

import polars as pl

_STRIDE = 618_033_989  # Coprime to 10^9, so it scatters serial numbers without a repeat.


@dataclass(frozen=True)
class Shape:
    subscribers: int
    customers: int  # Of each partner. Half are subscribers.
    rows_each: int = 1  # In the operator's export, for each subscriber.

    @property
    def common(self) -> int:
        return self.customers // 2


SMALL = Shape(1000, 1000)


def write_project(folder: Path, shape: Shape, parties: list[int], dask: str) -> None:
    """With a study `fullN` for each number of parties, and `smallN` for the largest."""
    seed, size = secrets.randbelow(10**9), shape.subscribers

    def people(start: int, stop: int) -> pl.LazyFrame:
        serials = pl.LazyFrame().select(n=pl.int_range(start, stop).shuffle(secrets.randbits(32)))
        digits = ((pl.col("n") * _STRIDE + seed) % 10**9).cast(pl.String).str.zfill(9)
        return serials.select(imsi="001010" + digits, phone="+4915" + digits, x=pl.col("n") / 4)

    people(0, size).select(supi="imsi", gpsi="phone").sink_csv(folder / "subscribers.csv")
    for name, each in (("full", shape), ("small", SMALL)):
        first = each.subscribers - each.common
        people(0, each.subscribers).drop("phone").sink_csv(folder / f"{name}-imsi.csv")
        people(first, first + each.customers).drop("imsi").sink_csv(folder / f"{name}-phone.csv")
    _repeat_rows(folder / "full-imsi.csv", shape.rows_each)

    quota = 100 * size * shape.rows_each + 10**6
    lines = ['[idm]\norganisation = "operator"\nbindings = ["subscribers.csv"]']
    lines.append(f"quota = {quota}\noutside_quota = {quota}")
    for n in range(max(parties)):
        organisation, column, kind = (
            (f"p{n}", "phone", "gpsi") if n % 2 else ("operator", "imsi", "supi")
        )
        lines.append(f'[participants.p{n}]\norganisation = "{organisation}"')
        lines += [f'dask = "{dask}"'] if dask else []
        for name in ("full", "small"):
            keys = f'path = "{name}-{column}.csv", id = {{ column = "{column}", type = "{kind}" }}'
            if (name, column) == ("full", "imsi") and shape.rows_each > 1:
                keys += ', aggregate = { x = ["mean", "median"] }'
            lines.append(f"datasets.{name} = {{ {keys} }}")
    for name, count in [("small", max(parties)), *(("full", count) for count in parties)]:
        datasets = json.dumps([f"p{n}.{name}" for n in range(count)])
        lines.append(f'[studies.{name}{count}]\nkind = "vertical"\ndatasets = {datasets}')
    (folder / "nwfed.toml").write_text("\n".join(lines))


def _repeat_rows(path: Path, times: int) -> None:
    if times > 1:
        once = Path(shutil.copy(path, path.with_suffix(".once")))
        with path.open("ab") as target, once.open("rb") as source:
            start = len(source.readline())
            for _ in range(times - 1):
                source.seek(start)
                shutil.copyfileobj(source, target)
