"""Rounds with the participants as objects: the real orders and encoding, without masks or HTTP."""

from contextlib import nullcontext
from dataclasses import dataclass
from functools import partial

import numpy as np
import polars as pl

from fl_metrics.horizontal.client.partition import LocalRows
from fl_metrics.horizontal.client.site import Site
from fl_metrics.horizontal.queries import AnyQuery, BinQuery, Opened, TreeRounds
from fl_metrics.horizontal.server.booster import Booster
from fl_metrics.horizontal.server.learner import Learner, State
from fl_metrics.model.card import ModelCard
from fl_metrics.model.holdout import held_out
from fl_metrics.secure_sum.encoding import Sum
from fl_metrics.secure_sum.masking import mask
from fl_metrics.secure_sum.shared import Peers
from infra.config.horizontal import HorizontalStudy
from infra.data.parsing.rule import ColumnRule
from infra.data.reading import Reading
from infra.roles import Kind, Role
from tests.infra.crypto.mpc.links import run_parties

UNMASKED = partial(mask, streams=[])


@dataclass
class Trained:
    file: bytes
    final: ModelCard
    state: State
    notes: list[str]


def settings(**keys):
    return HorizontalStudy(kind="horizontal", datasets=["a.d", "b.d", "c.d"], **keys)


def site(frame, label, study, times=()):
    """`times` names columns, or maps them to their zones."""
    zones = times if isinstance(times, dict) else dict.fromkeys(times)
    rules = {name: [ColumnRule(kind="time", time_zone=zone)] for name, zone in zones.items()}
    reading = Reading(columns=rules)
    return Site(LocalRows(frame, label, reading), study, outsider=True)


def summing(frames, label, study, times=(), seen=None):
    """Each site is its own organisation. `seen` gets each query, with every site's answer."""
    sites = {
        Role(f"o{n}", Kind.PARTICIPANT, f"p{n}"): site(frame, label, study, times)
        for n, frame in enumerate(frames)
    }

    def total(query, among=()):
        received = AnyQuery.model_validate_json(query.model_dump_json()).root
        summed = Sum(query.layout, [role.name for role in sites])
        roles = list(sites)

        def answer(me, links):
            named = {roles[peer].name: link for peer, link in links.items()}
            peers = Peers(
                roles[me],
                roles,
                UNMASKED,
                lambda wanted: nullcontext({r.name: named[r.name] for r in wanted}),
            )
            return sites[roles[me]].answer(received, peers)

        if isinstance(query, BinQuery | TreeRounds):
            answers = run_parties(len(roles), answer)
        else:
            answers = [answer(me, {}) for me in range(len(roles))]
        for role, part in zip(sites, answers, strict=True):
            summed.add(role.name, UNMASKED(part))
        if seen is not None:
            seen.append((query, answers))
        return Opened(summed.open(), list(sites))

    return total


def fit(frames, label="y", published=None, times=(), seen=None, **keys):
    study, notes = settings(**keys), []
    kind = Booster if study.model == "trees" else Learner
    learner = kind(study, summing(frames, label, study, times, seen), notes.append)
    state = learner.begin(published)
    while not state.finished:
        state = learner.advance(state)
    trained = learner.conclude(state)
    return Trained(trained.file, trained.card("s", study, "run"), state, notes)


def pooled(frames, share=0.2):
    """The training rows and the held-out rows of all participants."""
    held = np.concatenate([held_out(frame.height, share) for frame in frames])
    rows = pl.concat(frames, how="diagonal_relaxed")
    return rows.filter(~held), rows.filter(held)


def simulated(rows, seed=0):
    random = np.random.default_rng(seed)
    x, z = random.normal(size=(2, rows))
    plan = random.choice(["basic", "plus", "max"], rows)
    signal = 2 * x - z + (plan == "max")
    return pl.DataFrame(
        {
            "x": x,
            "bytes": 1e9 * z + 5e9,
            "plan": plan,
            "y": np.where(signal + random.logistic(size=rows) > 0, "yes", "no"),
        }
    )


def cut(frame, parts=3):
    return [frame[start::parts] for start in range(parts)]
