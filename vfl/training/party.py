"""A participant's job in one training: from its aligned rows to its stored part of the model."""

from collections import defaultdict
from collections.abc import Callable
from typing import Any

from fl_metrics.trees.bins import Columns
from infra.config.table import fold
from infra.data.reading import Reading
from infra.runtime.jobs import Job
from infra.storage.files import locked
from vfl.training import figures
from vfl.training.checkpoint import Checkpoint
from vfl.training.consent import Agreement
from vfl.training.inputs import Inputs
from vfl.training.linking import linked
from vfl.training.messages import Outcome
from vfl.training.store import ModelPart, PartStore
from vfl.trees.model import Round
from vfl.trees.training import SCHEME, Trained, train


def take_part(agreement: Agreement, job: Job, announce: Callable[[int], None]) -> Outcome | None:
    node, plan, settings = agreement.node, agreement.plan, agreement.plan.settings
    job.progress("preparing features")
    with (
        linked(node, agreement.vfl_corr_id, plan.parties, job.check) as parties,
        # A run that was cancelled may still be finishing its last step.
        locked(node.folder / f"train-{plan.study}.lock"),
    ):
        inputs = Inputs.of(agreement)
        checkpoint = Checkpoint(node.folder, plan.study, *inputs.fingerprint(agreement))

        def keep(finished: Round) -> None:
            checkpoint.put(finished)
            job.progress("growing trees", finished.number + 1, settings.rounds)
            announce(finished.number + 1)

        given = inputs.columns, inputs.rows, inputs.labels
        trained = train(parties, settings, *given, checkpoint.rounds(), keep, job.check)
    _store(agreement, inputs.columns, trained)
    return _outcome(agreement, trained) if agreement.holds_label else None


def _store(agreement: Agreement, columns: Columns, trained: Trained) -> None:
    node, plan = agreement.node, agreement.plan
    has_locations = node.project.dataset(plan.study, node.role.name).locations
    used = tuple(fold(binning.name) for binning in columns.binnings)
    rules = {
        name: each
        for name, each in agreement.alignment.reading.columns.items()
        if any(feature.startswith(fold(name)) for feature in used)  # Aggregation adds to a name.
    }
    part = ModelPart(
        study=plan.study,
        vfl_corr_id=agreement.vfl_corr_id,
        label_holder=plan.label_holder,
        parties=plan.parties,
        location_key_version=agreement.alignment.key_version if has_locations else None,
        reading=Reading(columns=rules),
        binnings=columns.binnings,
        forest=trained.forest,
    )
    importance: dict[str, float] = defaultdict(float)  # A time has several binnings.
    for binning, share in zip(columns.binnings, trained.importance, strict=True):
        importance[binning.name] += share
    report: dict[str, Any] = {
        "importance": dict(sorted(importance.items(), key=lambda item: -item[1]))
    }
    if trained.report:
        final = trained.report.history[-1]
        exact = {
            "training": final.training,
            "holdout": final.holdout,
            "alone": trained.report.alone,
        }
        report |= {name: m.model_dump(exclude_none=True) for name, m in exact.items() if m}
    PartStore(node.folder).save(part, report)


def _outcome(agreement: Agreement, trained: Trained) -> Outcome:
    report, head, label = trained.report, trained.forest.head, agreement.alignment.label
    assert report and head and label
    shares = figures.round_shares(report.gain_shares)
    history = figures.publish(report.history)
    return Outcome(
        task="classification" if head.objective.classes else "regression",
        label=label,
        classes=head.objective.classes,
        tolerance=head.objective.tolerance,
        history=history,
        alone=report.alone and figures.blur(report.alone, history[-1]),
        gain_shares=dict(zip(agreement.plan.parties, shares, strict=True)),
        encryption=SCHEME,
        resumed=trained.resumed,
    )
