"""Application identifiers that release 0.1 stored in a spelling other than the canonical one.

They stay under the digest of that spelling, so they keep their subscribers and their tombstones.
Any other spelling leads there too, unless the vault holds it as an identifier of its own.
"""

from collections.abc import Iterable

import numpy as np
import polars as pl

from idm import identifiers
from infra.crypto import blocks
from infra.crypto.blocks import Blocks
from infra.crypto.lookup import Index, first_occurrences
from infra.data.identifiers.canonical import canonical


class StoredSpellings:
    def __init__(self, names: Iterable[pl.DataFrame], known: Index) -> None:
        none = pl.DataFrame(schema={"value": pl.String, "scope": pl.String})
        parts = (part.filter(canonical(part["value"]) != part["value"]) for part in names)
        others = pl.concat([none, *parts])
        public, written = (identifiers.digests("app", others, as_written=w) for w in (False, True))
        free = (known.find(public) < 0) & (first_occurrences(public) == np.arange(len(public)))
        self._public, self._written = (Index(blocks.take(each, free)) for each in (public, written))

    def stored(self, ids: pl.DataFrame, known: Index) -> Blocks:
        """The digests under which the vault has these, or will have them."""
        values = canonical(ids["value"])
        digests = identifiers.digests("app", ids.with_columns(values), as_written=True)
        if len(self._public):
            digests = _swapped(digests, self._public, self._written)
        if (rows := values.ne_missing(ids["value"])).any():
            written = identifiers.digests("app", ids.filter(rows), as_written=True)
            is_known, digests = known.find(written) >= 0, digests.copy()
            digests[rows.arg_true().to_numpy()[is_known]] = written[is_known]
        return digests

    def public(self, stored: Blocks) -> Blocks:
        """As another organisation computes them."""
        return _swapped(stored, self._written, self._public) if len(self._public) else stored


def _swapped(digests: Blocks, old: Index, new: Index) -> Blocks:
    places, digests = old.find(digests), digests.copy()
    digests[places >= 0] = new.values[places[places >= 0]]
    return digests
