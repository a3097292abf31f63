"""The vault's client. It cuts large inputs into pieces, and each piece leaves one record.

`ids` has `value` (normalised text, null allowed), and may have `scope` and `time`.
"""

import hashlib
import time
from collections.abc import Callable, Iterator, Sequence
from concurrent.futures import Future
from dataclasses import dataclass, field
from typing import Any

import numpy as np
import polars as pl
from numpy.typing import NDArray

from idm import messages as m
from idm.client import locations
from idm.client.admin import AdminClient
from idm.client.audit import AuditClient
from idm.client.connection import frames
from idm.messages import PIECE_ROWS, PREFIX, Reason
from infra.crypto import blocks
from infra.crypto.blocks import Blocks
from infra.errors import PeerError, UnreachableError
from infra.runtime.threads import ThreadPool

_DECLARATION_SECONDS = 600
_CLOSING_SECONDS = 10

Packed = bytes | memoryview


@dataclass(frozen=True, slots=True)
class Mapped:
    """A value for each row, which is zero where there is a Reason."""

    values: Blocks = field(repr=False)
    reasons: NDArray[np.uint8]
    key_version: int

    @property
    def found(self) -> NDArray[np.bool_]:
        return ~self.reasons.astype(bool)

    @property
    def counts(self) -> dict[str, int]:
        return Reason.tally(self.reasons)


