"""Where shards are computed: this machine's cores, or the participant's own Dask cluster.

Dask computes a task anew if its worker dies. That shows no pad twice: a task only returns a message
and never sends one, and we take one result of it.
"""

from collections.abc import Callable, Iterable, Iterator
from concurrent.futures import CancelledError, Executor, ThreadPoolExecutor
from contextlib import contextmanager
from typing import Any, TypeVar

import polars as pl

from infra.errors import InputError, UnreachableError, missing_extra

Result = TypeVar("Result")
CONNECT_SECONDS = 10


class Workers:
    def __init__(self, executor: Executor, count: int) -> None:
        self._executor = executor
        self.count = count
        self.finished = 0  # Only ever compared with an earlier reading, as a sign of life.

    def run(self, task: Callable[..., Result], *arguments: Any) -> Result:
        return self.map(task, arguments[:1], *arguments[1:])[0]

    def map(self, task: Callable[..., Result], firsts: Iterable[Any], *rest: Any) -> list[Result]:
        results = []
        for future in [self._executor.submit(task, first, *rest) for first in firsts]:
            results.append(future.result())
            self.finished += 1
        return results


@contextmanager
def open_workers(dask: str | None) -> Iterator[Workers]:
    with _local_cores() if dask is None else _cluster(dask) as workers:
        yield workers


@contextmanager
def _local_cores() -> Iterator[Workers]:
    """Threads do, because Numba's kernels, NumPy and openmined-psi release the GIL."""
    count = pl.thread_pool_size()  # Unlike os.cpu_count, it respects a container's limit.
    pool = ThreadPoolExecutor(count, "psi-worker")
    try:
        yield Workers(pool, count)
    finally:
        pool.shutdown(wait=False, cancel_futures=True)


@contextmanager
def _cluster(address: str) -> Iterator[Workers]:
    try:
        import distributed
    except ImportError:
        raise missing_extra("dask") from None
    library: Any = distributed
    try:
        client = library.Client(address, timeout=CONNECT_SECONDS, set_as_default=False)
    except OSError:
        raise UnreachableError(f"the Dask scheduler at {address} cannot be reached") from None
    except TypeError:  # How Dask says that it has no TLS context.
        raise InputError(f"{address} needs `distributed.comm.tls` in Dask's own settings") from None
    try:
        with client:
            # Not pure: Dask must never answer a task from the result of an earlier one.
            yield Workers(client.get_executor(pure=False), sum(client.nthreads().values()) or 1)
    except library.KilledWorker:
        raise UnreachableError(
            "its Dask workers keep dying on a shard; see their logs and memory limits"
        ) from None
    except (CancelledError, library.client.ClosedClientError):
        raise UnreachableError("its Dask cluster went away") from None
