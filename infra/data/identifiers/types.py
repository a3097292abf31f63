"""Identifiers of every layer, each in one spelling.

These spellings are hashed into the vault and into blind mapping, so they never change.
A value that is already in its spelling costs one scan.
"""

from collections.abc import Callable, Collection, Sequence
from functools import reduce
from operator import or_
from typing import NamedTuple

import polars as pl

from infra.config.dataset import IdSpelling, IdType
from infra.data.identifiers import addresses, phones
from infra.data.parsing.cells import (
    PADDING,
    amended,
    as_text,
    by_distinct,
    by_slices,
    cleaned,
    without,
    without_words,
)
from infra.errors import InputError

PROBLEM = pl.Enum(["missing", "malformed", "spreadsheet", "national", "country", "scope", "time"])
MAX_LENGTH = 1024
_USUAL = IdSpelling()
_SCIENTIFIC = r"^[+-]?[0-9](?:[.,][0-9]+[eE]\+?|[eE]\+)[0-9]{1,3}$"
_ROUNDED = "1.0E+20"
_WRAPPED = r"^[^0-9A-Za-z+(]|[^0-9A-Za-z]$|^[+0-9]+(?:[.,]0+$|[.,0-9]*[eE])"
_UUID = "^[0-9a-fA-F]{8}(?:-[0-9a-fA-F]{4}){3}-[0-9a-fA-F]{12}$"
_PUNCTUATION = r"[\s\p{Pd}\p{Cf}./()]"


class _Type(NamedTuple):
    pattern: str  # Of the one spelling.
    repair: Callable[[pl.Series, IdSpelling], pl.Series]
    expected: str


def normalise(kind: IdType, values: pl.Series, spelling: IdSpelling = _USUAL) -> pl.DataFrame:
    """`value` for each row, or else null and its `problem`."""
    rule, texts = _TYPES[kind], exact_text(values)
    pattern = f"^(?:{rule.pattern})$"

    def repaired(others: pl.Series) -> pl.Series:
        others = rule.repair(_unwrapped(others), spelling)
        return without(others, ~others.str.contains(pattern))

    def respelt(some: pl.Series) -> pl.Series:
        return amended(some, ~some.str.contains(pattern), repaired)

    normal = repaired(texts) if kind in _WHOLE_COLUMN else by_slices(texts, respelt)
    normal = without(normal, normal.str.len_bytes() > MAX_LENGTH)
    problems = pl.Series(dtype=PROBLEM).clear(len(texts))
    if normal.has_nulls():
        failed = normal.is_null()
        problems.scatter(failed.arg_true(), _problems(kind, texts.filter(failed), spelling))
    return pl.DataFrame({"value": normal, "problem": problems})


def joined(parts: Sequence[pl.Series], missing: Collection[str] = ()) -> pl.Series:
    """The identifier in one column or several: `7/0042`. It is missing if any part is."""
    parts = [without_words(part, missing) for part in parts]
    if len(parts) == 1:
        return parts[0]
    values, problems = zip(*(normalise("app", part) for part in parts), strict=True)
    # With the mark escaped, ("a/b", "c") and ("a", "b/c") stay two.
    escaped = (value.str.replace_many(["\\", "/"], ["\\\\", "\\/"]) for value in values)
    texts: pl.Series = reduce(lambda left, right: left + "/" + right, escaped).alias(parts[0].name)
    rounded = reduce(or_, (problem == "spreadsheet" for problem in problems))
    return texts.set(rounded.fill_null(False), _ROUNDED)


def scopes(parts: Sequence[pl.Series]) -> pl.Series:
    """One text for the columns that say where a temporary identifier is unique."""

    def tidied(part: pl.Series) -> pl.Series:
        texts = cleaned(part).str.to_lowercase().str.replace(r"^([0-9]+)\.0+$", "$1")
        return texts.str.replace_all(r"\s*[/|:;]\s*", "/").str.replace_all(r"(^|/)0x", "$1")

    columns = [by_distinct(as_text(part), tidied) for part in parts]
    return reduce(lambda left, right: left + "/" + right, columns).alias("scope")


def explain(kind: IdType, problem: str) -> str:
    return {
        "missing": "the identifier is missing",
        "malformed": f"expected {_TYPES[kind].expected}",
        "spreadsheet": "a spreadsheet has rounded the identifier or its time, and its last "
        "digits are lost; export the column again as text",
        "national": 'a phone number in national form needs its country, such as region = "DE"',
        "country": "a phone number is valid both at home and abroad, and its column holds both "
        'kinds; write it with its + or 0, or set prefer = "home" or "abroad"',
        "scope": "the scope is missing",
        "time": "the time is missing, or skipped or repeated by a clock change, or cannot be read "
        "without time_format or time_zone",
    }[problem]


