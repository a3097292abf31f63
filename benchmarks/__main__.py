"""Every benchmark of docs/performance.md, one after the other. Keep the machine quiet meanwhile."""

import os
import platform
import subprocess
import sys
import time
from pathlib import Path

import psutil

DATA = Path(__file__).parents[2] / "shared" / "data"
ON_PUBLIC_DATA = ("trees ", "horizontal_trees credit", "extraction")
RUNS = [
    "operations",
    "reading --size 1000000",
    "sources",
    "vault",
    "core",
    "retention",
    "erasure --size 1000000",
    "erasure --size 10000000",
    "audit --size 10000",
    "psi --size 1000000 --mbit 100",
    "psi --size 10000000",
    "psi --size 20000000 --small 100000",
    "psi --size 10000000 --no-loss 20",
    "psi --size 2000 --ecdh",
    "psi --size 20000 --ecdh",
    "align --size 1000 --no-peer",
    "align --size 1000000 --parties 2 5 --cold --mappings",
    "align --size 1000000 --bytes",
    "align --size 1000000 --dask --no-peer",
    "align --size 10000000 --parties 2 5",
    "align --size 20000000 --small 100000 --no-peer",
    "align --size 5000000 --rows-each 40 --no-peer",
    "align --size 50000000 --no-peer",
    "secure_sum",
    "horizontal_trees credit",
    "horizontal_trees scale",
    "extraction",
    "trees peer",
    "trees latency",
    "trees quality",
    "trees scale",
    "trees scoring",
    "trees inference --size 6000",
    "publication",
]


def succeeds(run: str) -> bool:
    print(f"## python -m benchmarks.{run}\n", flush=True)
    if run.startswith(ON_PUBLIC_DATA) and not DATA.is_dir():
        print(f"Skipped: it needs the public data sets in {DATA}.\n")
        return True
    data = ["--data", str(DATA)] if run.startswith("trees ") else []
    arguments = [*f"benchmarks.{run}".split(), *data]
    started = time.monotonic()
    status = subprocess.run([sys.executable, "-m", *arguments]).returncode
    print(f"{'Failed' if status else 'Done'} after {time.monotonic() - started:.0f} s.\n")
    return status == 0


memory = psutil.virtual_memory().total / 2**30
print(f"{os.cpu_count()} cores, {memory:.0f} GiB, Python {platform.python_version()}\n")
if failed := [run for run in RUNS if not succeeds(run)]:
    raise SystemExit(f"These failed: {'; '.join(failed)}")
