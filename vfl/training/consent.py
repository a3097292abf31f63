"""A participant's answer to a proposed training, from its own file alone."""

import json
from dataclasses import dataclass

from fl_metrics.trees.memorising import most_rounds
from infra.config.project import Project
from infra.config.vertical import TreeSettings, VerticalStudy
from infra.errors import ForbiddenError, InputError, RequirementsNotMetError
from infra.roles import Kind, Role
from vfl.alignment.commit import current_alignment
from vfl.alignment.store import Alignment
from vfl.participant import ParticipantNode
from vfl.training.messages import MAX_FEATURES, Plan


@dataclass(frozen=True, slots=True)
class Agreement:
    node: ParticipantNode
    vfl_corr_id: str
    plan: Plan
    alignment: Alignment
    features: list[str]

    @property
    def holds_label(self) -> bool:
        return self.plan.label_holder == self.node.role.name


def agree(
    node: ParticipantNode,
    study: VerticalStudy,
    vfl_corr_id: str,
    plan: Plan,
    asked: list[str] | None,
) -> Agreement:
    if objections := study.for_training().objections(plan.settings):
        raise refusal("; ".join(objections))
    alignment = current_alignment(node, plan.study)
    if alignment.id != plan.alignment:
        raise refusal("it trains only on the study's latest alignment; run the flow again")
    named = plan.label_holder == node.role.name
    if plan.label_holder not in study.members or named != (alignment.label is not None):
        raise refusal(f"its file does not agree that {plan.label_holder} holds the label")
    if not accepts_label_holder(node.project, study, node.role, plan.label_holder):
        raise refusal(
            f"its file does not let {plan.label_holder} train on its features (to agree, write "
            f'`label_holder = "{plan.label_holder}"` in [studies.{plan.study}])'
        )
    return Agreement(node, vfl_corr_id, plan, alignment, _features(node, study, alignment, asked))


def refusal(reason: str) -> ForbiddenError:
    return RequirementsNotMetError(f"refuses to train: {reason}")


def require_no_memorising(settings: TreeSettings, rows: int) -> None:
    """Without early stopping, a large model learns its `rows` by heart, and scores show them."""
    most = most_rounds(settings, min(rows, settings.sample_rows * settings.rounds))
    if settings.rounds > most:
        fewer = f"`rounds = {most}`" if most else "a lower `depth` or `learning_rate`"
        raise refusal(
            f"so large a model would memorise single labels; write {fewer}, or let it stop early, "
            "which needs `holdout` and `patience` above 0 and about 150 rows with a label"
        )


def accepts_label_holder(project: Project, study: VerticalStudy, member: Role, name: str) -> bool:
    """A label holder picks the rows behind its exact figures, so it can work out single scores."""
    if study.label_holder:
        return name == study.label_holder
    dataset = project.participants[name].datasets.get(study.members[name])
    is_colleague = project.participant(name).organisation == member.organisation
    return is_colleague or bool(dataset and dataset.label) or study.to_score(name) is not None


def _features(
    node: ParticipantNode, study: VerticalStudy, alignment: Alignment, asked: list[str] | None
) -> list[str]:
    offered = study.features.get(node.role.name, alignment.features)
    for name in asked or offered:
        if name not in offered or name not in alignment.features:
            # Only a name that was asked for may be repeated: the others stay with their owner.
            what = f"the feature {name!r}" if asked else "all the features that its own file lists"
            raise refusal(f"it does not offer {what}; `nwfed check` shows it what it has")
    features = list(dict.fromkeys(asked or offered))
    # The fewer a party's features, the more a score tells about each.
    is_outside = node.role.organisation != node.project.role(Kind.COORDINATOR).organisation
    if is_outside and set(features) != set(offered):
        line = f"features.{node.role.name} = {json.dumps(features, ensure_ascii=False)}"
        raise refusal(f"only some of its features are asked for (to agree, write `{line}`)")
    if len(features) > MAX_FEATURES:
        raise InputError(f"it has over {MAX_FEATURES} features; list fewer under `features`")
    return features
