"""Secret-shared vertical trees between real servers: python -m benchmarks.trees MODE --data DIR

    peer        a tree's cost beside SecretFlow's SGB, which opens sums, and its SS-XGB
    latency     a tree's time with 20 ms of round trip
    quality     default settings beside pooled scikit-learn
    scale       time and memory on a million rows
    scoring     rows scored a second, and the time of one query by the AnLF
    inference   what scores tell the label holder about a partner's features

DIR holds the sets named in public_sets.py. To install the peer:

    uv venv -p 3.10 .peers/secretflow
    uv pip install -p .peers/secretflow --prerelease allow secretflow-lite==1.13.0b0
"""

import argparse
import json
import os
import secrets
import statistics
import subprocess
import sys
import time
from collections.abc import Iterator
from pathlib import Path
from tempfile import TemporaryDirectory

import numpy as np
import polars as pl

from benchmarks import public_sets
from benchmarks.measure import PEERS, print_table
from benchmarks.vertical_study import PARTIES, Study, Training, aligned_study
from fl_metrics.anlf.vfl_inference import infer
from fl_metrics.model.holdout import held_out_by, with_validation_set
from infra.node import Node, address_file
from infra.roles import Kind
from infra.runtime.threads import gather
from tests.support import free_ports

_PEER = PEERS / "secretflow/bin/python"
_KNOWN_ROWS = 1000


def _like_the_peers(study: Study, trees: int) -> Training:
    study.train(rounds=1, depth=2)  # Loads the libraries.
    return study.train(rounds=trees, depth=4, bins=32, learning_rate=0.3, patience=0)


def _run_peer(script: str, arrays: Path, *arguments: object) -> dict[str, float]:
    """In the arrays' temporary folder, since SecretFlow leaves a log where it runs."""
    command = map(str, [_PEER, Path(__file__).with_name(script), arrays, *arguments])
    quiet = os.environ | {"RAY_USAGE_STATS_ENABLED": "0", "PYTHONPATH": ""}
    output = subprocess.check_output(
        [*command], cwd=arrays.parent, env=quiet, text=True, timeout=1800
    )
    results = [line for line in output.splitlines() if line.startswith('{"seconds"')]
    return dict(json.loads(results[-1]))


def _peers(arrays: Path, names: list[str]) -> Iterator[tuple[str, float, float]]:
    """CPU and wall seconds a tree."""
    for name in names:
        if name == "cheetah":
            ports = free_ports(4)
            both = gather(
                [
                    lambda party=party, ports=ports: _run_peer(
                        "secretflow_ssxgb.py", arrays, party, 1, *ports
                    )
                    for party in PARTIES
                ]
            )
            yield "SS-XGB, Cheetah", sum(each["cpu_seconds"] for each in both), both[0]["seconds"]
        else:
            trees = 3 if name == "ou" else 1
            result = _run_peer("secretflow_sgb.py", arrays, name, trees)
            yield f"SGB, {name}", result["cpu_seconds"] / trees, result["seconds"] / trees


def peer(options: argparse.Namespace) -> None:
    """Our figures include all set-up and preprocessing, and training the label holder alone."""
    guest, host = public_sets.default_credit(options.data)
    with aligned_study((guest[: options.size], host[: options.size])) as study:
        ours = _like_the_peers(study, trees := options.trees or 10)
        own, other, labels, holdout = study.aligned()
    cpu, wall = ours.cost.cpu_seconds / trees, ours.cost.seconds / trees
    rows = [["nwfed", cpu, wall, 1, ours.megabytes / trees, ours.exact["holdout"]["auc"]]]
    if not _PEER.exists():
        print("SecretFlow is not installed, and is skipped.", file=sys.stderr)
    with TemporaryDirectory() as folder:
        arrays = Path(folder) / "arrays.npz"
        np.savez(arrays, own=own.to_numpy(), other=other.to_numpy(), labels=labels, holdout=holdout)
        for name, *theirs in _peers(arrays, options.peers if _PEER.exists() else []):
            rows.append([f"SecretFlow {name}", *theirs, theirs[0] / cpu, "", ""])
    header = ["CPU s a tree", "Wall s a tree", "CPU against ours", "MB a tree", "Held-out AUC"]
    print_table([f"{len(labels):,} rows", *header], rows)


def latency(options: argparse.Namespace) -> None:
    guest, host = public_sets.default_credit(options.data)
    with aligned_study((guest[: options.size], host[: options.size]), rtt_ms=20) as study:
        ours = _like_the_peers(study, trees := options.trees or 4)
    print_table(["Round trip", "Wall s a tree"], [["20 ms", ours.cost.seconds / trees]])


def _beside_pooled(tables: public_sets.Tables) -> list[float]:
    by_drive = "drive" in tables[0]  # Neighbouring rows of a drive are nearly the same.
    with aligned_study(tables) as study:
        ours = study.train(**({"holdout_by": "drive"} if by_drive else {}))
        own, other, labels, holdout = study.aligned()
    if by_drive:
        own, holdout = own.drop("drive"), held_out_by(own["drive"], 0.2, is_time=False)
    pooled = own.hstack(other.rename(lambda column: f"host {column}"))
    figure = "auc" if ours.card.classes else "r2"
    scores = [ours.exact["holdout"][figure], public_sets.pooled_score(pooled, labels, holdout)]
    return [*scores, ours.exact["alone"][figure], len(ours.card.history), ours.cost.seconds]


