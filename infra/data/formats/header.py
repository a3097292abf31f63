"""Finds the header among the first rows of a file."""

import re
from collections import Counter
from collections.abc import Sequence
from dataclasses import dataclass

from infra.config.table import TableFormat, fold
from infra.data import limits
from infra.data.parsing.cells import PADDING
from infra.errors import InputError

HEAD_ROWS = 200
ROW = "\0row"  # The number of each row in its file. No header can hold this name.

Head = Sequence[Sequence[str | None]]


@dataclass(frozen=True)
class Request:
    """What is asked of one file."""

    name: str
    form: TableFormat
    expect: Sequence[str]
    only: bool
    piece_rows: int = limits.MAX_ROWS
    most_bytes: int = limits.MAX_FILE_BYTES  # Unpacked.
    every_row: bool = False  # No row that may be data is taken for a title, comment or total.

    def wants(self, column: str) -> bool:
        return not self.only or fold(column) in map(fold, self.expect)


@dataclass(frozen=True)
class Header:
    start: int  # The first row of data.
    cells: list[str]  # As in the file; "" over a column without a name.
    matches: int  # How many of the expected names it holds.
    is_first: bool = True  # Of the rows that are as wide.

    def names(self, request: Request) -> list[str]:
        if request.every_row and not self.is_first:
            raise InputError(
                f"{request.name}: what stands above the header in row {self.start} may be data; "
                "delete it, or put the header first"
            )
        if request.form.columns:
            if any(re.fullmatch(r"[-+]?[0-9.,]{3,}|[0-9]+", cell) for cell in self.cells):
                raise InputError(
                    f"{request.name}: row {self.start} holds numbers, so it is not a header; "
                    "if the file has none, set header = false"
                )
            return request.form.columns
        limits.within(len(self.cells), limits.MAX_COLUMNS, "columns", request.name)
        names = [cell or f"column {place}" for place, cell in enumerate(self.cells, 1)]
        keys = [fold(name) for name in names]
        for key, count in Counter(keys).items():
            if count > 1:
                one, other, *_ = (place for place, each in enumerate(keys, 1) if each == key)
                raise InputError(
                    f"{request.name}: columns {one} and {other} have the same name; rename one, "
                    "or name all by position with columns = [...]"
                )
        return names


def find_header(head: Head, request: Request) -> Header:
    """Of the rows with the most expected names, the first that is too wide to be a title."""
    if not request.form.header:
        return Header(0, [], 0)
    rows = [[tidy(cell) for cell in row] for row in head]
    expected = set(map(fold, request.expect))
    filled = [sum(map(bool, row)) for row in rows]
    if not any(filled):
        return Header(len(rows), [], 0)
    matches = [len(expected.intersection(map(fold, row))) for row in rows]
    best = [row for row, count in enumerate(matches) if count == max(matches)]
    widest = max(filled[row] for row in best)
    index = next(row for row in best if 2 * filled[row] > widest)
    cells = rows[index]
    while not cells[-1]:
        cells.pop()
    return Header(index + 1, cells, matches[index], max(filled[:index], default=0) < filled[index])


def tidy(name: str | None) -> str:
    name = " ".join((name or "").strip(PADDING + "\"'").replace("\0", "").split())
    # Polars would take such a name for a pattern of names.
    return f"({name})" if name == "*" or (name[:1], name[-1:]) == ("^", "$") else name
