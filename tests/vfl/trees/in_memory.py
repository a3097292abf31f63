"""The parties of a training in one process, and its twin: one party with all columns, in clear."""

import numpy as np
import polars as pl

from fl_metrics.trees.bins import Columns
from infra.config.vertical import TreeSettings
from tests.infra.crypto.mpc.links import run_parties
from vfl.trees.prediction import predict
from vfl.trees.sides import ALONE, Parties, peers_of, sides_of
from vfl.trees.targets import Labels, Rows
from vfl.trees.training import train


class Study:
    """`tables` has each party's features, the label holder's first."""

    def __init__(self, label, *tables, organisations=None, task=None, holdout=0.2, **settings):
        self.settings = TreeSettings(**settings)
        self.sides = sides_of(organisations or "abcdefghij"[: len(tables)])
        pseudonyms = np.random.default_rng(0).integers(2**64, size=(len(label), 2), dtype=np.uint64)
        self.rows = Rows.split(pseudonyms, holdout, self.settings.patience)
        self.labels = Labels.prepare(pl.Series("y", label), self.rows, self.settings, task)
        self.columns = [Columns.fit(pl.DataFrame(t), len(label), self.settings, {}) for t in tables]

    def together(self, work, **options):
        def run(me, links):
            return work(Parties(me, self.sides, {p: links[p] for p in peers_of(me, self.sides)}))

        return run_parties(len(self.sides), run, **options)

    def train(self, stored=None, **options):
        """`stored` has a list of rounds for each party, which is kept up to date."""
        stored = stored or [[] for _ in self.sides]

        def work(parties):
            own, labels = stored[parties.me], None if parties.me else self.labels

            def keep(entry):
                own[entry.number :] = [type(entry).model_validate_json(entry.model_dump_json())]

            columns = self.columns[parties.me]
            return train(parties, self.settings, columns, self.rows, labels, list(own), keep)

        return self.together(work, **options)

    def predict(self, forests, rows=slice(None), **options):
        def work(parties):
            return predict(parties, forests[parties.me], self.columns[parties.me].codes[:, rows])

        return self.together(work, **options)[0]

    @property
    def pooled(self):
        binnings = [binning for columns in self.columns for binning in columns.binnings]
        return Columns(binnings, np.vstack([columns.codes for columns in self.columns]))

    def twin(self):
        """Its result, and its predictions for all rows."""
        trained = train(ALONE, self.settings, self.pooled, self.rows, self.labels)
        return trained, predict(ALONE, trained.forest, self.pooled.codes)
