"""Publication to subscribers and prediction at the AnLF, at a size and at ten times it.

    python -m benchmarks.publication [--subscribers 1000] [--rows 100000]

The MTLF and the AnLF are processes of their own. The subscribers, which answer in h2c, and the
caller of predictions run in this one, and count towards its CPU time.
"""

import argparse
import json
import tempfile
import uuid
from collections.abc import Iterator
from functools import partial
from pathlib import Path

import numpy as np
import polars as pl

from benchmarks.measure import Measurement, measured, print_table
from fl_metrics.anlf.analytics.messages import ANALYTICS
from fl_metrics.anlf.client import AnlfClient
from fl_metrics.anlf.records import PREDICTIONS
from fl_metrics.mtlf.client import MtlfClient
from fl_metrics.mtlf.messages import PROVISION
from fl_metrics.scoring import Scorer
from flows.services.supervisor import running
from infra.config.project import load
from infra.node import Node
from infra.roles import Kind
from tests.fl_metrics.horizontal.files import linear_file
from tests.fl_metrics.network import EVENT, card, subscription
from tests.peer import Peer
from tests.support import until

COLUMNS = [f"x{number}" for number in range(20)]
BATCH = 10_000
REQUESTS = 200


def measure(folder: Path, peer: Peer, subscribers: int, rows: int) -> Iterator[list[object]]:
    chance = np.random.default_rng()
    weights = chance.normal(size=len(COLUMNS))
    values = chance.normal(size=(rows, len(COLUMNS))).round(4)
    truth = (values @ weights > 0).astype(int)
    frame = pl.DataFrame(values, schema=COLUMNS)
    functions = [str(uuid.uuid4()) for _ in range(rows // 100)]
    frame.with_columns(y=truth, nf=np.resize(functions, rows)).write_csv(folder / "live.csv")
    (folder / "nwfed.toml").write_text(f"""
        mtlf.consumers.lab.callbacks = ["{peer.address}"]
        [anlf]
        analytics_ids = ["{EVENT}"]
        live.{EVENT} = "live.csv"
        live_rows = {rows}
        analytics.{EVENT} = {{ columns.nfInstanceId = "nf", fields.nfType = "UPF" }}
    """)
    project = load(folder / "nwfed.toml")
    mtlf, anlf = project.role(Kind.MTLF), project.role(Kind.ANLF)
    coordinator = Node(project, project.role(Kind.COORDINATOR))
    lab = Node.operator(project, Kind.CONSUMER, mtlf.organisation, "lab")
    registry, decisions = MtlfClient(coordinator), AnlfClient(coordinator)
    rough, exact = (
        linear_file(dict(zip(COLUMNS, w, strict=True))) for w in (np.sign(weights), weights)
    )

    with running(project, [mtlf, anlf]):
        assert decisions.outcome(registry.publish(card(0.9), rough), 600).verdict == "adopted"
        with measured() as cost:
            assert decisions.outcome(registry.publish(card(1), exact), 600).verdict == "adopted"
        yield _row("Publish, try on live rows and adopt", rows, cost)

        bodies = [
            json.dumps({"rows": part.to_dicts()}).encode() for part in frame.iter_slices(BATCH)
        ]
        with measured() as cost:
            answers = [
                lab.client(anlf).call("POST", f"{PREDICTIONS}/load", content=b) for b in bodies
            ]
        assert [int(p) for a in answers for p in a.json()["predictions"]] == truth.tolist()
        yield _row(f"Predict rows of {len(COLUMNS)} columns, {BATCH:,} a request", rows, cost)

        with measured() as cost:
            assert len(Scorer(exact).predict(frame).values) == rows
        yield _row("Predict them with `Scorer`", rows, cost)

        ask = partial(lab.sbi(anlf).call, "GET", ANALYTICS)
        with measured() as cost:
            loads = ask(params={"event-id": EVENT}).json()["nfLoadLevelInfos"]
        assert len(loads) == min(len(functions), 10_000)
        yield _row("Analytics of all functions, from rows that have changed", rows, cost)

        with measured() as cost:
            for function in functions[:REQUESTS]:
                scope = json.dumps({"nfInstanceIds": [function]})
                assert function in ask(params={"event-id": EVENT, "event-filter": scope}).text
        yield _row(
            f"Analytics of one function of {len(functions):,}", min(REQUESTS, len(functions)), cost
        )

        with measured() as cost:
            for number in range(subscribers):
                lab.sbi(mtlf).call("POST", PROVISION, json=subscription(f"{peer.address}/{number}"))
        yield _row("Subscribe, one at a time", subscribers, cost)

        with measured() as cost:
            registry.publish(card(0.9), exact)
            until(lambda: len(peer.calls) >= subscribers, 600)
        assert len({call.path for call in peer.calls}) == subscribers
        yield _row("Publish until every subscriber is notified", subscribers, cost)


def _row(task: str, size: int, cost: Measurement) -> list[object]:
    return [task, size, cost.seconds, cost.cpu_seconds, size / cost.seconds, cost.peak_gb]


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--subscribers", type=int, default=1000)
    parser.add_argument("--rows", type=int, default=100_000)
    size, results = parser.parse_args(), []
    for factor in (1, 10):
        with tempfile.TemporaryDirectory() as folder, Peer().serving() as peer:
            results += measure(Path(folder), peer, size.subscribers * factor, size.rows * factor)
    header = ["Task", "Size", "Seconds", "CPU seconds", "A second", "Peak GB"]
    print_table(header, sorted(results, key=lambda row: str(row[0])))


if __name__ == "__main__":
    main()
