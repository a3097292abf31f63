"""What a participant's own file and its own part of a model allow in a prediction."""

from collections.abc import Collection

from fl_metrics.anlf.vfl_inference import VflInferAnaSub
from fl_metrics.mtlf.consumers import require_analytics
from idm.blind.sources import is_one_outsider, relay_for
from infra.config.project import Project
from infra.config.vertical import VerticalStudy
from infra.data.reading import Reading
from infra.errors import ForbiddenError, InputError, PeerError
from infra.node import Node
from infra.roles import Role
from vfl.alignment.steps import Prediction
from vfl.alignment.store import Alignment
from vfl.training.store import PartStore

_NOT_AVAILABLE = "NOT_AVAILABLE_FOR_VFL_PROCESS"


def absent_members(project: Project, study: str, parties: Collection[str]) -> list[str]:
    """Those who joined after a model of these parties was trained, and are not needed to map."""
    members = project.study(study).members
    if gone := sorted(set(parties) - set(members)):
        raise InputError(f"the model needs {gone[0]}, which has left {study}; train it again")
    if is_one_outsider(project, parties):
        return []
    relays = (relay_for(project, study, project.participant(name)) for name in parties)
    return sorted(set(members) - set(parties) - {relay.name for relay in relays if relay})


def is_listed(node: Node, study: str, prediction: Prediction) -> bool:
    """Whether this participant lets that dataset be scored, however few its rows."""
    holder = node.project.participant(prediction.holder)
    is_colleague = holder != node.role and holder.organisation == node.role.organisation
    return is_colleague or prediction.entry in node.project.vertical(study).predict


def agree_to_score(node: Node, name: str, prediction: Prediction) -> list[str]:
    """Returns the members who stay out of this prediction's alignment."""
    project, me, wanted = node.project, node.role.name, prediction.entry
    trains_on_it = prediction.holder == me and wanted in project.study(name).datasets
    if not (trains_on_it or is_listed(node, name, prediction)):
        raise _unlisted(node, name, wanted)
    if prediction.model is None:
        return []
    absent = absent_members(project, name, prediction.parties)
    # Otherwise a coordinator could learn the overlap of any two members.
    if absent and me in prediction.parties:
        PartStore(node.folder).require_parties(prediction.model, name, prediction.parties)
    return absent


def agree_to_follow(node: Node, holder: Role, alignment: Alignment) -> None:
    """A feature holder's consent to scores of these rows, which give its features away in time."""
    name, wanted = alignment.study, alignment.to_score
    study = node.project.vertical(name)
    if wanted is None:  # The study's own alignment, which only queries use.
        if not serves(study, node.role, holder):
            raise _unserved(holder, name)
    elif not wanted.startswith(f"{holder.name}."):
        raise ForbiddenError(f"that alignment was not made for a dataset of {holder}")
    elif holder.organisation != node.role.organisation and wanted not in study.predict:
        raise _unlisted(node, name, wanted)


def model_reading(node: Node, prediction: Prediction) -> Reading | None:
    """How this participant read the model's training rows, if it has a part of that model."""
    if prediction.model is None or node.role.name not in prediction.parties:
        return None
    return PartStore(node.folder).read(prediction.model).reading


def agree_to_answer(node: Node, caller: Role, name: str, target: VflInferAnaSub) -> None:
    """The label holder's consent to give scores to the AnLF or to a consumer."""
    study = node.project.vertical(name) if name in node.project.studies else None
    if not study or not serves(study, node.role, caller):
        raise _unserved(caller, name)
    if caller.name == "h2c":  # Whoever reaches a cleartext listener has proved nothing.
        raise ForbiddenError(
            f"its file gives {caller} no predictions of this model", cause=_NOT_AVAILABLE
        )
    require_analytics(node.project, caller, study.analytics_id)
    if target.anaEvent != study.analytics_id:
        raise PeerError("the model is for another anaEvent", cause="MANDATORY_IE_INCORRECT")


def serves(study: VerticalStudy, member: Role, caller: Role) -> bool:
    is_colleague = caller.organisation == member.organisation
    return is_colleague if study.serve_anlf is None else study.serve_anlf


def _unserved(caller: Role, name: str) -> ForbiddenError:
    return ForbiddenError(
        f"its file gives {caller} no predictions of this model; "
        f"to allow them, add serve_anlf = true to [studies.{name}] there",
        cause=_NOT_AVAILABLE,
    )


def _unlisted(node: Node, name: str, wanted: str) -> InputError:
    """The error leaves this organisation, so it repeats none of the other entries."""
    has_list = node.project.vertical(name).predict
    line = f'"{wanted}" to `predict` of' if has_list else f'predict = ["{wanted}"] to'
    return InputError(
        f"to score that dataset, add {line} [studies.{name}] in the file of {node.role.name}"
    )
