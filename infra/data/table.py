"""Rows of one source or of a piece of it, which know the file and row that they are from."""

import difflib
from bisect import bisect_right
from collections.abc import Callable, Iterable
from dataclasses import dataclass, field, replace
from typing import Self

import polars as pl

from infra.config.table import TableFormat, fold
from infra.data.parsing.cells import MISSING, first, readable
from infra.errors import InputError

PLAIN = TableFormat()
_NO_COLUMN = "check the header, or name the columns by position with columns = [...]"


@dataclass(frozen=True)
class Table:
    """Columns are text, except that those of a Parquet file keep their types."""

    name: str
    form: TableFormat
    frame: pl.DataFrame = field(repr=False)
    rows: pl.Series = field(repr=False)  # Each row's number in its file.
    files: list[tuple[int, str]]  # Each file's first position in `frame`, and its name.
    is_text: bool = False  # Whether numbers too were written by the rules of some language.
    lacking: dict[str, str] = field(default_factory=dict)  # For a column, a file without it.
    partitions: frozenset[str] = frozenset()  # The columns that folders name, folded.
    # All pieces of the same data, for a question that this piece cannot settle.
    other_pieces: Callable[[], Iterable["Table"]] = field(default=tuple, repr=False)

    @classmethod
    def of(cls, frame: pl.DataFrame, form: TableFormat = PLAIN, name: str = "the data") -> Self:
        rows = pl.int_range(1, frame.height + 1, dtype=pl.UInt32, eager=True)
        return cls(name, form, frame, rows, [(0, name)])

    @property
    def height(self) -> int:
        return len(self.rows)

    @property
    def names(self) -> list[str]:
        return self.frame.columns

    @property
    def missing(self) -> frozenset[str]:
        return MISSING.union(self.form.missing)

    def find(self, name: str) -> str | None:
        if name in self.frame:
            return name
        return next((each for each in self.names if fold(each) == fold(name)), None)

    def column(self, name: str, remedy: str = _NO_COLUMN) -> pl.Series:
        if (found := self.find(name)) is None:
            # Without a header the names are values, so only a near miss is shown.
            close = difflib.get_close_matches(fold(name), map(fold, self.names), 1, 0.7)
            hint = f"did you mean {self.find(close[0])}?" if close else remedy
            raise InputError(f"{self.name} has no column {name!r}; {hint}")
        if file := self.lacking.get(fold(name)):
            raise InputError(
                f"{file} lacks the column {name!r}, which other files have; if it is not needed, "
                "put it in exclude"
            )
        if (values := readable(self.frame[found].alias(name))) is None:
            raise InputError(
                f"{self.name}: the column {name!r} holds lists, records or bytes; flatten it, or "
                "put it in exclude"
            )
        return values

    def with_column(self, values: pl.Series) -> Self:
        others = (each for each in self.frame if fold(each.name) != fold(values.name))
        return replace(self, frame=pl.DataFrame([*others, values]))

    def filter(self, keep: pl.Series) -> Self:
        before = pl.concat([pl.Series([0], dtype=pl.UInt32), keep.cum_sum()])
        files = [(before[start], name) for start, name in self.files]
        frame = self.frame.filter(keep) if self.frame.width else self.frame
        return replace(self, frame=frame, rows=self.rows.filter(keep), files=files)

    def refuse(self, name: str, rows: pl.Series, what: str) -> None:
        """If any of the rows is marked: says where, and never the value."""
        if rows.any():
            raise InputError(f"{self.where(first(rows))}: the column {name!r} holds {what}")

    def where(self, position: int) -> str:
        _, file = self.files[bisect_right(self.files, position, key=lambda each: each[0]) - 1]
        return f"{file}, row {self.rows[position]}"
