"""Reads and checks files of bindings.

A checked frame has a column of normalised text for each identifier type, `start` and `end` in
microseconds, `row`, the `clock` of those times, and where given `scope` and `namespace`.
"""

import json
from collections.abc import Iterator
from contextlib import suppress
from dataclasses import replace

import polars as pl

from idm.identifiers import KINDS, TEMPORARY
from idm.registry.binding_table import ALWAYS, FOREVER
from infra.config.dataset import ALIASES, STABLE_TYPES, BindingsFile
from infra.config.table import fold
from infra.data.derived import filtered, mentioned, with_keys
from infra.data.identifiers.types import explain, normalise, scopes
from infra.data.parsing.cells import FORMULA_ERRORS
from infra.data.parsing.clocks import clock_of
from infra.data.parsing.times import times
from infra.data.reader import read_table
from infra.data.sources import Part, fingerprint, parts
from infra.data.table import Table
from infra.errors import InputError

COLUMNS = (*KINDS, "scope", "valid_from", "valid_to")
_IGNORED = "ignore"
_SHOWN_ROWS = 5
# For no end, databases write the year 9999, or their zero: 1970-01-01 in some zone, or earlier.
_ZERO, _NEVER = 86_400_000_000, 253_370_764_800_000_000


def each_file(entry: BindingsFile) -> Iterator[tuple[BindingsFile, Part]]:
    """The files of a folder or glob, each with the entry's keys; or the one query."""
    for part in parts(entry.location):
        if entry.sql:
            yield entry, replace(part, version=fingerprint(entry.sql))
        else:
            yield entry.model_copy(update={"path": part.location}), part


def read(file: BindingsFile, part: Part | None = None) -> pl.DataFrame:
    """The cells as they are, and `row`."""
    known = (*COLUMNS, *ALIASES)
    table = read_table(part or file.location, file, expect=(*known, *mentioned(file)))
    table = with_keys(table, [name for name in known if file.derivation_of(name)])
    table, _ = filtered(table, identifiers=(*KINDS, *ALIASES))
    others = {*table.partitions, *map(fold, mentioned(file)), *map(fold, file.derive)}
    kept: dict[str, pl.Series] = {}
    for position, values in enumerate(table.frame, 1):
        name = ALIASES.get(values.name, values.name)
        if name in kept:
            raise InputError(f"{file.location}: two columns both mean {name}; remove one")
        if name in COLUMNS:
            kept[name] = values
        elif fold(name) not in others and not name.lower().startswith(_IGNORED):
            # Its name is not shown: without a header, that is an identifier.
            raise InputError(
                f"{file.location}: the name of column {position} is none of "
                f"{', '.join((*COLUMNS, *ALIASES))}. {_remedy(table, file)}"
            )
    return pl.DataFrame({**kept, "row": table.rows})


def _remedy(table: Table, file: BindingsFile) -> str:
    names = [
        name if name in (*COLUMNS, *ALIASES) else f"{_IGNORED}{position}"
        for position, name in enumerate(table.names, 1)
    ]
    if not set(names) & set(table.names):
        return "Start the file with a line that names its columns, such as supi,gpsi"
    remedy = f"Correct it or, to leave the column out, begin its name with {_IGNORED}"
    with suppress(InputError):  # Tried first, since an unnamed column shifts the positions.
        renamed = read_table(file.location, file.model_copy(update={"columns": names})).frame
        if renamed.equals(table.frame.rename(dict(zip(table.names, names, strict=True)))):
            remedy += (
                f". With the file as it is, write columns = {json.dumps(names)} beside its path "
                f"in [idm] bindings, or give `nwfed idm import` --columns {','.join(names)}"
            )
    return remedy


def check(cells: pl.DataFrame, file: BindingsFile) -> pl.DataFrame:
    if strange := set(cells.columns) - {*COLUMNS, "row"}:
        raise InputError(
            f"{file.location}: {len(strange)} columns are none of {', '.join(COLUMNS)}"
        )
    stable = [kind for kind in STABLE_TYPES if kind in cells]
    if not stable:
        raise InputError(f"{file.location} needs a column of one of {', '.join(STABLE_TYPES)}")
    numbers = cells["row"] if "row" in cells else pl.int_range(1, cells.height + 1, eager=True)
    table = replace(Table.of(cells, file, str(file.location)), rows=numbers)

    def refuse(bad: pl.Series, why: str) -> None:
        if bad.any():
            rows = numbers.filter(bad)
            more = f" and {len(rows) - _SHOWN_ROWS:,} more" if len(rows) > _SHOWN_ROWS else ""
            where = describe_rows(str(file.location), rows.head(_SHOWN_ROWS).to_list())
            raise InputError(f"{where}{more}: {why}")

    frame = pl.DataFrame({"row": numbers.cast(pl.UInt32)})
    for kind in (kind for kind in KINDS if kind in cells):
        values, problems = normalise(kind, table.column(kind), file)
        for problem in set(problems.drop_nulls().unique()) - {"missing"}:
            refuse(problems == problem, f"{kind}: {explain(kind, problem)}")
        frame = frame.with_columns(values.alias(kind))
    anchorless = frame.select(pl.all_horizontal(pl.col(stable).is_null())).to_series()
    refuse(anchorless, f"{' or '.join(stable)} is empty, so the row belongs to nobody")

    limits = {given: times(table, given) for given in ("valid_from", "valid_to") if given in cells}
    for given in (given for given in limits if cells[given].dtype == pl.String):
        # Elsewhere such a cell is a missing value, which here would mean no limit.
        failed = cells[given].str.contains_any(list(FORMULA_ERRORS), ascii_case_insensitive=True)
        refuse(failed, f"{given} is a spreadsheet's error; write the time, or nothing for no limit")
    for given, name, default in (("valid_from", "start", ALWAYS), ("valid_to", "end", FOREVER)):
        moments = limits[given].dt.epoch("us").fill_null(default) if given in cells else default
        frame = frame.with_columns(pl.lit(moments, pl.Int64).alias(name))
    temporary = any(kind in cells for kind in TEMPORARY)
    clock = clock_of(str(file.location), *limits.values()) if temporary else None
    frame = frame.with_columns(clock=pl.lit(clock, pl.String))
    has_end = pl.col("end").is_between(_ZERO, _NEVER, closed="none")
    frame = frame.with_columns(end=pl.when(has_end).then("end").otherwise(FOREVER))
    refuse(frame["end"] < frame["start"], "valid_to is before valid_from")
    if "scope" in cells:
        frame = frame.with_columns(scope=scopes([table.column("scope")]))
    if file.namespace:
        frame = frame.with_columns(namespace=pl.lit(file.namespace.lower()))
    # A connection shorter than a tick of the clock was nobody's at any time.
    return frame.filter(pl.col("end") > pl.col("start"))


def describe_rows(name: str, rows: list[int]) -> str:
    *others, last = map(str, rows)
    return f"{name}, rows {', '.join(others)} and {last}" if others else f"{name}, row {last}"