def exact_text(values: pl.Series) -> pl.Series:
    """A float too large to hold every digit becomes what a spreadsheet would have shown."""
    texts = as_text(values)
    if not values.dtype.is_float():
        return texts
    exact = values.abs() <= 2 ** (24 if values.dtype == pl.Float32 else 53)
    return texts.set((~exact & values.is_finite()).fill_null(False), _ROUNDED)


def _unwrapped(texts: pl.Series) -> pl.Series:
    """Without padding, the guards that keep spreadsheets from reading a number, and pandas' .0."""

    def bare(some: pl.Series) -> pl.Series:
        some = some.str.strip_chars(PADDING).str.replace(r"""^="(.*)"$|^'(.*?)'?$""", "$1$2")
        some = some.str.replace(r"^([0-9]+)[.,]0{1,2}$", "$1")
        return without(some, some.str.contains(_SCIENTIFIC))

    return amended(texts, _not_digits(texts), lambda some: amended(some, _WRAPPED, bare))


def _not_digits(texts: pl.Series) -> pl.Series:
    """Passes over most identifiers, several times as fast as a pattern does. A + may lead."""
    return texts.cast(pl.UInt64, strict=False).is_null() & texts.is_not_null()


def _problems(kind: IdType, texts: pl.Series, spelling: IdSpelling) -> pl.Series:
    text = pl.lit(cleaned(texts))
    national = text.str.contains(r"^\(?0[1-9][0-9 ()/.-]{4,}$") & (kind == "gpsi")
    unsettled = pl.lit(False)
    if kind == "gpsi" and spelling.region and not spelling.prefer:
        settled = normalise(kind, texts, spelling.model_copy(update={"prefer": "home"}))
        unsettled = pl.lit(settled["value"].is_not_null())
    problem = (
        pl.when(text.is_null())
        .then(pl.lit("missing"))
        .when(text.str.contains(_SCIENTIFIC))
        .then(pl.lit("spreadsheet"))
        .when(national & (spelling.region is None))
        .then(pl.lit("national"))
        .when(unsettled)
        .then(pl.lit("country"))
        .otherwise(pl.lit("malformed"))
    )
    return pl.select(problem.cast(PROBLEM)).to_series()


def _lower_prefix(texts: pl.Series) -> pl.Series:
    prefix, rest = texts.str.splitn("-", 2).struct.unnest()
    return prefix.str.to_lowercase() + "-" + rest


def _digits(texts: pl.Series, prefix: str) -> pl.Series:
    """What is left of a number without its prefix and the marks that group its digits."""
    noise = rf"(?i)^(?:{prefix})[-:]?|\(0\)|{_PUNCTUATION}"
    return amended(texts, _not_digits(texts), lambda some: some.str.replace_all(noise, ""))


def _supi(texts: pl.Series, _: IdSpelling) -> pl.Series:
    named = texts.str.contains("^(?i:nai|gci|gli)-")
    return amended(
        amended(texts, ~named, lambda t: "imsi-" + _digits(t, "imsi")), named, _lower_prefix
    )


def _gpsi(texts: pl.Series, spelling: IdSpelling) -> pl.Series:
    def number(some: pl.Series) -> pl.Series:
        some = amended(some, "^(?i:msisdn)", lambda t: t.str.replace(r"^(?i:msisdn)[-:]?\+?", "+"))
        return "msisdn-" + phones.international(_digits(some, "tel"), spelling)

    external = texts.str.contains("^(?i:extid)-")
    return amended(amended(texts, ~external, number), external, _lower_prefix)


def _pei(texts: pl.Series, _: IdSpelling) -> pl.Series:
    # The check digit of an IMEI and the version of an IMEISV follow the 14 that name the device.
    digits = _digits(texts, "imeisv|imei")
    return "imei-" + without(digits, ~digits.str.contains("^[0-9]{14,16}$")).str.head(14)


def _guti(texts: pl.Series, _: IdSpelling) -> pl.Series:
    # Open5GS writes a C, which is no digit, before the eight digits of the 5G-TMSI.
    texts = texts.str.to_lowercase().str.replace(r"-c([0-9a-f]{8})$", "-$1")
    return "5g-guti-" + texts.str.replace_all("^5g-guti-|[-: ]", "")


