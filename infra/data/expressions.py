"""The Polars SQL of `derive` and `filter`, held to one row of one dataset at a time."""

import re
from contextlib import suppress

import polars as pl

from infra.errors import InputError

_TOKEN = re.compile(
    r"""'(?:[^']|'')*'|"(?P<quoted>[^"]+)"|(?P<word>[^\W\d]\w*)(?P<call>\s*\()?"""
    r"|(?P<point>[0-9]+\.[0-9]*|\.[0-9]+)(?!\w)|[0-9]*\.?[0-9]+[eE][-+]?[0-9]+(?!\w)|[0-9]\w*"
    r"|(?P<mark>//|\S)"
)
_KEYWORDS = {"and", "or", "not", "is", "null", "true", "false", "in", "like", "ilike", "between"}
_KEYWORDS |= {"case", "when", "then", "else", "end", "as", "from"}
# A subquery could open any file, and a window reads other rows. Comments and other kinds of
# quotes could hide either from the pattern above.
_OTHER_DATA = {"select", "table", "values", "with", "over", "columns", "unnest"}
# Anywhere else but in these and in IS DISTINCT FROM, FROM begins a subquery without SELECT.
_TAKES_FROM = {"extract", "substring", "substr", "trim", "overlay"}
_FOREIGN = re.compile(r"--|/\*|[`$;\\'\"]")
_MAY_GIVE_NAN = re.compile("ln|log(2|10|1p)?|sqrt|pow(er)?|a(sin|cos)d?|mod")


def words_of(sql: str) -> list[str]:
    """The words that may name columns."""
    sql = re.sub(r"(?i)\bextract\s*\(\s*\w+", "", sql)  # Its first word is a unit.
    names = (each["quoted"] or each["word"] for each in _TOKEN.finditer(sql) if _may_name(each))
    return list(dict.fromkeys(names))


def evaluate(sql: str, inputs: list[pl.Series], rows: int, key: str) -> pl.Series:
    """`key` is where the expression stands in the configuration."""
    _require_one_row(sql, key)
    frame = pl.DataFrame(height=rows).with_row_index("\0").hstack(inputs)
    frame = frame.cast({pl.Int64: pl.Int128})  # A product of two byte counts would wrap around.
    query = f'SELECT *, ({_with_plain_arithmetic(sql)}) AS "\1" FROM self'
    try:  # Without rows first, since Polars' message then holds no value.
        frame.clear().sql(query)
    except pl.exceptions.PolarsError as error:
        cause = str(error).split("\n")[0].split("; valid columns")[0]
        hint = "; put text in 'single' quotes, and an unusual column name in \"double\" ones"
        raise InputError(f"{key}: {cause}{hint}") from None
    try:
        return frame.sql(query)["\1"]
    except (pl.exceptions.PolarsError, pl.exceptions.PanicException):
        raise InputError(f"{key}: it fails on some rows; TRY_CAST leaves those empty") from None


def _with_plain_arithmetic(sql: str) -> str:
    """NULLIF makes missing what would be NaN, which to Polars exceeds every number.

    Where it divides, 1.0 becomes a float, since the quotients of decimals have six places.
    """
    depth, exponent = 0, "e0" if "/" in sql else ""
    guards: list[tuple[int, str]] = []  # The depth and second argument of each open NULLIF.

    def rewritten(token: re.Match[str]) -> str:
        nonlocal depth
        text, word = token[0] + (exponent if token["point"] else ""), (token["word"] or "").lower()
        if text in ("/", "//", "%"):
            guards.append((depth, "0"))
            return f"{text} NULLIF("
        if token["call"] and _MAY_GIVE_NAN.fullmatch(word):
            guards.append((depth, "'NaN'::float"))
            text = f"NULLIF({text}"
        depth += text.endswith("(") + (word == "case") - (text == ")") - (word == "end")
        goes_on = text in "+-:." or word == "interval" or re.match(r"\s*[:.]", sql[token.end() :])
        while guards and guards[-1][0] == depth and not goes_on:
            text += f", {guards.pop()[1]})"
        return text

    return _TOKEN.sub(rewritten, sql)


def _may_name(token: re.Match[str]) -> bool:
    word = token["word"]
    return bool(token["quoted"] or (word and not token["call"] and word.lower() not in _KEYWORDS))


def _require_one_row(sql: str, key: str) -> None:
    bare = _TOKEN.sub(lambda each: each[0] if each["mark"] else " ", sql)
    brackets, before = [""], ""  # The word before each open bracket, and before this token.
    for token in _TOKEN.finditer(sql):
        word = (token["word"] or "").lower()
        is_subquery = word == "from" and before != "distinct" and brackets[-1] not in _TAKES_FROM
        if is_subquery or word in _OTHER_DATA or (token["call"] and _reads_other_rows(word)):
            raise InputError(
                f"{key}: {word.upper()} reads more than the row itself. To combine a subscriber's "
                'rows, use aggregate; a column of that name needs "quotes"'
            )
        before = "" if token["call"] else word
        if token["call"] or token[0] == "(":
            brackets.append(word)
        elif token[0] == ")":
            brackets.pop()
        if not brackets:
            break
    if len(brackets) != 1 or _FOREIGN.search(bare) or "\\'" in sql:
        raise InputError(f"{key}: write one SQL expression, with its quotes and brackets closed")


def _reads_other_rows(function: str) -> bool:
    for arguments in ("", "a", "a, a", "a, 0.5"):
        with suppress(pl.exceptions.PolarsError):
            call = pl.sql_expr(f"{function}({arguments})")
            return function not in _KEYWORDS and not call.meta.is_row_separable()
    return False
