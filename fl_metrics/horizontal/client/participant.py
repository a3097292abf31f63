"""A participant in one training. All that leaves it is signed keys, masked parts and errors.

Its own file, not the coordinator, decides the members, the groups, the code that runs and the
rows it runs on. It keeps no training state: a query holds all it needs, so it can be restarted.
"""

import hashlib
import logging
import secrets
import threading
import time
from collections.abc import Iterator
from contextlib import contextmanager
from functools import partial
from typing import TYPE_CHECKING

from fl_metrics.horizontal.client.model_history import ModelHistory
from fl_metrics.horizontal.messages import (
    TRAININGS,
    AggregationAttempt,
    Failure,
    Report,
    TrainingTerms,
    TrainNotification,
    TrainSubscription,
    model_at,
)
from fl_metrics.horizontal.queries import AnyQuery, Query
from fl_metrics.horizontal.roster import (
    enter_sum,
    groups_of,
    participation_of,
    require_pinned_group,
)
from fl_metrics.secure_sum.masking import Masker, Masks, SignedKey
from fl_metrics.secure_sum.shared import Peers
from infra.config.project import Project
from infra.errors import (
    CancelledError,
    ForbiddenError,
    InputError,
    NwfedError,
    ParticipationDiffersError,
    describe,
    validating,
)
from infra.node import Node
from infra.roles import Kind
from infra.runtime import traffic
from infra.runtime.link import Links
from infra.runtime.threads import in_background

if TYPE_CHECKING:
    from fl_metrics.horizontal.client.site import Site

_log = logging.getLogger(__name__)


