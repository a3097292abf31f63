"""The label holder's two ways to give out scores: a file of its own, and answers to the AnLF."""

import numpy as np
import polars as pl

from fl_metrics.anlf.vfl_inference import RESULT, Inference, Subscribers
from fl_metrics.metrics import Floats
from fl_metrics.model.scores import Scored, score_path, score_table
from fl_metrics.scoring import Predictions
from infra.crypto import blocks
from infra.errors import InputError, NotFoundError
from infra.node import Node
from infra.runtime.jobs import Job
from vfl.alignment.commit import current_alignment
from vfl.alignment.store import POSITION, Alignments
from vfl.inference import score_files
from vfl.inference.columns import require_same_locations
from vfl.inference.messages import DatasetToScore
from vfl.inference.scoring import JointScorer
from vfl.training.store import ModelPart, ReleasedPart


def score_file(
    node: Node,
    scorer: JointScorer,
    part: ModelPart | ReleasedPart,
    wanted: DatasetToScore,
    job: Job,
) -> Scored:
    """A row for every input row, in order. `scored` is false where a party lacks the subscriber."""
    require_same_locations(node, part, wanted.dataset)
    alignment = Alignments(node.folder, part.study).get(wanted.alignment)
    try:
        inputs = alignment.inputs()
    except FileNotFoundError:
        raise NotFoundError("that alignment was not made for a prediction") from None
    predictions, classes = scorer.score_as_server(
        part,
        alignment,
        progress=lambda done: job.progress("scoring", done, alignment.rows),
        check=job.check,
    )
    positions = inputs[POSITION]
    path = score_path(node, part.study, wanted.dataset, wanted.alignment)
    known = np.concatenate([alignment.pseudonyms(), np.zeros((1, 2), np.uint64)])
    pseudonyms = blocks.take(known, positions.fill_null(alignment.rows).to_numpy())
    table = score_table(inputs.drop(POSITION), positions, _named(predictions, classes), classes)
    score_files.write(path, table, pseudonyms, alignment.key_version)
    return Scored.of(node, path, positions)


def answer(
    node: Node, scorer: JointScorer, part: ModelPart | ReleasedPart, subscribers: Subscribers
) -> list[str]:
    """From the study's latest alignment, and "null" for a subscriber outside it."""
    alignment = current_alignment(node, part.study)
    if subscribers.key_version != alignment.key_version:
        raise InputError(f"the key of {part.study} was rotated; run `nwfed run align {part.study}`")
    asked = {name for name in subscribers.pseudonyms if name}
    wanted = blocks.to_series(blocks.from_hex(pl.Series(list(asked), dtype=pl.String)))
    pseudonyms = alignment.pseudonyms()
    rows = blocks.to_series(pseudonyms).is_in(wanted.implode()).arg_true().to_numpy()
    predictions, classes = scorer.score_as_server(part, alignment, rows.tolist())
    results: dict[str | None, Inference] = {
        name: Inference(prediction=value, probabilities=probabilities if classes else None)
        for name, value, probabilities in zip(
            blocks.to_hex(blocks.take(pseudonyms, rows)),
            _named(predictions, classes).values,
            predictions.T.tolist(),
            strict=True,
        )
    }
    return [
        RESULT.dump_json(results.get(name), exclude_none=True).decode()
        for name in subscribers.pseudonyms
    ]


def _named(predictions: Floats, classes: list[str]) -> Predictions:
    return Predictions.of(predictions.T if classes else predictions[0], classes)
