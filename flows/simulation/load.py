"""Three weeks of each cell's hourly load, in percent: a daily rhythm, and passing crowds."""

import uuid
from datetime import UTC, datetime, timedelta
from pathlib import Path

import numpy as np
import polars as pl
from numpy.random import Generator

_FIRST_MONDAY = datetime(2026, 3, 2, tzinfo=UTC)
_HOURS = np.arange(21 * 24)


def write_load(folder: Path, chance: Generator, cells: int = 3) -> None:
    for region in ("north", "south", "west"):
        series = (_cell(f"{region}-{number}", chance) for number in range(cells))
        pl.concat(series).write_csv(folder / f"regions/{region}_cells.csv")
    # NF_LOAD is about network functions, so the live rows name the UPF at each cell's site.
    upfs = [str(uuid.UUID(bytes=chance.bytes(16), version=4)) for _ in range(cells)]
    live = (_cell(f"east-{n}", chance).with_columns(upf=pl.lit(upf)) for n, upf in enumerate(upfs))
    pl.concat(live).write_csv(folder / "cells.csv")


def _cell(name: str, chance: Generator) -> pl.DataFrame:
    hour, is_weekend = _HOURS % 24, _HOURS // 24 % 7 >= 5
    rhythm = 22 * np.sin((hour - 9) * np.pi / 12) + 12 * np.isin(hour, (8, 18)) - 8 * is_weekend
    crowds = np.convolve(chance.normal(0, 3, len(_HOURS)), 0.7 ** np.arange(12))[: len(_HOURS)]
    times = [f"{_FIRST_MONDAY + timedelta(hours=int(n)):%Y-%m-%d %H:%M}" for n in _HOURS]
    load = (chance.uniform(40, 55) + rhythm + crowds).clip(0, 100).round(1)
    return pl.DataFrame({"ts": times, "cell": name, "load": load})
