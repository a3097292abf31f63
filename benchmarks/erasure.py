"""From the launch of `nwfed idm erase` to the last participant's confirmation.

    python -m benchmarks.erasure [--size 1000000] [--alignments 2]

The vault holds a SUPI and a GPSI for each of `size` subscribers, and has just started. Two
participants each hold `alignments` alignments of them all, with ten columns. One also holds a row
for each in arrived batches, and the other a file of their scores. The participants have only just
asked for erasures, so the wait for their next poll is near its longest. The result is checked.
"""

import argparse
import secrets
import subprocess
import time
from concurrent.futures import ProcessPoolExecutor
from contextlib import closing
from datetime import UTC, datetime
from multiprocessing import get_context
from pathlib import Path

import numpy as np
import polars as pl

from benchmarks.align import NWFED
from benchmarks.measure import measured, print_table
from benchmarks.vault import serving, site, supis
from flows.services.supervisor import running
from idm.client import VaultClient
from infra.config.project import Project, load
from infra.crypto import blocks
from infra.crypto.blocks import Blocks
from infra.node import Node
from infra.roles import Kind
from vfl.alignment.store import Alignments
from vfl.inference import score_files
from vfl.ingest.batches import KEY_VERSION, PSEUDONYM, Batch, Batches, Header

BATCH_ROWS = 50_000
PARTIES = ("core", "ran")
SCORES = "participant-ran/predictions/bench/all.csv"
DATASETS = """
[participants.core.datasets.a]
source = { kind = "push", name = "probe" }
id = { column = "imsi", type = "supi" }
[participants.ran.datasets.b]
path = "unread.csv"
id = { column = "phone", type = "gpsi" }
"""
GIVE_UP_SECONDS = 600


def store_batches(node: Node, pseudonyms: Blocks) -> None:
    header = Header(
        arrived=datetime.now(UTC),
        columns=["volume"],
        locations=[],
        location_key=None,
        unusable={},
        digest="",
    )
    rows = blocks.to_hex(pseudonyms, PSEUDONYM).to_frame().with_row_index("volume")
    rows = rows.cast(pl.String).with_columns(pl.lit("1").alias(KEY_VERSION))
    for number, part in enumerate(rows.iter_slices(BATCH_ROWS)):
        batch = Batch(header, part.write_ndjson().encode())
        Batches(node, "a").add(str(number), {"bench": batch}, {})


def fill(config: Path, size: int, alignments: int) -> None:
    project, random = load(config), np.random.default_rng()
    phones = "+" + pl.Series(random.permutation(size) + 4_915_100_000_000).cast(pl.String)
    people = pl.DataFrame({"supi": supis(np.arange(size)), "gpsi": phones})
    people.write_csv(config.parent / "bindings/all.csv")
    with serving(project) as (coordinator, core):
        coordinator.refresh_bindings()
        pseudonyms = core.pseudonyms("bench", "supi", people.select(value="supi")).values
    ordered = blocks.take(pseudonyms, blocks.sorting(pseudonyms))
    features = pl.DataFrame({f"x{n}": random.random(size) for n in range(10)})
    for name in (secrets.token_hex(16) for _ in range(alignments)):
        for store in stores(project):
            store.save(name, ordered, 1, features, None)
            store.prepare(name, "core")
            store.commit(name)
    scores = people.select(phone="gpsi", scored=True, probability=features["x0"])
    score_files.write(project.state / SCORES, scores, pseudonyms, 1)
    with closing(Node(project, project.participant("core"))) as node:
        store_batches(node, pseudonyms)


def stores(project: Project) -> list[Alignments]:
    return [Alignments(project.state / f"participant-{name}", "bench") for name in PARTIES]


def require_one_gone(project: Project, size: int) -> None:
    left = [
        each.get(name).frame()["x0"].count() for each in stores(project) for name in each.stored()
    ]
    left.append(pl.read_csv(project.state / SCORES, columns=["phone"])["phone"].count())
    with closing(Node(project, project.participant("core"))) as node:
        left.append(sum(batch.content.count(b"\n") for batch in Batches(node, "a").of("bench")))
    if set(left) != {size - 1}:
        raise SystemExit(f"the stores have {left} rows, not {size - 1:,} each")


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--size", type=int, default=1_000_000)
    parser.add_argument("--alignments", type=int, default=2, help="the current and replaced ones")
    options = parser.parse_args()
    with site() as bare:
        bare.path.write_text(bare.path.read_text() + DATASETS)
        project = load(bare.path)
        with ProcessPoolExecutor(1, get_context("spawn")) as apart:  # So that its memory is freed.
            apart.submit(fill, project.path, options.size, options.alignments).result()
        roles = [project.role(Kind.IDM), *map(project.participant, PARTIES)]
        auditor = Node.operator(project, Kind.AUDITOR, roles[0].organisation, "bench")
        command = [NWFED, "idm", "erase", supis(np.array([options.size // 2])).item()]
        with running(project, roles), closing(auditor), measured() as took:
            started = time.perf_counter()
            subprocess.run(command, cwd=project.path.parent, check=True, stdout=subprocess.DEVNULL)
            at_the_vault = time.perf_counter() - started
            while waiting := VaultClient(auditor).erasures()[-1].waiting_for:
                if time.perf_counter() - started > GIVE_UP_SECONDS:
                    raise SystemExit(f"{', '.join(waiting)} did not confirm")
                time.sleep(0.2)
            confirmed = time.perf_counter() - started
        require_one_gone(project, options.size)
    header = (
        "Subscribers",
        "Seconds to erase",
        "To the last confirmation",
        "CPU seconds",
        "Peak GB",
    )
    print_table(header, [(options.size, at_the_vault, confirmed, took.cpu_seconds, took.peak_gb)])


if __name__ == "__main__":
    main()
