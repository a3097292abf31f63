"""Text separated by commas, semicolons, tabs, bars or spaces."""

import csv
import io
import re
from collections.abc import Iterator
from contextlib import suppress
from dataclasses import replace
from itertools import islice
from typing import IO

import polars as pl

from infra.data import limits
from infra.data.formats.body import Body
from infra.data.formats.header import HEAD_ROWS, Header, Request, find_header
from infra.data.formats.text import HEAD_BYTES, blocks, count, not_text
from infra.data.limits import within
from infra.data.parsing.cells import first
from infra.errors import InputError

_SEPARATORS = "\t;|, "  # In a tie, the one that is least likely to stand inside a value.
# Polars would unpack such text, as gzip, Zstandard or zlib, whatever the size.
_LOOKS_PACKED = (b"\x1f\x8b", b"(\xb5/\xfd", b"x\x01", b"x^", b"x\x9c", b"x\xda")
_SPARE_COLUMNS = 2  # Parsed beyond the header, to catch rows that are too long.
# What psql and SQL*Plus put under the header and after the last row.
_RULE = re.compile(r"(?=.*---)[-+|,; \t]+")
_ROW_COUNT = re.compile(rb"\(\d+ rows?(?: affected)?\)|\d+ rows? selected\.")
_COMMENT = re.compile(rb"(?:#+|//|--+|/\*)(\s*)")


def read(stream: IO[bytes], request: Request) -> Iterator[pl.DataFrame]:
    body, rest = None, b""
    for block, is_last in blocks(stream, request):
        if body is None:
            separator, header, lines, is_padded = _dialect(block, request)
            if not (width := len(header.names(request))):
                return
            body, start = Body(header, request), 0
            for _ in range(lines):
                start = block.find(b"\n", start) + 1 or len(block)
            block = block[start:]
        block = rest + block
        end = (
            _before_footer(block, separator, width, request) if is_last else _after_last_row(block)
        )
        block, rest = block[:end], block[end:]
        if len(rest) > limits.MAX_LINE_BYTES and not is_last:
            raise _open_quote(request)
        block = _unpadded(block, separator) if is_padded else block
        scan = _scan(block, separator, _columns_to_parse(block, separator, width, request))
        try:
            if separator == " ":
                _require_full_rows(scan, width, body.next_row, request)
            # In a column that it skips, Polars lets two stray quotes swallow the rows between them.
            yield body.rows(scan, is_last=is_last, parse_all=request.only and b'"' in block)
        except (pl.exceptions.PolarsError, pl.exceptions.PanicException) as error:
            is_binary = "utf-8" in str(error).lower()
            raise (not_text(request) if is_binary else _open_quote(request)) from None


def _dialect(block: bytes, request: Request) -> tuple[str, Header, int, bool]:
    """The separator, the header, the lines up to the data, and whether values have padding."""
    text = block[:HEAD_BYTES].decode(errors="replace")
    text = text.replace("\r\n", "\n").replace("\r", " ")  # Polars counts lines by \n alone.
    if 10 * text.count("\0") > len(text):
        raise not_text(request)
    absent = next((each for each in _SEPARATORS if each not in text), None)  # All would fit alike.
    tried = request.form.separator or [s for s in _SEPARATORS if s in text or s == absent]
    layouts = [_layout(text, each, request) for each in tried]
    _, separator, header, lines = max(layouts, key=lambda layout: layout[0])
    is_padded = separator == " " or f'{separator} "' in text or f'" {separator}' in text
    return separator, header, lines, is_padded


def _after_last_row(block: bytes) -> int:
    """Where the last line ends that is not within quotes."""
    end, is_open = len(block), b'"' in block and count(block, b'"') % 2
    while is_open:
        start = block.rfind(b"\n", 0, block.rfind(b'"', 0, end)) + 1
        end, is_open = start, not block.count(b'"', start, end) % 2
    return end


