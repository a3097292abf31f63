"""Phone numbers in any spelling as E.164 digits.

The rules are libphonenumber's, read from its metadata and applied to whole columns. Whether a
number is in service is not checked: the vault knows that better.
"""

import re
from functools import cache
from typing import Literal

import polars as pl

from infra.config.dataset import IdSpelling
from infra.data.parsing.cells import amended, without

_LONG = 11  # Digits from which a foreign number is likelier than a landline that has lost its 0.
_MISTYPED = 0.01  # So small a share of foreign numbers may be national ones with a slip.


def international(numbers: pl.Series, spelling: IdSpelling) -> pl.Series:
    """Takes digits with an optional +. Without a region, a national number keeps its first 0.

    Null where a number may as well be from that region as from another.
    """
    plan = _Plan(spelling.region) if spelling.region else None
    exit_code = f"^(?:{plan.exit_code}|00)" if plan else "^00"
    numbers = amended(numbers, exit_code, lambda some: some.str.replace(exit_code, "+"))
    if plan:
        numbers = amended(numbers, "^[0-9]+$", lambda some: plan.with_code(some, spelling.prefer))
    numbers = numbers.str.strip_prefix("+")
    # People keep the 0 of the national form after the country code.
    return amended(numbers, "^[1-9][0-9]{0,2}0", lambda some: some.str.replace(_trunk_zero(), "$1"))


class _Plan:
    """One region's numbering plan."""

    def __init__(self, region: str) -> None:
        from phonenumbers import PhoneMetadata

        rules = PhoneMetadata.metadata_for_region(region)
        assert rules and rules.general_desc
        self._rules, self.exit_code = rules, rules.international_prefix
        self._code, self._longest = str(rules.country_code), max(rules.general_desc.possible_length)
        self._valid, self._mobile, self._fixed = (
            f"^(?:{kind and kind.national_number_pattern})$"
            for kind in (rules.general_desc, rules.mobile, rules.fixed_line)
        )

    def with_code(self, numbers: pl.Series, prefer: str | None) -> pl.Series:
        """Of numbers without a +. What the others are settles one that is valid both ways."""
        begins_as_code = numbers.str.starts_with(self._code)
        national = amended(numbers, begins_as_code, self._without_code)
        at_home = self._code + self._significant(national)
        bare = without(numbers, begins_as_code | numbers.str.starts_with("0"))
        if not bare.count():
            return at_home
        is_foreign, is_plain_mobile = self._origins(bare)
        is_coded = national != numbers
        if prefer == "home" or not (prefer or is_coded.any() or is_foreign.any()):
            return numbers.zip_with(is_foreign, at_home)
        is_mobile_abroad = bare.str.contains(_any_country("mobile")).fill_null(False)
        is_either = is_plain_mobile & is_mobile_abroad
        rest = self._significant(numbers.filter(~(is_coded | is_foreign | is_either)))
        has_national = rest.str.contains(f"{self._mobile}|{self._fixed}").any()
        if prefer or (2 * is_coded.sum() > len(numbers) and not has_national):
            is_foreign |= is_either
        elif (is_foreign & is_mobile_abroad).sum() > _MISTYPED * len(numbers):
            at_home = without(at_home, is_either)
        return numbers.zip_with(is_foreign, at_home)

    def _origins(self, bare: pl.Series) -> tuple[pl.Series, pl.Series]:
        """Which are valid only abroad, and which are mobile numbers here just as they stand."""
        own = self._significant(bare)
        is_mobile, is_fixed = own.str.contains(self._mobile), own.str.contains(self._fixed)
        is_home = is_mobile | (is_fixed & ((own != bare) | (bare.str.len_bytes() < _LONG)))
        others = without(bare, is_home)
        is_foreign = others.str.contains(_any_country()) if others.count() else ~is_home
        return is_foreign.fill_null(False), (is_mobile & (own == bare)).fill_null(False)

    def _significant(self, national: pl.Series) -> pl.Series:
        if not (prefix := self._rules.national_prefix_for_parsing):
            return national
        rest = national.str.replace(f"^(?:{prefix})", "")
        if transform := self._rules.national_prefix_transform_rule:
            rule = re.sub(r"\\(\d)", r"${\1}", transform)
            captured = national.str.extract(f"^(?:{prefix})", re.compile(prefix).groups) != ""
            rewritten = national.str.replace(f"^(?:{prefix})", rule)
            rest = rewritten.zip_with(captured.fill_null(False), rest)
        if_valid = without(rest, ~national.str.contains(self._valid))
        return national.zip_with(~if_valid.str.contains(self._valid).fill_null(True), rest)

    def _without_code(self, both: pl.Series) -> pl.Series:
        valid, mobile, rest = self._valid, self._mobile, both.str.slice(len(self._code))
        better = ~both.str.contains(valid) & self._significant(rest).str.contains(valid)
        # 49 also begins German area codes, but a national number would have its 0 before it.
        better |= rest.str.contains(f"{mobile}|{self._fixed}") & ~both.str.contains(mobile)
        return rest.zip_with(better | (both.str.len_bytes() > self._longest), both)


@cache
def _any_country(kind: Literal["general_desc", "mobile"] = "general_desc") -> str:
    """Matches a country code and a number of that country's shape."""
    from phonenumbers import SUPPORTED_REGIONS, PhoneMetadata

    every = (PhoneMetadata.metadata_for_region(region) for region in sorted(SUPPORTED_REGIONS))
    shapes = (
        f"{rules.country_code}(?:{pattern})"
        for rules in every
        if rules and (pattern := getattr(getattr(rules, kind), "national_number_pattern", None))
    )
    return f"^(?:{'|'.join(shapes)})$".replace(r"\d", "[0-9]")


@cache
def _trunk_zero() -> str:
    """Matches a country code and a 0 after it, where no number of that country starts with 0."""
    import phonenumbers

    codes = [
        str(code)
        for code, regions in phonenumbers.COUNTRY_CODE_TO_REGION_CODE.items()
        if phonenumbers.ndd_prefix_for_region(regions[0], True) == "0"
    ]
    return f"^({'|'.join(codes)})0"
