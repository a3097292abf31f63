"""What a participant does in each step of an alignment.

A step takes what the one before it left, and returns what it leaves and its answer.
"""

import logging
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from typing import Protocol

from idm.client.mapping import VaultClient
from idm.messages import IdentifierType
from infra.config.alignment import AlignedStudy
from infra.crypto import blocks
from infra.crypto.lookup import Integers
from infra.errors import InputError
from infra.runtime.jobs import Job
from infra.storage.files import write_private
from vfl.alignment import causes
from vfl.alignment.file_rows import FileRows, is_outside, type_of
from vfl.alignment.preflight.check import check_dataset
from vfl.alignment.samples import Progress, Samples
from vfl.alignment.steps import Intersect, IntersectionSize, Map, PartyCounts, Prepare, Proposal
from vfl.alignment.store import Alignments
from vfl.inference.consent import agree_to_score, is_listed, model_reading
from vfl.participant import ParticipantNode

_log = logging.getLogger(__name__)


class Origin(Protocol):
    notes: list[str]

    def samples(self, step: Map, progress: Progress) -> Samples: ...


@dataclass(slots=True)
class Mapped:
    mapping: Map
    samples: Samples


class Work:
    def __init__(self, node: ParticipantNode, proposal: Proposal, settings: AlignedStudy) -> None:
        self._node, self._proposal, self._settings = node, proposal, settings
        self._study, me, prediction = proposal.study, node.role.name, proposal.prediction
        self._scores = prediction is not None and prediction.holder == me
        self._name = prediction.dataset if prediction and self._scores else settings.members[me]
        self.absent = agree_to_score(node, self._study, prediction) if prediction else []
        self._any_size = prediction is not None and is_listed(node, self._study, prediction)
        self._dataset = check_dataset(node.project, me, self._name)

    def read(self, job: Job, *_: None) -> tuple[Origin, IdentifierType]:
        job.progress("reading")
        node, study, name, dataset = self._node, self._study, self._name, self._dataset
        assert dataset.id is not None
        window, of_type = self._settings.window, type_of(dataset.id)
        prediction = self._proposal.prediction
        reading = model_reading(node, prediction) if prediction else None
        if dataset.source:
            from vfl.ingest.arrived_rows import ArrivedRows  # Loads SQLAlchemy.

            source = node, study, name, dataset, window
            return ArrivedRows(*source, to_score=self._scores, reading=reading), of_type
        rows = FileRows(node, study, dataset, window, to_score=self._scores, reading=reading)
        self._report(rows.notes)
        if not self._scores:
            causes.require_half_usable(name, *rows.usable())
        if dataset.enrol:
            rows.enrol(lambda: job.progress("enrolling"))
        return rows, of_type

    def map(self, job: Job, step: Map, origin: Origin) -> tuple[Mapped, PartyCounts]:
        job.progress("mapping")
        assert self._dataset.id is not None
        with self._naming_the_dataset():
            samples = origin.samples(step, job.progress)
            if self._dataset.source:
                samples.one_row_each(self._dataset)
        if step.aliases and not is_outside(self._node):
            vault = VaultClient(self._node)
            samples.add_aliases(*vault.aliases(self._study, step.attempt, step.aliases))
        subscribers = len(samples.tokens) - len(samples.alias_rows)
        usable = subscribers + samples.merged
        counts = PartyCounts(
            identifier=self._dataset.id.type,
            blind=is_outside(self._node),
            enrols=self._dataset.enrol,
            engines=list(self._node.project.participants[self._node.role.name].engines),
            rows=usable + samples.left_out.total() + samples.unusable.total(),
            left_out=dict(samples.left_out),
            unusable=dict(samples.unusable),
            usable=usable,
            subscribers=subscribers,
            aliases=len(samples.alias_rows),
        )
        types = [f"column {name}: {kind}" for name, kind in samples.values.schema.items()]
        self._report([*origin.notes, f"after mapping: {causes.tally(counts)}", *types])
        if not self._scores:
            causes.require_half_usable(self._name, usable, samples.unusable)
        return Mapped(step, samples), counts

    def intersect(
        self, job: Job, step: Intersect, mapped: Mapped
    ) -> tuple[tuple[Mapped, Integers], IntersectionSize]:
        from vfl.psi.party import intersect  # Loads Numba.

        session = self._node, self._study, mapped.mapping.attempt, step.sizes, step.engine
        common = intersect(*session, mapped.samples.tokens, job.progress, self.absent)
        return (mapped, common), IntersectionSize(rows=len(common))

    def prepare(
        self, job: Job, _: Prepare, intersected: tuple[Mapped, Integers]
    ) -> tuple[None, IntersectionSize]:
        job.progress("storing")
        mapped, common = intersected
        samples, mapping, proposal = mapped.samples, mapped.mapping, self._proposal
        self._require_enough(len(common))
        tokens, vault = blocks.take(samples.tokens, common), VaultClient(self._node)
        pseudonyms = vault.settle(self._study, mapping.attempt, tokens, check=job.check).values
        del tokens
        with self._naming_the_dataset():
            pseudonyms, rows, inputs = samples.select(common, pseudonyms, job.progress)
        self._require_enough(len(pseudonyms))
        label = self._dataset.label
        label = label if label in rows.columns else None
        store = Alignments(self._node.folder, self._study)
        content = pseudonyms, mapping.key_version, rows, label, inputs
        to_score = proposal.prediction.entry if proposal.prediction else None
        store.save(proposal.alignment, *content, self._name, samples.reading, to_score)
        if not proposal.prediction:
            store.prepare(proposal.alignment, proposal.terms.decider)
        return None, IntersectionSize(rows=len(pseudonyms))

    def _require_enough(self, common: int) -> None:
        if not self._any_size and common < self._settings.min_intersection:
            raise InputError(
                f"only {common:,} subscribers are common, and its file sets "
                f"min_intersection = {self._settings.min_intersection:,}"
            )

    @contextmanager
    def _naming_the_dataset(self) -> Iterator[None]:
        try:
            yield
        except InputError as error:
            raise InputError(f"dataset {self._name}: {error}", cause=error.cause) from None

    def _report(self, lines: list[str]) -> None:
        """For this organisation's eyes: column names do not go to the coordinator."""
        if lines:
            _log.info("dataset %s: %s", self._name, "; ".join(lines))
        path = self._node.folder / "reports" / f"{self._study}.{self._name}.txt"
        write_private(path, "".join(f"{line}\n" for line in lines).encode())