def _before_footer(block: bytes, separator: str, width: int, request: Request) -> int:
    """Where the closing comments, row counts and blank lines begin."""
    end, mark = len(block), separator.encode()
    for _ in range(HEAD_ROWS):
        start = block.rfind(b"\n", 0, max(end - 1, 0)) + 1
        line = block[start:end].strip()
        comment = None if request.every_row else _COMMENT.match(line)
        if comment:  # #1001 may be a value, and so may a lone --.
            is_prose = (
                comment[1] and not line.startswith(mark, comment.end()) and mark != comment[1]
            )
            if not is_prose and line.count(mark) + 1 == width:
                break
        elif line and not _ROW_COUNT.fullmatch(line):
            break
        end = start
    return end


def _unpadded(block: bytes, separator: str) -> bytes:
    if separator == " ":
        return re.sub(rb"(?m)^ +| +(?= |\r?$)", b"", block)
    # Polars takes a quote for a quote only where it touches the separator.
    edge = re.escape(separator).encode()
    field = rb'(?m)(?:^|(?<=%b)) *("(?:[^"]|"")*") *(?=%b|\r?$)' % (edge, edge)
    return re.sub(field, rb"\1", block)


def _columns_to_parse(block: bytes, separator: str, width: int, request: Request) -> int:
    """Polars cuts longer rows silently, so a value beyond the header must be parsed to be seen."""
    mark, lines = separator.encode(), count(block, b"\n")
    columns = width + _SPARE_COLUMNS
    if count(block, mark) != lines * (width - 1):  # Spares even rows the search for the longest.
        marks = block.translate(None, bytes(set(range(256)) - set(b'"\n' + mark)))
        longest = 1 + max(map(len, b"".join(marks.split(b'"')[::2]).split(b"\n")))
        within(longest, limits.MAX_COLUMNS, "columns", request.name)
        columns = max(columns, longest)
    # Polars gives every row every column, however short its line.
    cells = lines * columns
    within(cells, limits.MAX_BLOCK_CELLS, "values, mostly absent, in 16 MiB", request.name)
    return columns


def _scan(block: bytes, separator: str, columns: int) -> pl.LazyFrame:
    looks_packed = block.startswith(_LOOKS_PACKED)
    return pl.scan_csv(
        b"\n" + block if looks_packed else block,
        has_header=False,
        separator=separator,
        skip_lines=int(looks_packed),
        schema={str(place): pl.String for place in range(columns)},
        truncate_ragged_lines=True,
        extra_columns="ignore",
        missing_columns="insert",
        raise_if_empty=False,
    )


def _open_quote(request: Request) -> InputError:
    return InputError(
        f'{request.name}: a quote (") is not closed, or stands inside a value; put quotes '
        "around such a value and write the inner one twice"
    )


def _require_full_rows(cells: pl.LazyFrame, width: int, first_row: int, request: Request) -> None:
    """Between spaces, a value that is left out moves the later ones up."""
    short = cells.select(pl.nth(0).is_not_null() & pl.nth(width - 1).is_null()).collect()[:, 0]
    if short.any():
        raise InputError(
            f"{request.name}, row {first_row + first(short)}: there are fewer values than "
            "names, and spaces do not show which is missing; write NA in its place"
        )


def _layout(text: str, separator: str, request: Request) -> tuple[list[int], str, Header, int]:
    """How well a separator fits, the header under it, and the lines up to the data."""
    reader = csv.reader(io.StringIO(text, newline=""), delimiter=separator, skipinitialspace=True)
    rows: list[list[str]] = []
    ends = [0]
    # After an endless field the rows before it decide, and Polars reports a real fault.
    with suppress(csv.Error):
        for row in islice(reader, HEAD_ROWS):
            rows.append(row)
            ends.append(reader.line_num)
    header = find_header(rows, request)
    if "\ufffd" in "".join(header.cells):
        raise not_text(request)
    if any(_RULE.fullmatch(" ".join(row)) for row in rows[header.start : header.start + 1]):
        header = replace(header, start=header.start + 1)
    body = [row for row in rows[header.start :] if any(row)]
    width = len(header.cells) or len(request.form.columns or ())
    fitting = sum(len(row) >= width for row in body)
    splits = width > 1 and 2 * fitting >= len(body)
    # Spaces also stand inside names and values, so they separate only where nothing else does.
    score = [header.matches, splits, separator != " ", fitting]
    return score, separator, header, ends[header.start]
