"""The stored batches of a participant: one copy for each study, under that study's pseudonyms.

Rows are JSON Lines of text. Thousands of small batches are then parsed in one call, and a column
gets its type from all its values rather than from those of one batch.
"""

import time
from collections.abc import Callable, Iterator, Mapping
from contextlib import contextmanager
from dataclasses import dataclass, field
from functools import lru_cache, partial
from itertools import compress
from pathlib import Path
from typing import Annotated, Literal

import numpy as np
import polars as pl
import sqlalchemy as sa
from numpy.typing import NDArray
from pydantic import AwareDatetime, BaseModel, PlainSerializer
from sqlalchemy.exc import DBAPIError

from infra.crypto import blocks
from infra.crypto.blocks import Blocks
from infra.crypto.lookup import distinct
from infra.data.reading import Reading
from infra.errors import NwfedError
from infra.node import Node
from infra.storage.database import failure, open_database, purge, require_intact, snapshot

PSEUDONYM, KEY_VERSION = " pseudonym", " key version"

_COLUMNS = ("dataset", "study", "name", "arrived", "header", "content")
_TABLE = sa.table("batches", *map(sa.column, _COLUMNS))
_ROWID = sa.column("rowid", sa.Integer)
_PORTION_BYTES, _PORTION_BATCHES = 2**26, 10_000
_WITHOUT_DEFAULTS = PlainSerializer(lambda it: it and it.model_dump(exclude_defaults=True))


class Header(BaseModel):
    format: Literal[1] = 1
    arrived: AwareDatetime
    columns: list[str]
    locations: list[str]
    location_key: int | None  # The version of the key behind the tokens of `locations`.
    # How its values were read before they were stored. 0.1.0 did not say.
    reading: Annotated[Reading | None, _WITHOUT_DEFAULTS] = None
    unusable: dict[str, int]
    digest: str  # Of the values alone: a digest of identifiers could be reversed by trying all.


@dataclass(frozen=True, slots=True)
class Batch:
    header: Header
    content: bytes = field(repr=False)


class Batches:
    def __init__(self, node: Node, dataset: str) -> None:
        self._engine = _database(node.folder / "arrivals.sqlite")
        self._dataset = dataset
        self._ours = _TABLE.c.dataset == dataset

    def add(self, name: str, copies: Mapping[str, Batch], repeats: Mapping[str, Batch]) -> bool:
        """Whether it is new. It may take the place of `repeats`, as more may be bound now."""
        named = self._ours & (_TABLE.c.name == name)
        with self._writing() as connection:
            earlier = self._named(connection, name)
            for study, batch in earlier.items():
                same = (each[study].content for each in (copies, repeats) if study in each)
                if batch.content not in same:
                    raise NwfedError(
                        "a batch of that name came with other rows; name each batch once, "
                        "or delete the earlier one",
                        status=409,
                        cause="BATCH_EXISTS",
                    )
            connection.execute(sa.delete(_TABLE).where(named))
            for study, batch in copies.items():
                arrived, header = batch.header.arrived.timestamp(), batch.header.model_dump_json()
                row = (self._dataset, study, name, arrived, header)
                connection.execute(sa.insert(_TABLE).values((*row, batch.content)))
        return not earlier

    def named(self, name: str) -> dict[str, Batch]:
        """Each study's copy."""
        with snapshot(self._engine) as connection:
            return self._named(connection, name)

    def _named(self, connection: sa.Connection, name: str) -> dict[str, Batch]:
        query = sa.select(_TABLE.c.study, _TABLE.c.header, _TABLE.c.content)
        rows = connection.execute(query.where(self._ours, _TABLE.c.name == name))
        return {
            study: Batch(Header.model_validate_json(header), data) for study, header, data in rows
        }

    def remove(self, name: str) -> bool:
        with self._writing() as connection:
            gone = connection.execute(sa.delete(_TABLE).where(self._ours, _TABLE.c.name == name))
            return gone.rowcount > 0

    def remove_older(self, days: float) -> None:
        old = _TABLE.c.arrived < time.time() - days * 86400
        with self._writing() as connection:
            connection.execute(sa.delete(_TABLE).where(self._ours, old))

    def of(self, study: str) -> list[Batch]:
        """In the order of their arrival."""
        require_intact(self._engine)
        query = self._select(study, _TABLE.c.content).order_by(_TABLE.c.arrived)
        with snapshot(self._engine) as connection:
            return [
                Batch(Header.model_validate_json(header), content)
                for header, content in connection.execute(query)
            ]

    def latest(self, study: str) -> Header | None:
        query = self._select(study).order_by(_TABLE.c.arrived.desc()).limit(1)
        with snapshot(self._engine) as connection:
            header = connection.execute(query).scalar()
        return Header.model_validate_json(header) if header else None

    def _select(self, study: str, *more: sa.ColumnClause[bytes]) -> sa.Select[str, bytes]:
        return sa.select(_TABLE.c.header, *more).where(self._ours, _TABLE.c.study == study)

    @contextmanager
    def _writing(self) -> Iterator[sa.Connection]:
        try:
            with self._engine.begin() as connection:
                yield connection
        except DBAPIError as error:
            raise NwfedError(f"the batch was not stored: {failure(error)}") from None