class VaultClient(AdminClient, AuditClient):
    """Mapping, and all else that the vault offers."""

    def open_attempt(
        self,
        study: str,
        absent: Sequence[str] = (),
        types: dict[str, m.IdentifierType] | None = None,
    ) -> m.Attempt:
        """Members who are `absent` need not agree on its intersection.

        A member that maps blindly matches by every identifier of a subscriber if `types` has it.
        """
        asked = m.AttemptRequest(absent=list(absent), types=types or {})
        return self._ask(m.Attempt, "POST", f"/studies/{study}/attempts", json=asked)

    def close_attempt(self, study: str, attempt: str) -> None:
        path = f"{PREFIX}/studies/{study}/attempts/{attempt}"
        self._http.call("DELETE", path, timeout=_CLOSING_SECONDS, retry_seconds=0)

    def enrol(self, study: str, kind: str, ids: pl.DataFrame) -> int:
        path, params = f"/studies/{study}/subscribers", {"type": kind}
        pieces = frames(_columns(ids).drop("time", strict=False))
        return sum(self._ask(m.Tally, "POST", path, params, content=p).count for _, p in pieces)

    def pseudonyms(
        self,
        study: str,
        kind: str,
        ids: pl.DataFrame,
        tolerance: float = 0,
        key_version: int | None = None,
    ) -> Mapped:
        params = {"type": kind, "tolerance": tolerance, "key_version": key_version}
        return self._map(f"/studies/{study}/pseudonyms", params, ids.height, frames(_columns(ids)))

    def map(self, study: str, kind: str, ids: pl.DataFrame, tolerance: float = 0) -> pl.DataFrame:
        """For each row, its `pseudonym` in hexadecimal or the `reason` why it has none."""
        mapped = self.pseudonyms(study, kind, ids, tolerance)
        names = [reason.name.lower() for reason in Reason if reason]
        return pl.select(
            pseudonym=pl.when(pl.Series(mapped.found)).then(blocks.to_hex(mapped.values)),
            reason=pl.Series([None, *names], dtype=pl.Enum(names)).gather(mapped.reasons),
        )

    def tokens(
        self, study: str, attempt: str, kind: str, ids: pl.DataFrame, tolerance: float = 0
    ) -> Mapped:
        path = f"/studies/{study}/attempts/{attempt}/tokens"
        params = {"type": kind, "tolerance": tolerance}
        return self._map(path, params, ids.height, frames(_columns(ids)))

    def unheld(self, study: str, kind: str, ids: pl.DataFrame, tolerance: float) -> dict[int, int]:
        path, params = f"/studies/{study}/unheld", {"type": kind, "tolerance": tolerance}
        return self._ask(m.Unheld, "POST", path, params, content=m.pack(_columns(ids))).by_minutes

    def tokens_of(self, study: str, attempt: str, key_version: int, pseudonyms: Blocks) -> Mapped:
        path = f"/studies/{study}/attempts/{attempt}/tokens-of"
        return self._map(path, {"key_version": key_version}, len(pseudonyms), _runs(pseudonyms))

    def aliases(self, study: str, attempt: str, count: int) -> tuple[Blocks, Blocks]:
        """For each of the attempt's further tokens: its subscriber's usual token, and itself."""
        path = f"/studies/{study}/attempts/{attempt}/aliases"
        pairs = [np.empty((2, 0, 2), np.uint64)]
        for first in range(0, count, PIECE_ROWS):
            answer = self._call("POST", path, {"first": first}).content
            pairs.append(blocks.parse(answer, 2 * min(PIECE_ROWS, count - first)).reshape(2, -1, 2))
        usual, further = np.concatenate(pairs, axis=1)
        return usual, further

    def settle(
        self, study: str, attempt: str, tokens: Blocks, check: Callable[[], None] = lambda: None
    ) -> Mapped:
        """The intersection's pseudonyms. Every member must call it, with the same tokens."""
        path = f"/studies/{study}/attempts/{attempt}"
        mine = m.Declaration(pieces=[hashlib.sha256(run).hexdigest() for _, run in _runs(tokens)])
        deadline = time.monotonic() + _DECLARATION_SECONDS
        while late := self._ask(m.Agreement, "PUT", f"{path}/declaration", json=mine).waiting_for:
            check()
            if time.monotonic() > deadline:
                raise UnreachableError(f"{', '.join(late)} did not declare the intersection")
        return self._map(f"{path}/intersection", {}, len(tokens), _runs(tokens))

    def erased(self, study: str, key_version: int, pseudonyms: Blocks) -> NDArray[np.bool_]:
        path, params = f"/studies/{study}/erased", {"key_version": key_version}
        answers = [self._call("POST", path, params, content=run) for _, run in _runs(pseudonyms)]
        gone = np.frombuffer(b"".join(answer.content for answer in answers), np.uint8)
        if len(gone) != len(pseudonyms):
            raise PeerError("the vault's answer has the wrong length")
        return gone.astype(bool)

    def latest_erasure(self) -> m.LatestErasure:
        return self._ask(m.LatestErasure, "GET", "/erasures/latest")

    def confirm_erasure(self, record: int, unchecked_files: int) -> None:
        confirmation = m.Confirmation(through_record=record, unchecked_files=unchecked_files)
        self._call("POST", "/erasures/confirmations", json=confirmation)

    def locations(
        self, study: str, kind: str, values: pl.Series, key_version: int | None = None
    ) -> pl.Series:
        return locations.tokens(self.location_key(study, key_version), kind, values)

    def location_key(self, study: str, key_version: int | None = None) -> m.LocationKey:
        path, params = f"/studies/{study}/location-key", {"key_version": key_version}
        return self._ask(m.LocationKey, "POST", path, params)

    def _map(
        self,
        path: str,
        params: dict[str, Any],
        total: int,
        pieces: Iterator[tuple[int, Packed]],
    ) -> Mapped:
        values, reasons = np.empty((total, 2), np.uint64), np.empty(total, np.uint8)

        def fetch(first: int, rows: int, piece: Packed, params: dict[str, Any]) -> int:
            answer = self._call("POST", path, params, content=piece)
            body = memoryview(answer.content)
            if len(body) != rows * (blocks.BLOCK_BYTES + 1):
                raise PeerError("the vault's answer has the wrong length")
            values[first : first + rows] = blocks.from_bytes(body[: len(body) - rows])
            reasons[first : first + rows] = body[len(body) - rows :]
            return int(answer.headers[m.KEY_VERSION_HEADER])

        first, piece = next(pieces)
        version = fetch(0, first, piece, params)
        # A rotation between two pieces must not mix keys.
        params = {"key_version": version} | {k: v for k, v in params.items() if v is not None}
        with ThreadPool(2) as pool:  # One piece travels while the vault maps another.
            sent: list[Future[int]] = []
            for rows, piece in pieces:
                if len(sent) == 2:
                    sent.pop(0).result()
                sent.append(pool.submit(fetch, first, rows, piece, params))
                first += rows
            for future in sent:
                future.result()
        return Mapped(values, reasons, version)


def _columns(ids: pl.DataFrame) -> pl.DataFrame:
    kept = ids.select(name for name in ("value", "scope", "time") if name in ids)
    return kept.with_columns(pl.exclude("time").cast(pl.String))


def _runs(values: Blocks) -> Iterator[tuple[int, Packed]]:
    for first in range(0, len(values) or 1, PIECE_ROWS):
        piece = np.ascontiguousarray(values[first : first + PIECE_ROWS])
        yield len(piece), piece.reshape(-1).view(np.uint8).data
