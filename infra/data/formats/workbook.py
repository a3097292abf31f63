"""Excel workbooks. Every cell becomes text."""

import zipfile
import zlib
from datetime import datetime

import polars as pl

from infra.config.table import fold
from infra.data.formats.body import Body
from infra.data.formats.header import HEAD_ROWS, Header, Request, find_header
from infra.data.formats.sheet_size import require_room
from infra.data.parsing.cells import amended
from infra.errors import InputError

_DAY_ZERO = datetime.fromisoformat("1899-12-31")


def read(content: bytes, request: Request) -> pl.DataFrame:
    import fastexcel

    def cells(sheet: str, dtype: "fastexcel.DType") -> pl.DataFrame:
        frame = book.load_sheet(
            sheet, header_row=None, skip_rows=0, dtypes=dtype, schema_sample_rows=None
        ).to_polars()
        return frame.rename({name: str(place) for place, name in enumerate(frame.columns)})

    try:
        require_room(content, request.name)
        book = fastexcel.read_excel(content)
        texts = {name: cells(name, "string") for name in _sheets(book.sheet_names, request)}
        sheet, header = _table_sheet(texts, request)
        if not header.names(request):
            return pl.DataFrame()
        exact = map(_durations, map(_exact, texts[sheet], cells(sheet, "float")))
    except (
        zipfile.BadZipFile,
        zlib.error,
        EOFError,
        RuntimeError,
        ValueError,
        fastexcel.FastExcelError,
    ):
        raise InputError(
            f"{request.name} is not a whole xlsx workbook, or it has a password"
        ) from None
    return Body(header, request).rows(pl.LazyFrame(list(exact)).slice(header.start), is_last=True)


def _sheets(names: list[str], request: Request) -> list[str]:
    wanted = request.form.sheet
    if chosen := [name for name in names if wanted is None or fold(name) == fold(wanted)]:
        return chosen
    raise InputError(f"{request.name} has no sheet {wanted!r}; choose from {', '.join(names)}")


def _table_sheet(sheets: dict[str, pl.DataFrame], request: Request) -> tuple[str, Header]:
    if request.every_row and sum(cells.height > 0 for cells in sheets.values()) > 1:
        raise InputError(f"{request.name} has several sheets; save each as a file of its own")
    headers = {
        name: find_header(cells.head(HEAD_ROWS).rows(), request) for name, cells in sheets.items()
    }
    scores = {
        name: (header.matches, sheets[name].height > header.start)
        for name, header in headers.items()
    }
    best = [name for name, score in scores.items() if score == max(scores.values())]
    if len(best) > 1 and sheets[best[0]].height:
        raise InputError(
            f'{request.name} has a table in several sheets ({", ".join(best)}); set sheet = "NAME"'
        )
    return best[0], headers[best[0]]


def _exact(texts: pl.Series, numbers: pl.Series) -> pl.Series:
    """Undoes two things that the library does when it gives a number as text."""
    rounded = texts.cast(pl.Float64, strict=False) != numbers
    # It writes out a long number in full, although the workbook has lost its last digits.
    long = texts.str.contains("^[1-9][0-9]{16,30}$")
    lossless = texts.cast(pl.Int128, strict=False) == numbers.cast(pl.Int128, strict=False)
    ruined = long & bool(lossless.filter(long).all())
    return (
        numbers.cast(pl.String)
        .zip_with((rounded | ruined).fill_null(False), texts)
        .alias(texts.name)
    )


def _durations(texts: pl.Series) -> pl.Series:
    """The library gives a time of day or a duration as a moment in the first weeks of 1900."""
    early = texts.str.contains("^(?:1899-12-31|1900-0[12]-[0-9]{2}) [0-9:.]+$")
    if not early.any() or texts.str.contains("^(?:19[1-9]|2[0-9]{2})[0-9]-").any():
        return texts
    if texts.filter(early).str.ends_with(" 00:00:00").all():
        return texts

    def clock(moments: pl.Series) -> pl.Series:
        hours = (moments.str.to_datetime("%F %T%.f") - _DAY_ZERO).dt.total_hours()
        return hours.cast(pl.String) + moments.str.slice(13)

    return amended(texts, early, clock)
