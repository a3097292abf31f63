"""One file of a table, or the query that gives all of it."""

import io
import os
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, field, replace
from pathlib import Path
from typing import BinaryIO

import polars as pl

from infra.config.table import Location
from infra.data.sources import s3
from infra.runtime.threads import ThreadPool

Partitions = dict[str, str | None]

_SMALL_BYTES = 2**23
_DOWNLOADS_AT_ONCE = 16

# Polars gives a request up after 0.7 s of silence, which fails on a slow link. No argument sets it.
os.environ.setdefault("POLARS_HTTP_STALL_TIMEOUT_MS", "30000")


@dataclass(frozen=True)
class Part:
    location: Location
    version: str | None  # Changes with the content. A query has none.
    remote_bytes: int = 0  # The size of an object in S3.
    content: bytes | None = field(default=None, repr=False)  # Once it has been downloaded.
    partitions: Partitions = field(default_factory=dict, repr=False)

    @property
    def name(self) -> str:
        return str(self.location)

    @property
    def path(self) -> Path | None:
        return self.location if isinstance(self.location, Path) else None

    def open(self) -> BinaryIO:
        if self.content:
            return io.BytesIO(self.content)
        return self.path.open("rb") if self.path else s3.reader(self.name)

    def scan_parquet(self) -> pl.LazyFrame:
        return pl.scan_parquet(
            self.content or self.name,
            glob=False,
            hive_partitioning=False,
            storage_options=None if self.path else s3.options(self.name),
            credential_provider=None,
        )


def prefetched(parts: Sequence[Part]) -> Iterator[Part]:
    """Small objects come whole and several at a time, since each request waits for the store."""
    with ThreadPool(_DOWNLOADS_AT_ONCE) as pool:
        for start in range(0, len(parts), _DOWNLOADS_AT_ONCE):
            some = parts[start : start + _DOWNLOADS_AT_ONCE]
            small = [part.name for part in some if 0 < part.remote_bytes <= _SMALL_BYTES]
            contents = dict(zip(small, pool.map(s3.download, small), strict=True))
            yield from (replace(part, content=contents.get(part.name)) for part in some)
