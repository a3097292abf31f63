"""Times that are written out. A grammar finds a value's strftime format, and Polars applies it.

A column seldom has more than a few formats, so Python sees only a sample of its values.
"""

import re
from collections.abc import Callable
from datetime import UTC, datetime
from functools import cache
from typing import NamedTuple
from zoneinfo import ZoneInfo, available_timezones

import polars as pl

from infra.data.parsing.cells import by_slices, replaced, without
from infra.errors import InputError

LOCAL, INSTANT = pl.Datetime("us"), pl.Datetime("us", "UTC")
_SAMPLE = 50
_MONTH = "(?P<B>(?:jan|feb|mar|apr|may|jun|jul|aug|sep|oct|nov|dec)[a-z]{0,6})"
_DAY, _YEAR = "(?P<d>[0-9]{1,2})", "(?P<Y>[0-9]{4})"
_ANY_YEAR = "(?P<Y>[0-9]{4}|[0-9]{2})"
_DATES = (
    f"{_YEAR}[-/._](?P<m>[0-9]{{1,2}})[-/._]{_DAY}",
    f"{_YEAR}(?P<m>[0-9]{{2}})(?P<d>[0-9]{{2}})(?=[-T_: ]+[0-9])",  # Else it is a number.
    f"(?P<first>[0-9]{{1,2}})[-/.](?P<second>[0-9]{{1,2}})[-/.]{_ANY_YEAR}",
    rf"{_DAY}[-/.\s]*{_MONTH}[-/.,\s]*{_ANY_YEAR}",
    rf"{_MONTH}[-/.\s]+{_DAY}[-/,\s]+{_YEAR}",
    rf"{_YEAR}[-/\s]+{_MONTH}[-/\s]+{_DAY}",
)
_CLOCK = (
    "(?P<H>[0-9]{1,2}[:.]|[0-9]{2})(?P<M>[0-9]{2})"
    r"(?:[:.]?(?P<S>[0-9]{2})(?P<f>[.,][0-9]+|:[0-9]{3})?)?(?:\s*(?P<p>[ap]m))?"
)
_ZONE = (
    r"(?:\s*(?:utc|gmt)?(?P<offset>[+-][0-9]{1,2}(?::?[0-5][0-9])?)"
    r"(?:\s*[(\[][^)\]]*[)\]]| [a-z]+)?"
    r"|\s*(?P<zone>[a-z]+(?:/[a-z_-]+)*))?"
)
_WEEKDAY = r"[\s\[]*(?:(?P<A>(?:mon|tue|wed|thu|fri|sat|sun)[a-z]*),?\s+)?"
_GRAMMAR = [
    re.compile(rf"(?i){_WEEKDAY}{body}[\s\]]*")
    for body in (
        *(rf"{date}(?:(?:[-T_:]|[,\s@]+){_CLOCK}{_ZONE})?" for date in _DATES),
        rf"{_MONTH}\s+{_DAY}\s+{_CLOCK}{_ZONE}\s+{_YEAR}",  # date(1) and Java
        rf"{_MONTH}\s+{_DAY}\s+{_CLOCK}\s+{_YEAR}{_ZONE}",  # ctime and PostgreSQL
    )
]
# Looser than the grammar, so that a column of dates that cannot be read is refused, not a category.
LOOKS_LIKE_A_DATE = re.sub(
    r"\?P<\w+>",
    "?:",
    rf"(?i)^{_WEEKDAY}(?:(?:{'|'.join(_DATES[:1] + _DATES[2:])})(?:[^0-9]|$)"
    rf"|(?:19|20)[0-9]{{6}}[-T_ ]{_CLOCK}|{_MONTH}\s+{_DAY}\s+[0-9]+:)",
)
# Only abbreviations that mean one offset wherever they are used. BST, CST and IST do not.
_HOURS = {
    **dict.fromkeys(("Z", "UTC", "UT", "GMT", "WET"), 0.0),
    **dict.fromkeys(("CET", "MEZ", "WEST", "WAT"), 1.0),
    **dict.fromkeys(("CEST", "MESZ", "EET", "SAST", "CAT"), 2.0),
    "EEST": 3,
    "EAT": 3,
    "PKT": 5,
    "WIB": 7,
    "HKT": 8,
    "SGT": 8,
    "AWST": 8,
    "JST": 9,
    "KST": 9,
    "ACST": 9.5,
    "AEST": 10,
    "ACDT": 10.5,
    "AEDT": 11,
    "NZST": 12,
    "NZDT": 13,
    "EDT": -4,
    "EST": -5,
    "MDT": -6,
    "PDT": -7,
}


class Spelling(NamedTuple):
    format: str
    zone: float | str | None = None  # Hours ahead of UTC, an IANA name, or neither.


class Moments(NamedTuple):
    """Each time is in one of the two, by whether it says where it is from."""

    local: pl.Series
    instants: pl.Series

    @classmethod
    def of(cls, times: pl.Series) -> "Moments":
        local, instants = (pl.Series(dtype=each).clear(len(times)) for each in (LOCAL, INSTANT))
        return cls(times, instants) if times.dtype == LOCAL else cls(local, times)

    @property
    def found(self) -> pl.Series:
        return self.local.is_not_null() | self.instants.is_not_null()

    def filled(self, more: pl.Series) -> "Moments":
        """With those times in rows that had none."""
        if more.dtype == LOCAL:
            return self._replace(local=_either(self.local, more))
        return self._replace(instants=_either(self.instants, more))


