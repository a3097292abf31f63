"""Names and numbers the rows of text below a header, and drops what is not data among them."""

import polars as pl

from infra.data.formats.header import ROW, Header, Request
from infra.data.parsing.cells import PADDING, first
from infra.errors import InputError

_TOTALS = ["Total", "TOTAL", "Total:", "Totals", "Grand Total", "Sum", "Summe", "Gesamt"]


class Body:
    """Takes a file's rows in their order, in one piece or several."""

    def __init__(self, header: Header, request: Request) -> None:
        self._header, self._request = header, request
        self._idle: list[str] | None = None
        self._totals = 0
        self.next_row = header.start + 1

    def rows(self, cells: pl.LazyFrame, *, is_last: bool, parse_all: bool = False) -> pl.DataFrame:
        header, request = self._header, self._request
        names, places = header.names(request), cells.collect_schema().names()
        if len(places) < len(names):
            raise InputError(f"{request.name} has {len(places)} columns, but columns names more")
        wanted = {
            place: name for place, name in zip(places, names, strict=False) if request.wants(name)
        }
        spare = [] if request.form.columns and not request.every_row else places[len(names) :]
        surplus = pl.any_horizontal(False, *map(_filled, spare)).alias("surplus")
        # One column rules out nearly every row, so the others are parsed only when it is in doubt.
        probe = next(iter(wanted), places[0])
        titles = dict(zip(places, header.cells, strict=False))
        repeats = {
            place: pl.col(place).eq_missing(title) for place, title in titles.items() if title
        }
        doubt = (~_filled(probe) | repeats.get(probe, False)).alias("doubt")
        total = pl.col(places[0]).is_in(_TOTALS).alias("total")
        chosen = cells.select(*wanted, surplus, doubt, total).with_row_index(ROW, self.next_row)
        frame = chosen.collect(optimizations=pl.QueryOptFlags(projection_pushdown=not parse_all))
        self.next_row += frame.height
        self._totals += int(frame["total"].sum())
        if frame["surplus"].any():
            raise InputError(
                f"{request.name}, row {frame[ROW][first(frame['surplus'])]}: there are more values "
                f"than the {len(names)} names in the header. Put quotes around a value that holds "
                "the separator, or name the first columns by position with columns = [...]"
            )
        if frame["doubt"].any():
            is_data = pl.any_horizontal(map(_filled, places[: len(names)]))
            if len(repeats) > 1:
                is_data &= ~pl.all_horizontal(repeats.values())
            frame = frame.filter(
                (cells if request.only else frame.lazy()).select(is_data).collect()[:, 0]
            )
        may_be_total = is_last and self._totals == 1 and not request.every_row
        if may_be_total and frame["total"].tail(1).any():
            frame = frame.head(-1)
        unnamed = [] if request.form.columns else [p for p in wanted if not titles[p]]
        if self._idle is None:
            self._idle = [place for place in unnamed if _is_idle(frame[place], place == places[0])]
        kept = (
            pl.col(place).alias(name) for place, name in wanted.items() if place not in self._idle
        )
        return frame.select(ROW, *kept)


def _filled(place: str) -> pl.Expr:
    return pl.col(place).str.strip_chars(PADDING).ne("").fill_null(False)


def _is_idle(values: pl.Series, is_first: bool) -> bool:
    """An empty column, or the row numbers that pandas and R write first."""
    numbers = values.cast(pl.UInt32, strict=False)
    counts_rows = is_first and not numbers.has_nulls() and numbers.is_unique().all()
    return counts_rows or values.null_count() == len(values)
