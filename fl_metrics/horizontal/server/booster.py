"""The coordinator's side of boosted trees. The members grow them; it says when to stop."""

from functools import partial

import numpy as np

from fl_metrics.horizontal.fit import Fit
from fl_metrics.horizontal.forest import Forest, edge_grid, objective_of
from fl_metrics.horizontal.models import require_size
from fl_metrics.horizontal.queries import (
    ROUNDS_A_SUM,
    BinQuery,
    ModelQuery,
    TreeRounds,
)
from fl_metrics.horizontal.server import importance
from fl_metrics.horizontal.server.evaluation import evaluate
from fl_metrics.horizontal.server.preparation import agree_schema
from fl_metrics.horizontal.server.trainer import Trained, Trainer
from fl_metrics.metrics import Floats, Integers
from fl_metrics.model.calendar import CYCLES
from fl_metrics.model.card import Step
from fl_metrics.model.schema import Metadata, Record, Schema
from fl_metrics.trees.bins import Binning
from infra.errors import InputError
from infra.roles import Role


class TreeState(Record):
    """All that the next rounds need."""

    model: ModelQuery
    best: int = 0  # The number of rounds after which the loss was lowest.
    lowest: float | None = None
    roster: tuple[Role, ...] = ()
    steps: tuple[Step, ...] = ()
    finished: bool = False

    @property
    def done(self) -> int:
        return len(self.steps)


class Booster(Trainer[TreeState]):
    def begin(self, published: bytes | None) -> TreeState:
        settings = self._settings
        if published and settings.warm_start:
            self._note("starting afresh, not from the published model: trees always do")
        schema = agree_schema(self._total, settings, self._note)
        opened = self._total(BinQuery(columns=schema, bins=settings.bins)).values.integers
        classes, places = np.split(opened, [len(schema.classes)])
        prior = objective_of(schema).prior(np.arange(len(classes), dtype=float).repeat(classes))
        binnings = _binnings(schema, places.reshape(-1, settings.bins - 1), settings.bins)
        require_size(settings.rounds * Forest(schema, binnings, settings).round_size)
        weights = np.array(prior, float)
        return TreeState(model=ModelQuery(columns=schema, binnings=binnings, weights=weights))

    def advance(self, state: TreeState) -> TreeState:
        settings, model, best, lowest = self._settings, state.model, state.best, state.lowest
        rounds = min(ROUNDS_A_SUM, settings.rounds - state.done)
        size = rounds * Forest(model.columns, model.binnings, settings).round_size
        query = TreeRounds(**dict(model), number=state.done, rounds=rounds, size=size)
        values, roster = self._total(query)
        if tuple(roster) != state.roster:  # Losses on other rows do not compare.
            lowest = None
        steps = list(state.steps)
        for fit in Fit.unpack(values):
            steps.append(fit.step(len(steps) + 1))
            loss = fit.validation_loss if fit.validation_rows else fit.fitted_loss
            if lowest is None or loss < lowest:
                best, lowest = len(steps), loss
        return TreeState(
            model=model.model_copy(update={"weights": np.r_[model.weights, values.reals]}),
            best=best,
            lowest=lowest,
            roster=tuple(roster),
            steps=tuple(steps),
            finished=len(steps) == settings.rounds or 0 < settings.patience <= len(steps) - best,
        )

    def conclude(self, state: TreeState) -> Trained:
        from fl_metrics.horizontal.forest_graph import forest_scores
        from fl_metrics.model.onnx_file import export_scores

        settings, schema = self._settings, state.model.columns
        forest = Forest(schema, state.model.binnings, settings)
        weights = forest.first_rounds(state.model.weights, state.best)
        if not forest.trees(weights)[..., 1].any():
            raise InputError("no tree could split the rows; bring more, or lower min_leaf")
        metadata = Metadata(columns=schema, model="trees", weights=b"", forecast=settings.forecast)
        kept = state.model.model_copy(update={"weights": weights})
        return Trained(
            file=export_scores(partial(forest_scores, forest=forest, weights=weights), metadata),
            metadata=metadata,
            figures=evaluate(self._total, kept, settings, list(state.roster)),
            importance=_importance(forest, weights),
            history=list(state.steps),
            kept_step=state.best,
        )


def _binnings(schema: Schema, opened: Integers, bins: int) -> list[Binning]:
    """`opened` says of each number whether it is ever missing, and its edges' grid points."""
    binnings = []
    for (name, scaling), (missing, *places) in zip(schema.numbers.items(), opened, strict=True):
        tops = edge_grid(scaling)[places]
        edges = np.unique(tops)
        # With no missing value to learn from, a later one is taken for the median.
        fallback = bins - 1 if missing else int(edges.searchsorted(tops[len(tops) // 2]))
        binnings.append(Binning(name=name, edges=edges.tolist(), fallback=fallback))
    for name, known in schema.texts.items():
        for start in range(0, len(known), bins - 1):
            some = known[start : start + bins - 1]
            binnings.append(Binning(name=name, categories=some, fallback=bins - 1))
    for name, parts in schema.calendar.items():
        zone = schema.reading.time_zone(name)
        for part in parts:
            cuts = [step + 0.5 for step in range(CYCLES[part].length - 1)]
            binnings.append(
                Binning(name=name, part=part, time_zone=zone, edges=cuts, fallback=len(cuts) // 2)
            )
    return binnings


def _importance(forest: Forest, weights: Floats) -> dict[str, float]:
    sizes = [len(each.categories or each.edges) + 1 for each in forest.binnings]
    codes = np.random.default_rng(0).integers(sizes, size=(importance.ROWS, len(sizes)))
    return importance.importance(
        lambda rows: forest.scores(weights, np.ascontiguousarray(rows.T, np.uint8)).T,
        codes.astype(np.float64),
        [binning.name for binning in forest.binnings],
    )
