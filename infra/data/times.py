"""Dates and times in their usual spellings, as instants in UTC."""

from collections.abc import Iterator

import polars as pl

from infra.data.cells import amended, cleaned, first, replaced, without
from infra.data.table import Table
from infra.errors import InputError

INSTANT = pl.Datetime("us", "UTC")
_NUMERIC_DATE = r"^([0-9]{1,2})[/.-]([0-9]{1,2})[/.-](?:[0-9]{4}|[0-9]{2})\b"
_NAMED_MONTH = (
    r"(?:[A-Za-z]{3,9},? )?(?:[0-9]{1,2}\.?[ -][A-Za-z]{3,9}|[A-Za-z]{3,9}\.? [0-9]{1,2})"
)
LOOKS_LIKE_A_DATE = (
    rf"^(?:[0-9]{{4}}[/.-][0-9]{{1,2}}[/.-][0-9]{{1,2}}|{_NUMERIC_DATE[1:]}"
    rf"|{_NAMED_MONTH}\.?,?[ -][0-9]{{2,4}}\b)"
)
_CLOCKS = ("%H:%M:%S%.f", "%H:%M", "%I:%M:%S%.f %p", "%I:%M %p")
_FIXED_WIDTH = [  # Polars has a quicker parser for these.
    f"%Y-%m-%d{mark}%H:%M:%S{fraction}{utc}"
    for mark in "T "
    for fraction in ("", "%.3f", "%.6f")
    for utc in ("", "Z")
]
_DATES = ("%Y-%m-%d", "%d %B %Y", "%B %d %Y")
# A spreadsheet counts days from 1900; these are the years 2009 to 2064.
_SERIAL_DAY, _SERIAL_1970 = r"^[45][0-9]{4}(?:\.[0-9]+)?$", 25_569
_MAX_SECONDS = 253_402_300_799  # The end of the year 9999.


def times(table: Table, name: str, *, strict: bool = True) -> pl.Series:
    """Null where the value is missing and, unless `strict`, where it cannot be read."""
    values, zone = table.column(name), table.form.time_zone or "UTC"
    if not isinstance(values.dtype, pl.Datetime | pl.Date):
        values = cleaned(values, table.missing)
    instants = _parsed(values, table) if values.dtype == pl.String else _in_utc(values, zone)
    unread = instants.is_null() & values.is_not_null()
    if strict and unread.any():
        raise InputError(
            f"{table.where(first(unread))}: the column {name!r} holds no time that can be read, "
            f"or one that a clock change in {zone} skips or repeats; write it as in "
            "2026-03-01T08:00:00+01:00"
        )
    return instants.alias(name)


def _in_utc(values: pl.Series, zone: str) -> pl.Series:
    if not getattr(values.dtype, "time_zone", None):
        local = values.cast(pl.Datetime("us"))
        values = local.dt.replace_time_zone(zone, ambiguous="null", non_existent="null")
    return values.dt.convert_time_zone("UTC").cast(INSTANT)