def written_times(
    texts: pl.Series, zone: str | None, day_first: Callable[[], bool | None]
) -> Moments:
    """`day_first` is asked only if a value needs it. None leaves such values unread."""
    moments, tried, size = Moments.of(pl.Series(dtype=LOCAL).clear(len(texts))), set(), _SAMPLE
    while texts.count():
        present = texts.drop_nulls()
        sample = present.gather_every(len(present) // size + 1)
        for spelling in dict.fromkeys(_spelling(text, zone, day_first) for text in sample):
            if spelling and spelling not in tried:
                tried.add(spelling)
                found = read_as(texts, spelling)
                moments = moments.filled(found)
                if found.count() == texts.count():
                    return moments
                texts = without(texts, found.is_not_null())
        if size == _SAMPLE:
            texts = without(texts, ~texts.str.contains(LOOKS_LIKE_A_DATE))
            texts = replaced(texts, r"(:[0-9]{2}),([0-9])", "$1.$2")
            texts = replaced(texts, r"(?i)\b(?:(sep)t|(tue)s|(thu)rs?)\b", "$1$2$3")
            tried.clear()  # What failed may fit the texts as they are now.
        elif len(sample) == len(present):
            break
        size *= 8
    return moments


def read_as(texts: pl.Series, spelling: Spelling) -> pl.Series:
    pattern, zone = spelling
    if re.search("%-?[HI]", pattern) and not re.search("%-?M", pattern):  # Polars wants both.
        texts, pattern = texts + " 00", pattern + " %M"

    def parsed(some: pl.Series) -> pl.Series:
        times = some.str.to_datetime(pattern, time_unit="us", strict=False, cache=False)
        # %Y would take 26 for the year 26.
        times = without(times, times.to_physical() < -970 * 31_557_600 * 10**6)
        if isinstance(zone, str):
            return in_utc(times, zone)
        return times if zone is None else (times.to_physical() - round(zone * 36e8)).cast(INSTANT)

    try:
        return by_slices(texts, parsed)
    except pl.exceptions.PolarsError:
        raise InputError(f"time_format: {pattern!r} is not a strftime format of a time") from None


def in_utc(local: pl.Series, zone: str) -> pl.Series:
    """Null where a clock change skips or repeats the time."""
    try:
        placed = local.dt.replace_time_zone(zone, ambiguous="null", non_existent="null")
    except pl.exceptions.ComputeError:  # The system knows more names, such as "localtime".
        raise InputError('time_zone: write an IANA time zone, such as "Europe/Berlin"') from None
    return placed.dt.convert_time_zone("UTC")


def _spelling(text: str, home: str | None, day_first: Callable[[], bool | None]) -> Spelling | None:
    """The zone stays in the format as plain text: Polars is six times as fast without %z."""
    if len(text) > 100 or "%" in text:
        return None
    if not (match := next(filter(None, (each.fullmatch(text) for each in _GRAMMAR)), None)):
        return None
    parts = {name: part for name, part in match.groupdict().items() if part}
    codes = {name: f"%{name}" for name in "ABdmMSp"}
    codes["Y"] = "%Y" if len(parts["Y"]) == 4 else "%y"
    codes["H"] = ("%I" if "p" in parts else "%H") + parts.get("H", "").lstrip("0123456789")
    if fraction := parts.get("f"):  # Fields of fixed width have a quicker parser.
        width = len(fraction) - 1
        codes["f"] = f"{fraction[0]}%{width}f" if width in (3, 6, 9) else "%.f"
    if "first" in parts:
        if (order := day_first()) is None:
            return None
        codes["first"], codes["second"] = ("%d", "%m") if order else ("%m", "%d")
    for name in sorted(parts.keys() & codes.keys(), key=match.start, reverse=True):
        text = text[: match.start(name)] + codes[name] + text[match.end(name) :]
    if offset := parts.get("offset"):
        digits = offset[1:].replace(":", "")
        hours, minutes = divmod(int(digits), 100) if len(digits) > 2 else (int(digits), 0)
        return Spelling(text, int(f"{offset[0]}1") * (hours + minutes / 60)) if hours < 24 else None
    if not (name := parts.get("zone", "")):
        return Spelling(text)
    if "/" in name:
        return Spelling(text, name) if name in _zones() else None
    known = _abbreviations(home)
    return Spelling(text, known[name.upper()]) if name.upper() in known else None


@cache
def _abbreviations(zone: str | None) -> dict[str, float]:
    year = datetime.now(UTC).year
    seasons = [datetime(year, month, 1, tzinfo=ZoneInfo(zone or "UTC")) for month in (1, 7)]
    own = {day.tzname(): day.utcoffset() for day in seasons}
    return _HOURS | {name: by.total_seconds() / 3600 for name, by in own.items() if name and by}


@cache
def _zones() -> set[str]:
    return available_timezones()


def _either(first: pl.Series, second: pl.Series) -> pl.Series:
    return first.fill_null(second) if first.count() else second
