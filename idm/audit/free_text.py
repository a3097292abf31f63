"""Keeps identifiers out of the log's free text, since a record can never be corrected."""

import re

from infra.errors import InputError, printable

_LONGEST = 1000
_YEAR = r"(?:19|20)\d\d"
_DATE = rf"{_YEAR}([-/.])[01]\d\1[0-3]\d|[0-3]?\d([-/.])[0-3]?\d\2{_YEAR}"
_CASE_NUMBER = (
    rf"(?:[a-z]+[-_/#]?)?{_YEAR}(?:[01]\d[0-3]\d)?[-_/]\d{{1,7}}"  # DSR-2027-000123
    r"|(?!tel|phone|mob|sim)[a-z]{2,}[-_#]?\d{1,9}"  # INC000123456
)
_HARMLESS = re.compile(
    rf"(?<![\w+])(?<!\d[-./)])(?:(?:{_DATE})(?!\d)|(?<!\d )(?:{_CASE_NUMBER})(?![-./ ]?\d|[\w@:]))",
    re.IGNORECASE,
)
_IDENTIFIER = re.compile(
    r"(?:imsi|msisdn|nai|extid|imei|imeisv|5g-guti|gci|gli)-\S+"
    r"|[^\s@]+@[^\s@]+"
    r"|[0-9a-f]{12,}"
    r"|(?:[0-9a-f]{2}[:-]){5}[0-9a-f]{2}"
    r"|(?:[0-9a-f]{1,4}:){3,}[0-9a-f:]*|(?:[0-9a-f]{1,4}:)+:[0-9a-f:]*"
    r"|(?:\d{1,3}\.){3}\d{1,3}"
    r"|\+?\d(?:[ ()./-]{0,2}\d){8,}",
    re.IGNORECASE,
)


class IdentifyingReasonError(InputError):
    pass


def redact(text: str | None) -> str | None:
    """For text that nobody can be asked to reword, such as an error that quotes a file's name."""
    if text is None:
        return None
    text = printable(text[: 2 * _LONGEST])
    for found in reversed(_identifiers(text)):
        text = f"{text[: found.start()]}[redacted]{text[found.end() :]}"
    return text[:_LONGEST]


def require_plain(reason: str, subjects: tuple[str, ...] = ()) -> None:
    """Refuse a reason that the log would not take as it is, or that names one of `subjects`."""
    if len(reason) > _LONGEST:
        raise InputError(f"a reason has at most {_LONGEST:,} characters")
    words = set(re.split(r"[\s,;:()\"']+", reason.lower().rstrip(".")))
    if _identifiers(" ".join(reason.split())) or words.intersection(map(str.lower, subjects)):
        raise IdentifyingReasonError(
            "the reason holds what looks like a subscriber's identifier, and the log is kept for "
            "good; cite a case instead, such as DSR-2027-000123. Nothing was done"
        )


def _identifiers(text: str) -> list[re.Match[str]]:
    # Digits that belong to a date or a case number must not count towards a phone number.
    masked = _HARMLESS.sub(lambda found: re.sub(r"\d", "x", found[0]), text)
    return list(_IDENTIFIER.finditer(masked))
