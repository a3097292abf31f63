"""Scoring across a model's parties. Only the label holder sees a score; see trees/prediction.py."""

import logging
import secrets
import threading
from collections.abc import Callable
from functools import partial

from cachetools import TTLCache, cachedmethod

from fl_metrics.metrics import Floats
from fl_metrics.trees import bins
from fl_metrics.trees.bins import Codes
from infra.errors import ForbiddenError, InputError, PeerError, describe
from infra.roles import Role
from infra.runtime.link import LINK_STALL_SECONDS
from infra.runtime.threads import gather, in_background
from vfl.alignment.store import Alignment, Alignments
from vfl.inference.columns import model_columns
from vfl.inference.consent import absent_members, agree_to_follow
from vfl.inference.messages import PREDICTIONS, Scoring
from vfl.participant import ParticipantNode
from vfl.training.linking import linked, own_sides
from vfl.training.store import ModelPart, PartStore, ReleasedPart, digest, mismatch
from vfl.trees.prediction import predict

_QUERY_STALL_SECONDS = 30  # The AnLF is waiting.
_log = logging.getLogger(__name__)


class JointScorer:
    """One party's parts of models, applied to its aligned rows."""

    def __init__(self, node: ParticipantNode) -> None:
        self._node = node
        self._parts = PartStore(node.folder)
        self._recent: TTLCache[object, object] = TTLCache(8, 600)  # The AnLF asks often.
        self._lock = threading.Lock()

    def label_holders_part(self, vfl_corr_id: str) -> ModelPart | ReleasedPart:
        part = self._parts.read(vfl_corr_id)
        if part.label_holder != self._node.role.name:
            raise ForbiddenError("only the model's label holder makes predictions")
        return part

    def score_as_server(
        self,
        stored: ModelPart | ReleasedPart,
        alignment: Alignment,
        rows: list[int] | None = None,
        progress: Callable[[int], None] = lambda done: None,
        check: Callable[[], None] = lambda: None,
    ) -> tuple[Floats, list[str]]:
        """A line of values, or of probabilities for each class; and the classes."""
        node, part = self._node, self._current(stored, stored.parties or [])
        codes = self._codes(part, alignment, rows)
        asked = Scoring(
            model=part.vfl_corr_id, session=secrets.token_hex(16), parties=part.parties, rows=rows
        )

        def invite(name: str) -> None:
            node.client(node.project.participant(name)).call(
                "POST",
                f"{PREDICTIONS}/{part.study}/{alignment.id}/scoring",
                json=asked.model_copy(update={"digest": stored.partner_digests.get(name)}),
                timeout=LINK_STALL_SECONDS,
            )

        gather([partial(invite, name) for name in part.parties[1:]])
        predictions = self._score(part, asked, codes, progress, check)
        assert predictions is not None and part.forest.head
        return predictions, part.forest.head.objective.classes

    def score_as_client(self, caller: Role, study: str, alignment: str, asked: Scoring) -> None:
        """A feature holder checks what is asked, and then takes part in the background."""
        stored = self._parts.read(asked.model)
        if (stored.study, stored.label_holder, asked.parties[0]) != (study, *[caller.name] * 2):
            raise ForbiddenError(f"{caller} is not the label holder of that model")
        if asked.digest and asked.digest != digest(self._parts.path(asked.model).read_bytes()):
            raise mismatch(asked.model, "does not match the label holder's")
        part = self._current(stored, asked.parties)
        aligned = Alignments(self._node.folder, study).get(alignment)
        agree_to_follow(self._node, caller, aligned)
        codes = self._codes(part, aligned, asked.rows)

        def take_part() -> None:
            try:
                self._score(part, asked, codes, lambda done: None, lambda: None)
            except Exception as error:  # noqa: BLE001 - The link has told the label holder.
                _log.warning("scoring stopped: %s", describe(error))

        in_background(take_part)

    def _score(
        self,
        part: ModelPart,
        asked: Scoring,
        codes: Codes,
        progress: Callable[[int], None],
        check: Callable[[], None],
    ) -> Floats | None:
        stall_seconds = LINK_STALL_SECONDS if asked.rows is None else _QUERY_STALL_SECONDS
        with linked(self._node, asked.session, part.parties, check, stall_seconds) as parties:
            return predict(parties, part.forest, codes, progress)

    def _current(self, stored: ModelPart | ReleasedPart, parties: list[str]) -> ModelPart:
        """In today's format, if our file still has its parties in their organisations."""
        project = self._node.project
        absent_members(project, stored.study, parties)
        sides = own_sides(project, parties)
        part = stored.upgraded(parties, sides) if isinstance(stored, ReleasedPart) else stored
        if part.parties != parties or self._node.role.name not in parties:
            raise mismatch(part.vfl_corr_id, "was trained with other parties")
        if part.forest.sides != sides:
            raise InputError("a party of the model has changed its organisation; train it again")
        return part

    def _codes(self, part: ModelPart, alignment: Alignment, rows: list[int] | None) -> Codes:
        if rows and max(rows) >= alignment.rows:
            raise PeerError("that alignment has no such row")
        codes = self._all_codes(part, alignment)
        return codes if rows is None else codes.take(rows, axis=1)

    @cachedmethod(
        lambda self: self._recent,
        key=lambda _, part, alignment: (part.vfl_corr_id, alignment.id),
        lock=lambda self: self._lock,
    )
    def _all_codes(self, part: ModelPart, alignment: Alignment) -> Codes:
        return bins.apply(part.binnings, model_columns(self._node, part, alignment), alignment.rows)