def _parsed(texts: pl.Series, table: Table) -> pl.Series:
    if texts.count() and texts.drop_nulls().head(200).str.contains(_SERIAL_DAY).all():
        millis = (texts.cast(pl.Float64, strict=False) - _SERIAL_1970) * 86_400e3
        local = millis.round().cast(pl.Int64, strict=False).cast(pl.Datetime("ms"))
        return _in_utc(
            without(local, ~texts.str.contains(_SERIAL_DAY)), table.form.time_zone or "UTC"
        )
    instants = pl.Series(dtype=INSTANT).clear(len(texts))
    todo = texts.is_not_null().arg_true()
    texts = texts.drop_nulls()
    # Polars reads ISO 8601 quickly, so only other spellings are rewritten.
    is_iso = r"^[0-9]{4}-[0-9]{2}-[0-9]{2}(?:[T ][0-9:.]+(?:Z|[+-][0-9:]+)?)?$"
    texts = amended(texts, ~texts.str.contains(is_iso), lambda other: _rewritten(other, table))
    for spelling in _spellings(texts.gather_every(len(texts) // 500 + 1)):
        if texts.is_empty():
            break
        found = _read(texts, spelling, table.form.time_zone or "UTC")
        if len(found) == len(instants):
            instants = found
        else:
            instants.scatter(todo, found)
        todo, texts = todo.filter(found.is_null()), texts.filter(found.is_null())
    return instants


def _spellings(sample: pl.Series) -> Iterator[str]:
    """Every format, starting with those of the sample; none if it holds no time at all."""
    clocks = [clock + offset for clock in _CLOCKS for offset in ("", "%#z")]
    every = [*_FIXED_WIDTH, *(f"%Y-%m-%dT{clock}" for clock in clocks[:4]), "%s"]
    every += [f"{date} {clock}".strip() for date in _DATES for clock in ("", *clocks)]
    size = len(sample)
    for spelling in list(every):
        found = _read(sample, spelling, "UTC")
        if found.count():
            every.remove(spelling)
            yield spelling
            sample = sample.filter(found.is_null())
    if len(sample) < size:
        yield from every


def _read(texts: pl.Series, spelling: str, zone: str) -> pl.Series:
    if spelling != "%s":
        moments = texts.str.to_datetime(spelling, time_unit="us", strict=False, cache=False)
        return _in_utc(moments, "UTC" if spelling.endswith("Z") else zone)
    # Seconds since 1970, or thousandths, millionths or billionths: the size tells which.
    number = pl.lit(texts.cast(pl.Float64, strict=False))
    scale = pl.when(number < 1e11).then(1e6).when(number < 1e14).then(1e3).when(number < 1e17)
    micros = pl.select((number * scale.then(1.0).otherwise(1e-3)).round()).to_series()
    micros = without(micros, ~micros.is_between(0, _MAX_SECONDS * 1e6))
    return micros.cast(pl.Int64).cast(INSTANT)


def _rewritten(texts: pl.Series, table: Table) -> pl.Series:
    """Numeric dates in the order of ISO 8601, and the rest without what varies freely."""
    compact = r"^((?:19|20)[0-9]{2})([01][0-9])([0-3][0-9])"
    texts = texts.str.replace(compact + "$", "$1-$2-$3")
    texts = texts.str.replace(
        compact + "T?([0-9]{2})([0-9]{2})([0-9]{2})(Z|[+-].*)?$", "$1-$2-$3 $4:$5:$6$7"
    )
    texts = amended(texts, _NUMERIC_DATE, lambda dates: _year_first(dates, table))
    for pattern, replacement in (
        (r"[\s\u202f]+", " "),
        (r"^([0-9]{4})[/.]([0-9]{1,2})[/.]([0-9]{1,2})", "$1-$2-$3"),
        (r"([0-9]{2}),([0-9]+)", "$1.$2"),
        (r"^(?i:mon|tue|wed|thu|fri|sat|sun)[a-z]*,? |,", ""),
        (r"^([0-9]{1,2})\.?[ -]([A-Za-z]+)\.?[ -]", "$1 $2 "),
        (r"^([0-9]{1,2} [A-Za-z]+) ([0-9]{2})( |$)", "$1 20$2$3"),
        (r"(?i) ?(?:UTC|GMT|Z)$", "Z"),
        (r" (?:UTC|GMT)?([+-][0-9:]+)$", "$1"),
    ):
        texts = replaced(texts, pattern, replacement)
    return texts


def _year_first(dates: pl.Series, table: Table) -> pl.Series:
    day_first = table.form.day_first
    if day_first is None:
        day_first = _day_comes_first(dates, table)
    order = "$3-$2-$1" if day_first else "$3-$1-$2"
    short_year = r"^([0-9]{1,2}[/.-][0-9]{1,2}[/.-])"
    dates = dates.str.replace(short_year + r"([0-6][0-9])\b", "${1}20$2")
    dates = dates.str.replace(short_year + r"([7-9][0-9])\b", "${1}19$2")
    return dates.str.replace(r"^([0-9]+)[/.-]([0-9]+)[/.-]([0-9]{4})", order)


def _day_comes_first(dates: pl.Series, table: Table) -> bool:
    """A number above 12 settles it, and so do dots, which no month-first country writes."""
    above_12 = "(?:1[3-9]|2[0-9]|3[01])"
    day = dates.str.contains(rf"^{above_12}[/-]|^[0-9]+\.").any()
    month = dates.str.contains(rf"^[0-9]+[/.-]{above_12}[/.-]").any()
    if day != month:
        return bool(day)
    raise InputError(
        f"{table.name}: in the column {dates.name!r}, the day or the month may come first; "
        "set day_first = true or false"
    )