def _with_fold_held_out(guest: pl.DataFrame, fold: int) -> pl.DataFrame:
    """Renumbers the drives so that `holdout_by` takes every fifth, and every tenth to validate."""
    numbers = pl.int_range(1000, eager=True)
    held, wider = (held_out_by(numbers, s, is_time=False) for s in (0.2, with_validation_set(0.2)))
    sides = [numbers.filter(flags) for flags in (held, wider & ~held, ~wider)]
    new = {
        drive: sides[0 if drive % 5 == fold else 1 if drive % 10 == fold + 1 else 2][drive]
        for drive in guest["drive"].unique()
    }
    return guest.with_columns(pl.col("drive").replace_strict(new))


def quality(options: argparse.Namespace) -> None:
    def row(name: str) -> list[object]:
        if name in public_sets.MADE_UP:
            runs = [public_sets.made_up(name, options.size or 6000, options.seed)]
        else:
            runs = [public_sets.overlapping(public_sets.SETS[name](options.data), options.seed)]
        if name == "cicv5g":
            guest, host = runs[0]
            runs = [(_with_fold_held_out(guest, fold), host) for fold in range(options.folds)]
        means = np.mean([_beside_pooled(tables) for tables in runs], axis=0).tolist()
        return [name, *(f"{score:.4f}" for score in means[:3]), *means[3:]]

    header = ["Set", "Held-out AUC or R²", "Pooled scikit-learn", "Label holder alone", "Rounds"]
    print_table([*header, "Seconds"], map(row, options.sets))


def scale(options: argparse.Namespace) -> None:
    """Default settings and ten features a party."""
    size, trees = options.size or 1_000_000, options.trees or 2
    with aligned_study(public_sets.made_up("two_classes", size, options.seed)) as study:
        cost = study.train(rounds=trees).cost
    header = ["Aligned rows", "Wall s a tree", "CPU s a tree", "Peak GB a party"]
    print_table(header, [[size, cost.seconds / trees, cost.cpu_seconds / trees, cost.peak_gb]])


def scoring(options: argparse.Namespace) -> None:
    """The time does not depend on what the trees have learnt, so they grow from a small sample."""
    guest, host = public_sets.default_credit(options.data)
    trees, times = options.trees or 50, []
    with aligned_study((guest[: options.size], host[: options.size])) as study:
        card = study.train(rounds=trees, patience=0, sample_rows=1000).card
        anlf = Node(study.project, study.project.role(Kind.ANLF))
        # The request must name an address, though nothing is sent to it.
        address_file(study.project, anlf.role).write_text(study.node.address(study.node.role))
        for supi in study.tables[0]["id"][:11]:
            started = time.perf_counter()
            assert infer(anlf, card, [supi])[0]
            times.append(time.perf_counter() - started)
        scores, seconds = study.scores(card)
    header = ["Trees of depth 5", "Rows a second, with the alignment", "AnLF query, median s"]
    print_table(header, [[trees, scores.height / seconds, statistics.median(times)]])


def inference(options: argparse.Namespace) -> None:
    """A label holder knows a partner's feature for some rows, and guesses it for the others.

    The guess is whether a number is above its median, or a category is the commonest.
    """

    def row(name: str) -> list[object]:
        guest, host = public_sets.SETS[name](options.data)
        with aligned_study((guest[: options.size], host[: options.size])) as study:
            scores = study.scores(study.train().card)[0].select("id", score="probability_1")
            guest, host = (scores.join(t, on="id", maintain_order="left") for t in study.tables)
        unknown, areas = np.arange(scores.height) >= _KNOWN_ROWS, []
        for column in host.drop("id", "score"):
            is_text = column.dtype == pl.String
            truth = column == column.mode()[0] if is_text else column > column.median()
            if 0.02 < (truth := truth.fill_null(False).to_numpy()).mean() < 0.98:
                views = guest.drop("id", "score"), guest.drop("id")
                areas.append([public_sets.pooled_score(view, truth, unknown) for view in views])
        areas.sort(key=lambda pair: pair[1] - pair[0])
        shown = areas[len(areas) // 2], areas[-1]
        return [name, *(f"{before:.2f} to {after:.2f}" for before, after in shown)]

    header = ["Set", "AUC without and with scores: middle feature", "Most exposed feature"]
    print_table(header, map(row, ("default_credit", "telco_churn")))


def main() -> None:
    modes = {mode.__name__: mode for mode in (peer, latency, quality, scale, scoring, inference)}
    sets = [*public_sets.SETS, *public_sets.MADE_UP]
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("mode", choices=modes)
    parser.add_argument("--data", type=Path)
    parser.add_argument("--size", type=int)
    parser.add_argument("--trees", type=int)
    parser.add_argument("--folds", type=int, default=5, help="of cicv5g, up to 5")
    parser.add_argument("--seed", type=int, default=secrets.randbits(30))
    parser.add_argument("--sets", nargs="+", choices=sets, default=sets)
    peers = ["ou", "paillier", "cheetah"]
    parser.add_argument("--peers", nargs="*", choices=peers, default=["ou", "cheetah"])
    options = parser.parse_args()
    if options.data is None and options.mode != "scale":
        parser.error("this mode needs --data")
    modes[options.mode](options)


if __name__ == "__main__":
    main()
