"""A horizontal training from start to model file. It is saved after every round."""

import hashlib
import secrets
from pathlib import Path
from typing import Any, Literal

from fl_metrics.horizontal.roster import groups_of
from fl_metrics.horizontal.server.booster import Booster, TreeState
from fl_metrics.horizontal.server.federation import Federation
from fl_metrics.horizontal.server.learner import Learner, State
from fl_metrics.horizontal.server.trainer import Trainer
from fl_metrics.model.card import ModelCard
from fl_metrics.model.schema import Record
from infra.errors import DataChangedError, InputError, PeerError, UnreachableError
from infra.node import Node
from infra.runtime.runs import Run
from infra.storage import checked

MAX_STARTS = 3
# These may be changed in order to get a stopped training going again.
_OPERATIONAL = {"round_timeout", "dropout_wait", "schedule", "retrain_on_drift", "predict"}


class _Checkpoint(Record):
    version: Literal[2] = 2
    settings: str  # A digest.
    training: str
    state: State | TreeState


def train(node: Node, study: str, run: Run, warm_start: bytes | None) -> tuple[ModelCard, bytes]:
    """Resume the study's unfinished training if its settings are unchanged, else begin one."""
    path = node.folder / "trainings" / f"{study}.json"
    starts = 1
    while True:
        try:
            result = _train(node, study, run, warm_start, path)
        except (InputError, PeerError) as error:
            path.unlink(missing_ok=True)  # Resuming would only meet the same fault.
            if not isinstance(error, DataChangedError) or starts == MAX_STARTS:
                raise
            starts += 1
            run.note(f"starting again, because of {error}")
        else:
            path.unlink(missing_ok=True)
            return result


def _train(
    node: Node, study: str, run: Run, published: bytes | None, path: Path
) -> tuple[ModelCard, bytes]:
    settings, groups = node.project.horizontal(study), groups_of(node.project, study)
    described = settings.model_dump_json(exclude=_OPERATIONAL) + repr(groups)
    digest = hashlib.sha256(described.encode()).hexdigest()
    saved = _saved(path, digest, run)
    training = saved.training if saved else secrets.token_hex(16)
    with Federation(node, study, training, run) as federation:
        kind = Booster if settings.model == "trees" else Learner
        learner: Trainer[Any] = kind(settings, federation.total, run.note)
        run.progress("rounds", 0, settings.rounds)
        state = learner.resume(saved.state) if saved else learner.begin(published)
        while True:
            checkpoint = _Checkpoint(settings=digest, training=training, state=state)
            checked.write(path, checkpoint.model_dump_json().encode())
            run.progress("rounds", state.done, state.done if state.finished else settings.rounds)
            if state.finished:
                break
            state = learner.advance(state)
        if settings.privacy:
            path.unlink()  # After a kill, nobody knows whether the figures' epsilon was spent.
        try:
            trained = learner.conclude(state)
        except UnreachableError:
            checked.write(path, checkpoint.model_dump_json().encode())
            raise
    return trained.card(study, settings, run.id), trained.file


def _saved(path: Path, settings: str, run: Run) -> _Checkpoint | None:
    try:
        saved = checked.read(path, _Checkpoint.model_validate_json)
    except FileNotFoundError:
        return None
    except checked.DamagedError:
        run.note("the saved rounds cannot be read; starting afresh")
        return None
    if saved.settings != settings:
        run.note("the settings have changed since the unfinished training; starting afresh")
        return None
    run.note(f"resuming after round {saved.state.done}")
    return saved