def erase(node: Node, find: Callable[[str, int, Blocks], NDArray[np.bool_]]) -> None:
    """Delete the rows of those whom `find` says were erased, given a study and a key's version."""
    engine = _database(node.folder / "arrivals.sqlite")
    for study, rows in _portions(engine):
        with snapshot(engine) as connection:
            theirs = sa.select(_TABLE).filter_by(study=study).where(_ROWID.in_(rows))
            stored = connection.execute(theirs).all()
        erased = _erased_lines(b"".join(batch.content for batch in stored), partial(find, study))
        if not erased.any():
            continue
        ends = np.cumsum([batch.content.count(b"\n") for batch in stored])
        with engine.begin() as connection:
            for batch, gone in zip(stored, np.split(erased, ends), strict=False):
                if gone.any():
                    kept = b"".join(compress(batch.content.splitlines(keepends=True), ~gone))
                    same = {key: getattr(batch, key) for key in _COLUMNS[:4]}
                    connection.execute(sa.update(_TABLE).filter_by(**same).values(content=kept))
    while not purge(engine, []):
        time.sleep(1)


def _portions(engine: sa.Engine) -> Iterator[tuple[str, list[int]]]:
    """As many of one study's batches at a time as memory and a query take with ease."""
    sizes = sa.select(_TABLE.c.study, _ROWID, sa.func.length(_TABLE.c.content))
    with snapshot(engine) as connection:
        batches = pl.DataFrame(
            map(tuple, connection.execute(sizes)), ["study", "row", "size"], orient="row"
        )
    weight = pl.col("size").clip(_PORTION_BYTES // _PORTION_BATCHES)
    portion = weight.cum_sum().over("study") // _PORTION_BYTES
    if batches.height:
        yield from batches.group_by("study", portion).agg("row").select("study", "row").rows()


def _erased_lines(
    content: bytes, find: Callable[[int, Blocks], NDArray[np.bool_]]
) -> NDArray[np.bool_]:
    erased = np.zeros(content.count(b"\n"), bool)
    if content:
        rows = pl.read_ndjson(content, schema=dict.fromkeys([PSEUDONYM, KEY_VERSION], pl.String))
        for version in rows[KEY_VERSION].unique():
            theirs = rows[KEY_VERSION] == version
            asked, places = distinct(blocks.from_hex(rows[PSEUDONYM].filter(theirs)))
            erased[theirs.to_numpy()] = find(int(version), asked)[places]
    return erased


@lru_cache(maxsize=16)
def _database(path: Path) -> sa.Engine:
    return open_database(path, Path(__file__).with_name("migrations"))
