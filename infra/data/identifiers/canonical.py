"""Differences between application identifiers that mean nothing.

They are the case of a hexadecimal digest or an e-mail address, and whether a letter and its accent
are one character or two. `normalise` leaves them, since a vault of release 0.1 may know an
identifier, or its tombstone, only as it was written.
"""

import polars as pl

from infra.data.parsing.cells import amended

_CASELESS = r"^(?:[0-9a-fA-F]{32,128}|[^@\s]+@[^@\s]+\.[^@\s]+)$"


def canonical(values: pl.Series) -> pl.Series:
    lengths = values.str.len_bytes()
    maybe = (lengths >= 32) | values.str.contains("@", literal=True)
    beyond_ascii = lengths != values.str.len_chars()
    values = amended(
        values, maybe, lambda some: amended(some, _CASELESS, lambda few: few.str.to_lowercase())
    )
    return amended(values, beyond_ascii, lambda some: some.str.normalize("NFC"))
