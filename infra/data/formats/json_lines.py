"""One JSON object a line, or one array of objects."""

import io
import json
import re
from collections.abc import Iterator
from dataclasses import replace
from typing import IO

import polars as pl

from infra.config.table import fold
from infra.data import limits
from infra.data.formats.header import ROW, Request, tidy
from infra.data.formats.text import HEAD_BYTES, blocks, count, not_text
from infra.data.parsing.cells import unreadable
from infra.errors import InputError

_MATCHED_KEYS = 200  # More would make a pattern too large.
_SCALAR = r'(?:"(?:[^"\\]|\\.)*"|[^"{}\[\],]*)'


def read(stream: IO[bytes], request: Request) -> Iterator[pl.DataFrame]:
    is_array = re.match(rb"[\s\0\xef\xbb\xbf\xfe\xff]*\[", stream.read(HEAD_BYTES))
    stream.seek(0)
    is_nested: dict[str, bool] = {}
    line = row = 1
    for block, _ in (
        [(_lines_of_array(stream, request), True)] if is_array else blocks(stream, request)
    ):
        if re.search(rb"\S", block):
            frame = _columns(block, is_nested, request, line).with_row_index(ROW, row)
            row += frame.height
            yield frame
        line += count(block, b"\n")


def _lines_of_array(stream: IO[bytes], request: Request) -> bytes:
    limit = min(request.most_bytes, limits.MAX_WHOLE_BYTES)
    content = b"".join(
        block for block, _ in blocks(stream, replace(request, most_bytes=limit), limit)
    )
    try:
        return "\n".join(map(json.dumps, json.loads(content))).encode()
    except json.JSONDecodeError as error:
        raise InputError(
            f"{request.name}, line {error.lineno}, character {error.colno}: this is not JSON"
        ) from None
    except (ValueError, RecursionError):
        raise _not_json(content, request, 1) from None


def _columns(
    content: bytes, is_nested: dict[str, bool], request: Request, line: int
) -> pl.DataFrame:
    """`is_nested` gains the keys that these lines bring."""
    try:
        if not re.match(rb"\s*\{", content):  # Polars would unpack it, whatever the size.
            raise ValueError
        # Python writes NaN, although JSON has no such word.
        content = re.sub(rb'NaN(?=[,}])(?:(?<=[^\\]":NaN)|(?<=[^\\]": NaN))', b"null", content)
        is_nested |= {key: new or is_nested.get(key, False) for key, new in _keys(content).items()}
        limits.within(len(is_nested), limits.MAX_COLUMNS, "columns", request.name)
        wanted = [key for key in is_nested if request.wants(tidy(key))]
        frame = pl.read_ndjson(content, schema=dict.fromkeys(wanted, pl.String))
    except (pl.exceptions.PolarsError, pl.exceptions.PanicException, ValueError):
        raise _not_json(content, request, line) from None
    columns: dict[str, pl.Series] = {}
    for values in frame:
        name = tidy(values.name) or "column"
        if is_nested[values.name]:
            columns[fold(name)] = unreadable(frame.height, name)
        elif (same := columns.get(fold(name))) is None:
            columns[fold(name)] = values.alias(name)
        elif same.dtype == pl.String:
            columns[fold(name)] = same.zip_with(same.is_not_null(), values)
    return pl.DataFrame(height=frame.height).with_columns(*columns.values())


def _keys(content: bytes) -> dict[str, bool]:
    """Each key, and whether it holds objects or lists.

    Polars finds keys slowly and on one core, so it sees only the lines that may hold a new one.
    """
    schema = dict(pl.scan_ndjson(content).collect_schema())
    known = "|".join(pl.escape_regex(key) for key in [*schema][:_MATCHED_KEYS] if '"' not in key)
    usual = rf'^\s*(?:\{{(?:\s*"(?:{known})"\s*:\s*{_SCALAR}\s*,?)*\}}\s*)?$'
    others = pl.scan_lines(content).filter(~pl.first().str.contains(usual)).collect()[:, 0]
    if len(others):
        lines = others.str.join("\n").cast(pl.Binary).item()
        schema |= pl.scan_ndjson(lines, infer_schema_length=None).collect_schema()
    return {key: dtype.is_nested() for key, dtype in schema.items()}


def _not_json(content: bytes, request: Request, first_line: int) -> InputError:
    for number, line in enumerate(io.BytesIO(content), first_line):
        try:
            if line.strip() and not isinstance(json.loads(line.decode(), parse_constant=int), dict):
                raise ValueError
        except UnicodeDecodeError:
            return not_text(request)
        except (ValueError, RecursionError):
            return InputError(f"{request.name}, line {number}: this is not one JSON object")
    return InputError(
        f"{request.name}: a number is too long, or a key holds objects in only some lines"
    )
