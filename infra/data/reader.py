"""The one reader: files, queries and pushed batches as a Table, whole or in pieces."""

import io
from collections.abc import Iterator, Sequence
from dataclasses import replace
from functools import partial
from itertools import accumulate

import polars as pl

from infra.config.table import Location, TableFormat, fold
from infra.data import limits
from infra.data.formats.files import Frame, frames_in, frames_of
from infra.data.formats.header import ROW, Request, tidy
from infra.data.parsing.cells import as_one_text, readable, unreadable
from infra.data.sources import Part, parts, prefetched
from infra.data.table import PLAIN, Table
from infra.errors import InputError

PIECE_ROWS = 2**21
PIECE_CELLS = 2**24
_BATCH_FORMATS = {
    "text/csv": ".csv",
    "text/tab-separated-values": ".tsv",
    "application/json": ".json",
    "application/jsonl": ".jsonl",
    "application/x-ndjson": ".jsonl",
    "application/vnd.apache.parquet": ".parquet",
}


def read_table(
    location: Location | Part,
    form: TableFormat = PLAIN,
    *,
    expect: Sequence[str] = (),
    only: bool = False,
    every_row: bool = False,
) -> Table:
    """`expect` helps to find the header and sets its spelling; `only` reads nothing else.

    With `every_row`, what looks like a title, a comment or a total is read or refused, not skipped.
    """
    name = location.name if isinstance(location, Part) else str(location)
    found = parts(location)
    request = Request(
        name, form, expect, only, most_bytes=limits.MAX_FILE_BYTES, every_row=every_row
    )
    return _joined([*_frames(found, request)], found, request)


def read_pieces(
    location: Location, form: TableFormat = PLAIN, *, expect: Sequence[str] = (), only: bool = False
) -> Iterator[Table]:
    """The same rows in their order, a few million at a time."""
    request = Request(str(location), form, expect, only, PIECE_ROWS, limits.MAX_FILE_BYTES)
    return _pieces(parts(location), request)


def parse_table(
    content: bytes, media_type: str, form: TableFormat = PLAIN, *, expect: Sequence[str] = ()
) -> Table:
    """A batch that arrived over the network, packed or not."""
    suffix = _BATCH_FORMATS.get(media_type.partition(";")[0].strip().lower())
    if suffix is None:
        raise InputError(
            f"the Content-Type of a batch is one of {', '.join(_BATCH_FORMATS)}",
            status=415,
            cause="UNSUPPORTED_MEDIA_TYPE",
        )
    request = Request("the batch", form, expect, False, most_bytes=limits.MAX_BATCH_BYTES)
    return _joined([*frames_in(io.BytesIO(content), request, suffix)], [], request)


def _pieces(found: list[Part], request: Request) -> Iterator[Table]:
    def joined() -> Table:
        table = _joined(waiting, found, request)
        waiting.clear()
        return replace(table, other_pieces=partial(_pieces, found, request))

    waiting: list[Frame] = []
    rows, is_first = 0, True
    for frame in _frames(found, request):
        waiting.append(frame)
        rows += frame.rows.height
        if rows >= min(PIECE_ROWS, PIECE_CELLS // frame.rows.width):
            rows, is_first = 0, False
            del frame
            yield joined()
    if rows or is_first:
        yield joined()


def _frames(found: list[Part], request: Request) -> Iterator[Frame]:
    total = 0
    for part in prefetched(found):
        for frame in frames_of(part, replace(request, name=part.name)):
            if not frame.rows.width:
                continue
            limits.within(total := total + frame.rows.height, limits.MAX_ROWS, "rows", request.name)
            own = set(map(fold, frame.rows.columns))
            named = (
                pl.lit(value, pl.String).alias(tidy(key))
                for key, value in part.partitions.items()
                if request.wants(key) and fold(key) not in own
            )
            yield frame._replace(rows=frame.rows.with_columns(named)) if part.partitions else frame


def _joined(frames: list[Frame], found: list[Part], request: Request) -> Table:
    if not (frames := [frame for frame in frames if frame.rows.width]):
        raise InputError(f"{request.name} is empty")
    columns = [{fold(values.name): values for values in frame.rows} for frame in frames]
    spelling = {key: each[key].name for each in reversed(columns) for key in each}
    spelling |= {fold(name): name for name in reversed(request.expect)}
    keys = dict.fromkeys(key for each in columns for key in each)
    of_file: dict[str, set[str]] = {}
    for frame, each in zip(frames, columns, strict=True):
        of_file.setdefault(frame.file, set()).update(each)
    heights = [frame.rows.height for frame in frames]
    rows = pl.DataFrame(
        {spelling[key]: _stacked([each.get(key) for each in columns], heights) for key in keys}
    )
    return Table(
        request.name,
        request.form,
        rows.drop(ROW),
        rows[ROW],
        [*zip(accumulate(heights, initial=0), (frame.file for frame in frames), strict=False)],
        is_text=all(frame.is_text for frame in frames),
        lacking={key: file for file, own in of_file.items() for key in keys.keys() - own},
        partitions=frozenset(fold(key) for part in found for key in part.partitions),
    )


def _stacked(pieces: list[pl.Series | None], heights: list[int]) -> pl.Series:
    dtypes = {piece.dtype for piece in pieces if piece is not None} - {pl.Null()} or {pl.String()}
    dtype: pl.DataType = dtypes.pop()
    filled = [
        pl.Series(dtype=dtype).clear(height) if piece is None or piece.dtype == pl.Null else piece
        for piece, height in zip(pieces, heights, strict=True)
    ]
    if dtypes and any(readable(piece) is None for piece in filled):
        return unreadable(sum(heights))
    return pl.concat(as_one_text(filled) if dtypes else filled, rechunk=False)