def _mac(texts: pl.Series, _: IdSpelling) -> pl.Series:
    texts = texts.str.to_lowercase().str.strip_prefix("mac-")
    texts = amended(texts, r"^(?:[0-9a-f]{1,2}:){5}[0-9a-f]{1,2}$", _two_digits_each)
    return texts.str.replace_many(["-", ":", ".", " "], [""])


def _two_digits_each(texts: pl.Series) -> pl.Series:
    short = texts.str.len_bytes() < 17
    return amended(texts, short, lambda some: some.str.replace_all(r"\b([0-9a-f])\b", "0$1"))


def _app(texts: pl.Series, _: IdSpelling) -> pl.Series:
    return amended(cleaned(texts), texts.str.len_bytes() == 36, _lower_uuids)


def _lower_uuids(texts: pl.Series) -> pl.Series:
    return amended(texts, _UUID, lambda uuids: uuids.str.to_lowercase())


def _numbers(texts: pl.Series, bits: int, base: int | None, usual: int = 10) -> pl.Series:
    """0x marks hexadecimal. Without a mark, all the values of a column are in one base."""
    marked = texts.str.contains("^0[xX]")
    if base is None:
        lettered = texts.str.contains(rf"^[0-9]*[a-fA-F][0-9a-fA-F]{{0,{bits // 4}}}$").sum()
        # Most hexadecimal numbers hold a letter, so a few are as likely to be stray words.
        if 0 < 20 * lettered < (~marked).sum():
            raise InputError(
                f"the column {texts.name!r} may be decimal or hexadecimal; set base = 10 or 16"
            )
        base = 16 if lettered else usual
    numbers = texts.str.to_integer(base=base, strict=False)
    if marked.any():
        after_mark = texts.str.slice(2).str.to_integer(base=16, strict=False)
        numbers = after_mark.zip_with(marked.fill_null(False), numbers)
    return without(numbers, ~numbers.is_between(0, 2**bits - 1))


def _counter(bits: int, name: str) -> _Type:
    return _Type(
        "[0-9]+",
        lambda texts, spelling: _numbers(texts, bits, spelling.base).cast(pl.String),
        f"{name}: a number of {bits} bits, decimal or hexadecimal",
    )


def _s_tmsi(texts: pl.Series, spelling: IdSpelling) -> pl.Series:
    too_long_for_hex = texts.str.contains("^[0-9]{13,}$").sum() > texts.count() / 2
    return addresses.hexadecimal(
        _numbers(texts, 48, spelling.base, 10 if too_long_for_hex else 16), 12
    )


_TYPES: dict[IdType, _Type] = {
    "supi": _Type(
        r"imsi-[0-9]{5,15}|(?:nai|gci|gli)-[!-~]+",
        _supi,
        "a SUPI: an IMSI of 5 to 15 digits, or nai-, gci- or gli- and a name",
    ),
    "gpsi": _Type(
        r"msisdn-[1-9][0-9]{4,14}|extid-[!-?A-~]+@[!-?A-~]+",
        _gpsi,
        "a GPSI: a phone number of 5 to 15 digits with its country code, or extid-NAME@DOMAIN",
    ),
    "pei": _Type("imei-[0-9]{14}", _pei, "a PEI: an IMEI or IMEISV of 14 to 16 digits"),
    "guti": _Type(
        "5g-guti-[0-9]{5,6}[0-9a-f]{14}",
        _guti,
        "a 5G-GUTI: a PLMN of 5 or 6 digits and 14 hexadecimal digits",
    ),
    "s_tmsi": _Type("[0-9a-f]{12}", _s_tmsi, "a 5G-S-TMSI: 12 hexadecimal digits"),
    "amf_ue_ngap_id": _counter(40, "an AMF UE NGAP ID"),
    "ran_ue_ngap_id": _counter(32, "a RAN UE NGAP ID"),
    "c_rnti": _counter(16, "a C-RNTI"),
    "ipv4": _Type(addresses.IPV4, lambda texts, _: addresses.ipv4(texts), "an IPv4 address"),
    "ipv6": _Type(
        "[0-9a-f]{32}(?:/(?:[1-9][0-9]?|1[01][0-9]|12[0-7]))?",
        lambda texts, _: addresses.ipv6(texts),
        "an IPv6 address or prefix",
    ),
    "mac": _Type("[0-9a-f]{12}", _mac, "a MAC address of 12 hexadecimal digits"),
    "app": _Type("(?s).+", _app, f"an application's identifier of at most {MAX_LENGTH} bytes"),
}
# One value of these does not show whether it is in its spelling.
_WHOLE_COLUMN = ("s_tmsi", "amf_ue_ngap_id", "ran_ue_ngap_id", "c_rnti", "app")
