"""The vault's memory, disk and start-up after each of three years of daily C-RNTI files.

    python -m benchmarks.retention [--size 1000] [--keep-days 90] [--import-every 5]

A file of `size` connections arrives on each simulated day, and is deleted after `keep_days`. The
vault that imports them runs in this process, whose memory is the first figure. At each year's end
a copy of the project is started as `nwfed serve idm` does, and timed until it has answered a
participant's poll for erasures and mapped one C-RNTI.
"""

import argparse
import shutil
import tempfile
from contextlib import ExitStack, closing
from pathlib import Path

import numpy as np
import polars as pl
import psutil
from sqlalchemy import func, select

from benchmarks.measure import measured, print_table
from benchmarks.vault import CONFIG, look_up, moments, serving, supis
from idm.audit.log import Call
from idm.registry.registry import now
from idm.storage import schema
from idm.storage.paths import VaultPaths
from idm.storage.store import Store
from idm.vault.imports import refresh
from idm.vault.mapping import Vault
from infra.config.project import load
from infra.node import Node
from infra.storage.database import snapshot

DAY = 86_400_000_000
HEADER = (
    *("Year", "Bindings", "Running MB", "Started MB", "Seconds to start", "CPU seconds"),
    *("Disk MB", "Of these bindings", "Records in the log"),
)


def connections(size: int, midnight: int, random: np.random.Generator) -> pl.DataFrame:
    """Five a subscriber. Most C-RNTIs are not used again within the retention."""
    slot = random.choice(60_000 * size, size, replace=False)
    start = midnight + random.integers(0, DAY // 2, size)
    return pl.DataFrame(
        {
            "supi": supis(random.integers(0, size // 5, size)),
            "c_rnti": pl.Series(slot % 60_000 + 1).cast(pl.String),
            "scope": "cell" + pl.Series(slot // 60_000).cast(pl.String),
            "valid_from": pl.Series(start).cast(pl.Datetime("us")),
            "valid_to": pl.Series(start + 300_000_000).cast(pl.Datetime("us")),
        }
    )


def started(folder: Path, latest: pl.DataFrame) -> tuple[float, float, float]:
    """The megabytes, the seconds and the CPU seconds."""
    with tempfile.TemporaryDirectory() as copy:
        shutil.copytree(folder, copy, dirs_exist_ok=True)
        project = load(Path(copy) / "nwfed.toml")
        with ExitStack() as until_measured:
            with measured() as took:
                _, core = until_measured.enter_context(serving(project))
                core.latest_erasure()
                look_up(core, "c_rnti", moments(latest).head(1))
            vault = psutil.Process(int((project.state / "idm/pid").read_text()))
            megabytes = vault.memory_info().rss / 1e6
    return megabytes, took.seconds, took.cpu_seconds


def stored(vault: Vault) -> tuple[float, float, int]:
    vault.store.purge_deleted()
    files = (path for path in vault.node.folder.rglob("*") if path.is_file())
    with snapshot(vault.store.engine) as connection:
        segments = connection.scalar(select(func.sum(func.length(schema.segments.c.sealed))))
    disk = sum(path.stat().st_size for path in files)
    return disk / 1e6, (segments or 0) / 1e6, vault.store.checkpoint().seq


def simulate(folder: Path, size: int, keep_days: int, every: int) -> list[tuple[object, ...]]:
    """The days lie ahead, so that the started copy, on the real clock, finds nothing to expire."""
    project, random, rows = load(folder / "nwfed.toml"), np.random.default_rng(), []
    paths, first, day = VaultPaths(project), now() // DAY, 0
    with closing(Node(project, paths.role)) as node, paths.locked_database() as engine:
        vault = Vault(node, Store(paths, engine), clock=lambda: (first + day) * DAY)
        for day in range(1, 3 * 365 + 1):
            latest = connections(size, (first + day) * DAY, random)
            latest.write_csv(folder / f"bindings/{day}.csv")
            (folder / f"bindings/{day - keep_days}.csv").unlink(missing_ok=True)
            if day % every == 0 or day % 365 == 0:
                refresh(vault, Call(paths.role, "import-bindings"))
            if day % 365 == 0:
                running = psutil.Process().memory_info().rss / 1e6
                with vault.store.reading() as registry:
                    bindings = len(registry.table("c_rnti").key)
                rows.append(
                    (day // 365, bindings, running, *started(folder, latest), *stored(vault))
                )
    return rows


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--size", type=int, default=1000, help="connections a day")
    parser.add_argument("--keep-days", type=int, default=90)
    parser.add_argument("--import-every", type=int, default=5, help="days")
    options = parser.parse_args()
    with tempfile.TemporaryDirectory() as name:
        folder = Path(name)
        (folder / "bindings").mkdir()
        config = CONFIG.replace("[idm]", f"[idm]\nkeep_days = {options.keep_days}")
        (folder / "nwfed.toml").write_text(config)
        print_table(HEADER, simulate(folder, options.size, options.keep_days, options.import_every))


if __name__ == "__main__":
    main()
