"""Unpacks a file and finds its format: by its first bytes where they tell, else by its name."""

import gzip
import re
import zipfile
import zlib
from collections.abc import Iterator
from contextlib import ExitStack
from dataclasses import replace
from pathlib import PurePath
from typing import IO, NamedTuple, cast

import polars as pl
from backports import zstd

from infra.config.table import Sql
from infra.data import limits
from infra.data.formats import delimited, json_lines, parquet, workbook
from infra.data.formats.header import Request
from infra.data.sources import Part, s3, sql
from infra.data.sources.folders import LEFTOVER
from infra.errors import InputError

_JSON = (".jsonl", ".ndjson", ".json")
_PARQUET = (".parquet", ".pq")
_WORKBOOK = (".xlsx", ".xlsm")
_UNREAD = {
    **dict.fromkeys((".xls", ".xlsb", ".ods"), "save the table as xlsx or CSV"),
    **dict.fromkeys((".7z", ".bz2", ".xz", ".tar", ".tgz", ".zip"), "unpack it, or use gzip"),
    **dict.fromkeys((".avro", ".orc"), "export the table as Parquet"),
}
_DAMAGE = (EOFError, gzip.BadGzipFile, zlib.error, zstd.ZstdError, zipfile.BadZipFile)


class Frame(NamedTuple):
    """Consecutive rows of one file."""

    file: str
    rows: pl.DataFrame
    is_text: bool  # Whether numbers too were written by the rules of some language.


def frames_of(part: Part, request: Request) -> Iterator[Frame]:
    if isinstance(part.location, Sql):
        start = 1
        for rows in sql.frames(part.location):
            yield Frame(part.name, parquet.named(rows.lazy(), request, start).collect(), False)
            start += rows.height
        return
    suffix = _suffix(part.name)
    try:
        with part.open() as stream:
            if _is_parquet(stream) or suffix in _PARQUET:
                pieces = parquet.read(part.scan_parquet(), request)
                yield from (Frame(part.name, rows, False) for rows in pieces)
            elif _starts_with(stream, b"PK\x03\x04") and suffix not in _UNREAD.keys() - {".zip"}:
                yield from _archive(stream, request)
            else:
                yield from frames_in(stream, request, suffix)
    except OSError as error:
        cause = error.strerror if part.path else s3.cause(error)
        raise InputError(f"{part.name}: {cause or 'it cannot be read'}") from None


def frames_in(stream: IO[bytes], request: Request, suffix: str) -> Iterator[Frame]:
    """Of a stream in the format that `suffix` names, under gzip or Zstandard or neither."""
    if suffix in _UNREAD:
        raise InputError(f"{request.name}: {suffix} files are not read here; {_UNREAD[suffix]}")
    packing = "zip"
    try:
        if _starts_with(stream, b"\x1f\x8b"):
            stream, packing = cast("IO[bytes]", gzip.GzipFile(fileobj=stream, mode="rb")), "gzip"
        elif _starts_with(stream, b"(\xb5/\xfd") or _starts_with(stream, b"P*M\x18"):  # By pzstd.
            stream, packing = cast("IO[bytes]", zstd.ZstdFile(stream)), "Zstandard"
        if suffix in _WORKBOOK:
            yield Frame(request.name, workbook.read(_whole(stream, request), request), False)
        elif suffix in _PARQUET:
            pieces = parquet.read(_whole(stream, request), request)
            yield from (Frame(request.name, rows, False) for rows in pieces)
        else:
            is_json = suffix in _JSON or (not suffix and _starts_with(stream, b'{"'))
            pieces = (json_lines if is_json else delimited).read(stream, request)
            yield from (Frame(request.name, rows, not is_json) for rows in pieces)
    except _DAMAGE as error:
        if "requires too much memory" in str(error):  # Zstandard's errors carry no code.
            raise InputError(
                f"{request.name} was packed with a window of more than 128 MiB, which is the "
                "limit; pack it with --long=27 or less"
            ) from None
        raise InputError(f"{request.name} is not a whole {packing} file") from None


def _archive(stream: IO[bytes], request: Request) -> Iterator[Frame]:
    """A workbook, or else files as in a folder."""
    with ExitStack() as stack:
        try:
            archive = stack.enter_context(zipfile.ZipFile(stream))
            is_workbook = "[Content_Types].xml" in archive.namelist()
        except (zipfile.BadZipFile, ValueError, NotImplementedError):
            if not (is_workbook := _suffix(request.name) in _WORKBOOK):
                raise InputError(f"{request.name} is not a whole zip file") from None
        if is_workbook or _suffix(request.name) in _WORKBOOK:
            stream.seek(0)
            yield from frames_in(stream, request, ".xlsx")
            return
        for name in sorted(archive.namelist()):
            if name.endswith("/") or LEFTOVER.search(name):
                continue
            inner = replace(request, name=f"{request.name}/{name}")
            try:
                member = archive.open(name)
            except (RuntimeError, zipfile.BadZipFile):
                raise InputError(f"{inner.name} has a password, or cannot be unpacked") from None
            with member:
                suffix = ".parquet" if _is_parquet(member) else _suffix(name)
                yield from frames_in(member, inner, suffix)


def _suffix(name: str) -> str:
    return PurePath(re.sub(r"\.(?:gz|gzip|snappy|zst|zstd)$", "", name.lower())).suffix


def _starts_with(stream: IO[bytes], mark: bytes) -> bool:
    start = stream.read(len(mark))
    stream.seek(0)
    return start == mark


def _is_parquet(stream: IO[bytes]) -> bool:
    """A text file, too, may begin with these letters, but goes on with a separator or a name."""
    start = stream.read(5)
    stream.seek(0)
    return start[:4] == b"PAR1" and start[4:] not in b"\t\r\n" and start[4] < 32


def _whole(stream: IO[bytes], request: Request) -> bytes:
    limit = min(request.most_bytes, limits.MAX_WHOLE_BYTES)
    content = stream.read(limit + 1)
    limits.within(len(content), limit, "bytes", request.name)
    return content
