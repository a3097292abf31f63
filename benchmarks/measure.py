"""What the benchmarks share: a meter for time and memory, and a Markdown table."""

import threading
import time
from collections.abc import Iterable, Iterator, Sequence
from concurrent.futures import ProcessPoolExecutor
from contextlib import contextmanager, suppress
from dataclasses import dataclass
from multiprocessing import get_context
from pathlib import Path

import psutil

PEERS = Path(__file__).parents[1] / ".peers"


@dataclass
class Measurement:
    seconds: float = 0
    cpu_seconds: float = 0  # Of this process and all its descendants.
    peak_gb: float = 0  # Of the largest of those processes.


@contextmanager
def measured() -> Iterator[Measurement]:
    """The figures are filled in when the block ends."""
    result, ended = Measurement(), threading.Event()
    before: dict[int, float] = {}
    after: dict[int, float] = {}

    def sample(cpu: dict[int, float]) -> None:
        me = psutil.Process()
        for process in [me, *me.children(recursive=True)]:
            with suppress(psutil.Error):
                cpu[process.pid] = sum(process.cpu_times()[:2])
                result.peak_gb = max(result.peak_gb, process.memory_info().rss / 1e9)

    def keep_sampling() -> None:
        while not ended.wait(0.1):
            sample(after)

    sample(before)
    sampler = threading.Thread(target=keep_sampling, daemon=True)
    sampler.start()
    started = time.perf_counter()
    try:
        yield result
    finally:
        result.seconds = time.perf_counter() - started
        ended.set()
        sampler.join()
        sample(after)
        result.cpu_seconds = sum(cpu - before.get(pid, 0) for pid, cpu in after.items())


def apart(work, *arguments):
    """In a process of its own, so that peak memory is that of this work."""
    with ProcessPoolExecutor(1, get_context("spawn")) as pool:
        return pool.submit(work, *arguments).result()


def print_table(header: Sequence[str], rows: Iterable[Sequence[object]]) -> None:
    print(f"| {' | '.join(header)} |\n|{'---|' * len(header)}", flush=True)
    for row in rows:
        print(f"| {' | '.join(map(_cell, row))} |", flush=True)
    print()


def _cell(value: object) -> str:
    if isinstance(value, float):
        return f"{value:,.0f}" if abs(value) >= 100 else f"{value:.3g}"
    return f"{value:,}" if isinstance(value, int) else str(value)