class Training:
    """One subscription. It replaces `earlier`, whose rows serve again within one run."""

    def __init__(
        self,
        node: Node,
        links: Links,
        root: str,
        request: TrainSubscription,
        terms: TrainingTerms,
        earlier: "Training | None",
    ) -> None:
        self.id = secrets.token_hex(16)
        self.request, self.terms = request, terms
        self.query = b""
        self.part: bytes | None = None
        self.report: TrainNotification | None = None
        self.last_heard = time.monotonic()
        self._node, self._links = node, links
        self._part_url = f"{root}{TRAININGS}/{self.id}/part"
        self._require_consent()
        groups = groups_of(node.project, terms.study)
        datasets = ",".join(sorted(terms.settings.datasets))
        agreed = f"{terms.study} {request.mlCorreId} {datasets}"
        self._masker = Masker(node.role, groups, agreed, node.identity, node.trust)
        self._ended = threading.Event()
        self._busy = threading.Lock()
        same_run = earlier and (earlier.request, earlier.terms) == (request, terms)
        self._loaded: tuple[Site, ModelHistory] | None = (
            earlier._loaded if earlier and same_run else None
        )

    def offer(self) -> SignedKey:
        """Rows are read in the first sum. If they belie the key, that sum is tried again."""
        node, study = self._node, self.terms.study
        empty = bool(self._loaded and self._loaded[0].empty)
        return self._masker.offer(participation_of(node.project, study, node.role, empty=empty))

    def start(self, number: int, attempt: AggregationAttempt) -> None:
        """Check the roster now, and answer the query in the background."""
        self._require_consent()
        content = self.query
        with validating("the coordinator", "a malformed query, or none"):
            query = AnyQuery.model_validate_json(content).root
        if not self._busy.acquire(blocking=False):
            raise ForbiddenError("the last query is not done", cause="ML_TRAINING_NOT_COMPLETE")
        try:
            masks = self._masker.agree(attempt.keys, hashlib.sha256(content).digest())
        except BaseException:
            self._busy.release()
            raise
        self.query, self.part, self.report = b"", None, None
        in_background(self._work, query, masks, number, attempt.attempt)

    def end(self) -> None:
        self._ended.set()

    def _require_consent(self) -> None:
        project, study = self._node.project, self.terms.study
        self._node.study_for(project.role(Kind.COORDINATOR), study)
        objections = project.horizontal(study).objections(self.terms.settings)
        if self.terms.groups != groups_of(project, study).groups:
            objections.append("its file has other datasets, groups or organisations")
        if objections:
            raise ForbiddenError(
                f"refuses the settings of studies.{study}: {'; '.join(objections)}",
                cause="ML_MODEL_TRAINING_REQS_NOT_MET",
            )
        require_pinned_group(project, study, self._node.role)

    def _work(self, query: Query, masks: Masks, number: int, attempt: str) -> None:
        node = self._node
        outcome: SignedKey | Failure
        sizes: list[int] = []
        try:
            site, history = self._loaded = self._loaded or self._load()
            history.admit(query)
            # Before any work, since trees send masked parts straight to another member.
            enter_sum(node.project, self.terms.study, node.role, masks, empty=site.empty)
            # A member that is merely slow should meet round_timeout before its peers do.
            stall = self.terms.settings.round_timeout / 2
            connect = partial(self._links.open, attempt, check=self._check, stall_seconds=stall)
            with traffic.counting() as sizes:
                answer = site.answer(
                    query, Peers(node.role, masks.roster, masks, connect), self._check
                )
            history.record(site.models)
            self.part, outcome = masks(answer), self.offer()
        except Exception as error:  # noqa: BLE001 (the coordinator must hear of any failure)
            known = error if isinstance(error, NwfedError) else NwfedError(describe(error))
            outcome = Failure(status=known.status, cause=known.cause, detail=str(known))
            if self._loaded and isinstance(error, InputError):
                outcome.file = self._file()
            if not (self._ended.is_set() or isinstance(error, ParticipationDiffersError)):
                _log.error("study %s: %s", self.terms.study, known)
        ready = model_at(self.terms.settings.analytics_id, self._part_url) if self.part else None
        report = TrainNotification(
            notifCorreId=self.request.notifCorreId,
            mlCorreId=self.request.mlCorreId,
            roundInd=number,
            mLModelInfos=ready,
            termTrainReq=None if ready else "NOT_AVAILABLE_ML_TRAIN",
        ).with_vendor(node.project, Report(attempt=attempt, outcome=outcome, bytes_sent=sum(sizes)))
        self._busy.release()
        self.report = report
        if self._ended.is_set():
            return
        try:
            coordinator = node.sbi(node.project.role(Kind.COORDINATOR))
            coordinator.call("POST", self.request.notifUri, json=report, retry_seconds=2)
        except NwfedError as error:
            _log.warning("the coordinator will have to ask for our report: %s", error)

    def _check(self) -> None:
        if self._ended.is_set():
            raise CancelledError("the subscription has ended")

    def _load(self) -> tuple["Site", ModelHistory]:
        from fl_metrics.horizontal.client.partition import LocalRows
        from fl_metrics.horizontal.client.site import Site

        project, me, terms = self._node.project, self._node.role, self.terms
        with reading_own_data(project, terms.study):
            rows = LocalRows.read(project.dataset(terms.study, me.name), terms.settings)
        outsider = me.organisation != project.role(Kind.COORDINATOR).organisation
        site, path = Site(rows, terms.settings, outsider=outsider), self._node.folder / "trainings"
        return site, ModelHistory(path / terms.study, self.request.mlCorreId, rows.fingerprint)

    def _file(self) -> str | None:
        """Where our rows are, if the coordinator shares our configuration."""
        project = self._node.project
        path = project.dataset(self.terms.study, self._node.role.name).path
        return str(path) if path and project.is_local(project.role(Kind.COORDINATOR)) else None


@contextmanager
def reading_own_data(project: Project, study: str) -> Iterator[None]:
    """The reader's errors have paths and row numbers, which a remote coordinator must not hear."""
    try:
        yield
    except InputError as error:
        if project.is_local(project.role(Kind.COORDINATOR)):
            raise
        _log.error("study %s: %s", study, error)
        raise InputError("its data cannot be read; `nwfed check` there says why") from None
