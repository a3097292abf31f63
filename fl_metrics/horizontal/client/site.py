"""One participant's unmasked answer to each query. Nothing here is sent as it is."""

from dataclasses import replace
from typing import TYPE_CHECKING

import numpy as np
import polars as pl
from threadpoolctl import ThreadpoolController

from fl_metrics.horizontal import queries
from fl_metrics.horizontal.client import evaluation, statistics
from fl_metrics.horizontal.client.descent import Check, Descent
from fl_metrics.horizontal.client.examples import Examples, read_labels
from fl_metrics.horizontal.client.partition import LocalRows, Partition
from fl_metrics.horizontal.fit import Fit
from fl_metrics.horizontal.privacy import Accountant
from fl_metrics.horizontal.queries import Evaluation, ModelQuery, Query
from fl_metrics.metrics import Floats, Tally
from fl_metrics.model.schema import Schema
from fl_metrics.secure_sum.encoding import Values
from fl_metrics.secure_sum.groups import outside_any_organisation
from fl_metrics.secure_sum.shared import Peers, shared_sums
from fl_metrics.secure_sum.union import in_pieces, sketch
from infra.config.horizontal import HorizontalStudy
from infra.data.reading import Reading
from infra.errors import ForbiddenError

if TYPE_CHECKING:
    from fl_metrics.horizontal.client.boosting import Boosting


class Site:
    """An `outsider` is not of the coordinator's organisation."""

    def __init__(self, source: LocalRows, settings: HorizontalStudy, *, outsider: bool) -> None:
        self.rows = Partition.of(source, settings)
        self.empty = self.rows.training.is_empty() and self.rows.holdout.is_empty()
        self._source, self._reading = source, source.reading
        self._outsider = outsider
        self._pools = ThreadpoolController()
        self._settings = settings
        self._accountant = Accountant(settings) if settings.privacy else None
        self._prepared: Descent | None = None
        self._trees: Boosting | None = None
        self.models: list[str] = []  # The digests of those that the last answer measured.
        self._evaluated: tuple[str, list[Tally]] = "", []

    def answer(self, query: Query, peers: Peers, check: Check = lambda: None) -> Values:
        self.models = []
        self._adopt(getattr(query, "reading", self._reading))
        rows, least = self.rows, self._settings.min_category_rows
        # What is not finite is refused by the sum. Threads only slow such small products.
        with np.errstate(all="ignore"), self._pools.limit(limits=1, user_api="blas"):
            match query:
                case queries.SchemaQuery():
                    return statistics.schema(rows, query)
                case queries.ReadingQuery():
                    items = [] if self.empty else self._source.reading.items()
                    return Values(sketch(in_pieces(items), query.salt))
                case queries.OverlapQuery():
                    return statistics.compare(rows.labelled, query, self._outsider)
                case queries.StatisticsQuery():
                    return statistics.describe(rows, query, least, self._accountant)
            if self._accountant:
                return self._noisy(
                    query, self._accountant, outside_any_organisation(peers.roster), check
                )
            return self._exact(query, peers, check)

    def _adopt(self, agreed: Reading) -> None:
        """The study's units and, for a forecast's lags, its time zone."""
        if agreed != self._reading:
            frame = self._source.reading.rescale(self._source.frame, agreed)
            rescaled = frame is not self._source.frame or self.rows.source is not self._source
            if rescaled or self._settings.forecast:
                self.rows = Partition.of(replace(self._source, frame=frame), self._settings, agreed)
            self._reading = agreed

    def _exact(self, query: Query, peers: Peers, check: Check) -> Values:
        rows, settings, trees = self.rows, self._settings, self._settings.model == "trees"
        match query:
            case queries.RoundQuery() if not trees and query.number <= settings.rounds:
                fit, update = self._descent(query.columns).answer(query, check)
                self.models = [query.digest]
                return Fit.pack([fit], update)
            case queries.BinQuery() if trees and query.bins == settings.bins:
                from fl_metrics.horizontal.client.boosting import quantiles

                with shared_sums(peers) as sums:
                    return quantiles(rows.training, query, settings.min_leaf, sums)
            case queries.TreeRounds() if trees and query.number + query.rounds <= settings.rounds:
                boosting = self._boosting(query)
                with shared_sums(peers) as sums:
                    models, fits = zip(*boosting.grow(query, sums, check), strict=True)
                self.models = [query.model_copy(update={"weights": w}).digest for w in models]
                return Fit.pack(fits, sums.once(models[-1][len(query.weights) :]))
            case Evaluation(noisy=False):
                return evaluation.coarsened(self._tallies(query, check), query)
            case queries.BaselineQuery() if settings.forecast:
                frame = rows.holdout if settings.holdout else rows.training
                forecasts, least = (
                    self._predictions(frame, query, check),
                    settings.min_category_rows,
                )
                return evaluation.baselines(frame, forecasts, query, settings.forecast, least)
        raise _not_agreed(query)

    def _noisy(self, query: Query, accountant: Accountant, shared_by: int, check: Check) -> Values:
        assert self._settings.privacy
        match query:
            case queries.HistogramQuery():
                exact = Values(reals=statistics.histograms(self.rows.training, query))
                noise = accountant.scale_noise(len(query.numbers))
            case queries.PrivateRound() if query.number < self._settings.rounds:
                bound = query.columns.gradient_bound(self._settings.privacy.clip)
                gradient = self._descent(query.columns).bounded_gradient(
                    query.weights, bound, check
                )
                exact = Values(np.array([self.rows.training.height]), gradient)
                noise = accountant.gradient_noise(bound, len(gradient))
            case Evaluation(noisy=True):
                exact = evaluation.coarsened(self._tallies(query, check), query)
                noise = accountant.figure_noise(len(query.blank.histograms))
            case _:
                raise _not_agreed(query)
        return Values(exact.integers, accountant.add_noise(exact.reals, noise, shared_by))

    def _descent(self, schema: Schema) -> Descent:
        if self._prepared is None or self._prepared.schema != schema:
            self._prepared = Descent(self.rows, schema, self._settings)
        return self._prepared

    def _boosting(self, query: ModelQuery) -> "Boosting":
        from fl_metrics.horizontal.client.boosting import Boosting  # Loads Numba.

        known = self._trees
        if not known or (known.schema, known.forest.binnings) != (query.columns, query.binnings):
            known = self._trees = Boosting(self.rows, query, self._settings)
        return known

    def _predictions(self, frame: pl.DataFrame, query: ModelQuery, check: Check) -> Floats:
        if self._settings.model == "trees":
            return self._boosting(query).predictions(frame, query.weights)
        examples = Examples.read(frame, query.columns)
        return self._descent(query.columns).predictions(examples, query.weights, check)

    def _tallies(self, query: Evaluation, check: Check) -> list[Tally]:
        if self._evaluated[0] != query.digest:
            schema, tallies = query.columns, []
            for frame in (self.rows.training, self.rows.holdout):
                predicted, labels = (
                    self._predictions(frame, query, check),
                    read_labels(frame, schema),
                )
                tallies.append(evaluation.tally(predicted, labels, schema, bounded=query.noisy))
            self._evaluated = query.digest, tallies
        return self._evaluated[1]


def _not_agreed(query: Query) -> ForbiddenError:
    return ForbiddenError(f"the agreed settings leave no room for this {query.step} query")
