"""Numbers as people write them: with either decimal mark, groups of digits and a unit."""

import re
from contextlib import suppress
from typing import Literal

import polars as pl

from infra.data.parsing import units
from infra.data.parsing.cells import amended, as_text, by_slices, cleaned, first, without
from infra.data.parsing.rule import ColumnRule
from infra.data.table import Table
from infra.errors import InputError

Mark = Literal[".", ","]

SAMPLE = 2000
_GROUPED = r"[1-9][0-9]{{0,2}}(?:[{}][0-9]{{3}})+"
_EXPONENT = "(?:[eE][+-]?[0-9]+)?"
_WITH_POINT = rf"^[+-]?(?:[0-9]*|{_GROUPED.format(',')})(?:\.[0-9]*)?{_EXPONENT}$"
_WITH_COMMA = rf"^[+-]?(?:[0-9]*|{_GROUPED.format('.')})(?:,[0-9]*)?{_EXPONENT}$"
_EITHER = "^[+-]?[1-9][0-9]{0,2}[.,][0-9]{3}$"
_WHOLE_NUMBER = re.compile(r"-?[0-9]+(?:\.00?)?")
_UNTIDY = r"[^ -~]|[($]|-$|[ '][0-9]{3}"  # Not -95 dBm: tidying takes four passes.


def plain_numbers(
    values: pl.Series, table: Table, rule: ColumnRule
) -> tuple[pl.Series, ColumnRule] | None:
    """The quick way, if every value is missing or a number as programs write them."""
    if rule.unit != rule.bare_unit:
        return None
    if values.dtype.is_numeric():
        return _finite(values, table, rule), rule
    texts = as_text(values)
    head = texts.head(SAMPLE)
    has_commas = rule.decimal != "." and head.str.contains(",", literal=True).any()
    mark: Mark = "," if has_commas and _marks(cleaned(head)) == {","} else "."
    for dtype in (pl.Int64(), pl.Float64()):
        if _cast(head, dtype, mark) is None or (numbers := _cast(texts, dtype, mark)) is None:
            continue
        if dtype == pl.Float64:
            proved = (head.str.contains(".", literal=True) & ~head.str.contains(_EITHER)).any()
            if mark == "." and table.is_text and (rule.decimal or (proved and ".")) != ".":
                return None
            rule = rule.but(decimal=rule.decimal or mark)
        return _finite(numbers, table, rule), rule
    return None


def written_numbers(
    texts: pl.Series, table: Table, rule: ColumnRule, *, is_text: bool
) -> tuple[pl.Series, ColumnRule]:
    """Each value says which mark is its decimal one, except those like 1,234 and 1.234."""
    texts, written = split_unit(texts)
    if (words := ~is_number(texts)).any():
        table.refuse(
            texts.name,
            words,
            f"numbers, but also text in {words.sum():,} of its rows. Correct it, list the text "
            "under missing = [...], or list the column under categories = [...]",
        )
    comma, marks = ~texts.str.contains(_WITH_POINT), _marks(texts)
    mark = rule.decimal or (next(iter(marks)) if len(marks) == 1 else None)
    if (either := texts.str.contains(_EITHER)).any():
        mark = mark or _mark_from_elsewhere(texts, either, table, marks)
        # A workbook and JSON store numbers with a point, whatever the user sees.
        as_seen = is_text or "," in marks
        comma |= either & (mark == ",") & (as_seen | texts.str.contains(",", literal=True))
    texts = amended(texts, comma, lambda some: some.str.replace_many([".", ","], ["", "."]))
    texts = texts.str.replace_all(",", "", literal=True)
    numbers = texts.cast(pl.Int64, strict=False)
    if numbers.count() < texts.count():
        numbers = texts.cast(pl.Float64, strict=False)
    return _in_one_unit(_finite(numbers, table, rule), written, table, rule.but(decimal=mark))


def split_unit(texts: pl.Series) -> tuple[pl.Series, pl.Series]:
    """Each value without a known unit and the marks that group its digits, and that unit."""

    def tidied(some: pl.Series) -> pl.Series:
        some = some.str.normalize("NFKC").str.replace("\u2212", "-")
        some = some.str.replace(r"^\((.*)\)$|^([0-9.,]+)-$", "-$1$2")
        some = some.str.replace(r"^(-?)(\p{Sc})\s*(.*)$", "$1$3$2")
        return some.str.replace_all(r"[\s'\u2019]([0-9]{3})\b", "$1")

    texts = amended(texts, _UNTIDY, tidied)
    ends = texts.str.strip_chars_start("0123456789.,+- ")
    ends = without(ends, ~ends.is_in([*units.UNITS]) | (ends == texts))
    if ends.count():
        texts = texts.str.strip_suffix(ends.fill_null("")).str.strip_chars_end()
    return texts, ends


