"""A label holder's files of scores. Beside each lies the pseudonym of every row, for erasure."""

import os
from collections.abc import Callable
from pathlib import Path

import numpy as np
import polars as pl
from numpy.typing import NDArray

from fl_metrics.model.scores import SCORES
from infra.crypto import blocks
from infra.crypto.blocks import Blocks
from infra.storage import checked
from infra.storage.files import replacing


def write(path: Path, table: pl.DataFrame, pseudonyms: Blocks, key_version: int) -> None:
    """`table` has a column `scored`, and the pseudonym of a row that was not scored is zero."""
    _write_pseudonyms(path, pseudonyms, key_version)
    with replacing(path) as draft:
        table.write_csv(draft)


def stored(state_folder: Path) -> list[Path]:
    return list(state_folder.glob(f"{SCORES}/*/[!.]*.csv"))


def of_first_release(state_folder: Path) -> list[Path]:
    """Those of vertical studies, which are the ones that have been aligned, without pseudonyms."""
    lacking = (file for file in stored(state_folder) if not has_pseudonyms(file))
    return [file for file in lacking if (state_folder / "alignments" / file.parent.name).exists()]


def has_pseudonyms(path: Path) -> bool:
    """The files of version 0.1.0 have none, nor those of a horizontal study."""
    return _beside(path).exists()


def erase(path: Path, find: Callable[[str, int, Blocks], NDArray[np.bool_]]) -> None:
    """Their rows stay in place, empty and not scored, so the file still joins with its input."""
    remedy = f"delete it and {path}"
    content = checked.read(_beside(path), bytes, remedy)
    key_version, pseudonyms = int.from_bytes(content[:4]), blocks.from_bytes(content[4:]).copy()
    if not (erased := find(path.parent.name, key_version, pseudonyms)).any():
        return
    pseudonyms[erased] = 0
    _empty_rows(path, pl.lit(pl.Series(erased)), pseudonyms, key_version)


def empty(path: Path) -> None:
    """Every scored row of a file without pseudonyms, since any of them may be the subscriber's."""
    _empty_rows(path, pl.col("scored") == "true", np.zeros((0, 2), np.uint64), 0)


def _empty_rows(path: Path, chosen: pl.Expr, pseudonyms: Blocks, key_version: int) -> None:
    written = path.stat()
    try:
        table = pl.read_csv(path, infer_schema=False).select(pl.when(~chosen).then(pl.all()))
        table = table.with_columns(pl.col("scored").fill_null("false"))
    except pl.exceptions.PolarsError:
        raise checked.damaged(path, "delete it") from None
    with replacing(path) as draft:
        table.write_csv(draft)
    _write_pseudonyms(path, pseudonyms, key_version)
    for file in (path, _beside(path)):  # Their days still count from the prediction.
        os.utime(file, (written.st_atime, written.st_mtime))


def _write_pseudonyms(path: Path, pseudonyms: Blocks, key_version: int) -> None:
    checked.write(_beside(path), key_version.to_bytes(4) + pseudonyms.tobytes())


def _beside(path: Path) -> Path:
    return path.with_name(f"{path.name}.pseudonyms")