def is_number(texts: pl.Series) -> pl.Series:
    spelt = texts.str.contains(f"{_WITH_POINT}|{_WITH_COMMA}")
    spelt &= texts.str.contains("^[+-]?[.,]?[0-9]")
    return spelt | texts.str.contains("^[+-]?(?i:inf|infinity)$")


def marks_of(table: Table) -> set[Mark]:
    """The decimal marks that the first rows of a table prove."""
    heads = (each.head(SAMPLE) for each in table.frame if each.dtype == pl.String)
    marked = (head for head in heads if head.str.contains("[.,]").any())
    return set().union(*(_marks(split_unit(cleaned(head))[0]) for head in marked))


def _cast(texts: pl.Series, dtype: pl.DataType, mark: Mark) -> pl.Series | None:
    def parsed(some: pl.Series) -> pl.Series:
        if mark == ",":  # A point then groups thousands, which is not plain.
            some = without(some, some.str.contains(".", literal=True))
            some = some.str.replace(",", ".", literal=True)
        return some.cast(dtype, strict=False)

    numbers = by_slices(texts, parsed)
    if numbers.count() < texts.count() and cleaned(texts.filter(numbers.is_null())).count():
        return None
    return numbers


def _finite(numbers: pl.Series, table: Table, rule: ColumnRule) -> pl.Series:
    # -999 stands for a missing value also where it is written -999.0 or -999 dBm.
    for code in filter(_WHOLE_NUMBER.fullmatch, rule.missing):
        numbers = without(numbers, numbers.cast(pl.Float64) == float(code))
    if numbers.dtype.is_integer():
        whole = numbers.cast(pl.Int64, strict=False)
        if whole.count() == numbers.count():
            return whole
    numbers = numbers.cast(pl.Float64).fill_nan(None)
    infinite = 'an infinite value; to treat it as missing, set missing = ["inf", "-inf"]'
    table.refuse(numbers.name, numbers.is_infinite(), infinite)
    return numbers


def _in_one_unit(
    numbers: pl.Series, written: pl.Series, table: Table, rule: ColumnRule
) -> tuple[pl.Series, ColumnRule]:
    name, written = numbers.name, without(written, numbers.is_null())
    found = set(written.drop_nulls().unique())
    if found and not rule.unit:
        if rule.kind == "number" and any(map(units.has_scale, found)):
            other = "a unit, but its other values have none, so they may be in another"
            table.refuse(name, written.is_not_null(), other)
        unit = units.smallest(found) or written.drop_nulls()[0]
        is_one = len({units.UNITS[each] for each in found}) == 1
        rule = rule.but(unit=unit, bare_unit=unit if is_one else None)
    if not (unit := rule.unit):
        return numbers, rule
    alike = [each for each in {*found, rule.bare_unit} if each and units.smallest({each, unit})]
    table.refuse(name, ~written.is_in(alike), f"a unit that cannot be converted to {unit}")
    written = written.fill_null(rule.bare_unit) if rule.bare_unit else written
    table.refuse(name, written.is_null() & (numbers != 0), "a number without its unit")
    factors = {each: units.factor(each, unit) for each in alike}
    if set(factors.values()) <= {1}:
        return numbers, rule
    return numbers * written.replace_strict(factors, default=1, return_dtype=pl.Float64), rule


def _mark_from_elsewhere(
    texts: pl.Series, either: pl.Series, table: Table, marks: set[Mark]
) -> Mark:
    marks = marks or marks_of(table)
    for piece in () if marks else table.other_pieces():
        with suppress(InputError):  # Reading that piece will say what is wrong with it.
            if marks := _marks(split_unit(cleaned(piece.column(texts.name)))[0]):
                break
    if len(marks) == 1:
        return marks.pop()
    if not marks and not texts.str.contains(",", literal=True).any():
        return "."
    raise InputError(
        f"{table.where(first(either))}: in the column {texts.name!r}, the mark before three digits "
        'may be the decimal one or group thousands; set decimal = "." or ","'
    )


def _marks(texts: pl.Series) -> set[Mark]:
    """The decimal marks that a column of numbers proves."""
    if not is_number(texts).all():
        return set()
    point, comma = texts.str.contains(_WITH_POINT), texts.str.contains(_WITH_COMMA)
    proof: dict[Mark, pl.Series] = {".": point & ~comma, ",": comma & ~point}
    return {mark for mark, rows in proof.items() if rows.any()}
