"""The whole `nwfed run align`, from the command's launch to its exit, beside SecretFlow's bare PSI.

    python -m benchmarks.align --size 1000000 --parties 2 5 --cold --mappings
    python -m benchmarks.align --size 1000 --no-peer               # the cost of a run itself
    python -m benchmarks.align --size 1000000 --bytes              # between the organisations
    python -m benchmarks.align --size 20000000 --small 100000      # a small partner
    python -m benchmarks.align --size 5000000 --rows-each 40 --no-peer
    python -m benchmarks.align --size 1000000 --dask --no-peer

The vault holds a SUPI and a GPSI for each of `size` subscribers, imported beforehand. Parties are
in turn the operator's, with all SUPIs, and outside partners with as many phone numbers, half of
them subscribers'. So reading, direct and blind mapping, the audit log, PSI, storing and Prefect
are all timed, with `nwfed up` running; `--cold` adds a run that must start everything itself.
`--mappings` also times direct and blind mapping alone, as a participant calls them. Memory is each
role's peak during that row, read from Linux's /proc.
Every result is checked. To install SecretFlow, see benchmarks/psi.py.
"""

import argparse
import json
import subprocess
import sys
from collections.abc import Iterator
from contextlib import contextmanager, nullcontext
from dataclasses import dataclass, field, replace
from pathlib import Path
from tempfile import TemporaryDirectory

from benchmarks.align_inputs import SMALL, Shape, write_project
from benchmarks.measure import Measurement, apart, measured, print_table
from benchmarks.psi import peak_gb, secretflow
from flows.services.process import is_ready
from idm.client import VaultClient
from idm.client.blind import blind_tokens
from idm.identifiers import digests
from idm.messages import IdentifierType
from infra.config.project import load
from infra.crypto import lookup
from infra.data.dataset import load as read
from infra.node import Node
from infra.roles import Kind
from infra.runtime.runs import Run
from tests.cluster import Cluster, routers_of
from vfl.alignment import coordinator
from vfl.alignment.store import Alignments
from vfl.participant import ParticipantNode

NWFED = Path(sys.executable).with_name("nwfed")


@dataclass
class Row:
    run: str
    shape: Shape
    took: Measurement = field(default_factory=Measurement)
    own_seconds: float | str = ""
    gigabytes: tuple[float | str, ...] = ("", "", "")  # The vault, the operator, a partner.

    def cells(self) -> tuple[object, ...]:
        shape, times = self.shape, (self.took.seconds, self.own_seconds, self.took.cpu_seconds)
        rows = shape.subscribers * shape.rows_each
        return self.run, rows, shape.customers, *times, *self.gigabytes


@contextmanager
def timed(folder: Path, row: Row) -> Iterator[None]:
    """Also notes the peak memory of the vault and of the participants, if they are up."""
    files = [folder / ".nwfed/idm/pid", *sorted(folder.glob(".nwfed/participant-*/pid"))]
    pids = [int(file.read_text()) for file in files if is_ready(file.parent)]
    for pid in pids:
        Path(f"/proc/{pid}/clear_refs").write_text("5")  # Resets the peak.
    with measured() as row.took:
        yield
    if pids:
        vault, *parties = map(peak_gb, pids)
        row.gigabytes = vault, max(parties[::2]), max(parties[1::2])


def align(folder: Path, study: str, row: Row) -> Row:
    with timed(folder, row):
        done = subprocess.run(
            [NWFED, "run", "align", study, "--json"], cwd=folder, capture_output=True, check=False
        )
    if done.returncode:
        raise SystemExit(done.stderr.decode())
    result, shape = json.loads(done.stdout), row.shape
    for party in result["parties"]:
        store = Alignments(folder / f".nwfed/participant-{party}", study)
        rows = store.get(result["alignment"]).frame().to_series()
        if party == "p0":
            first = rows
        found = rows.n_unique(), rows.min()
        if not rows.equals(first) or found != (
            shape.common,
            (shape.subscribers - shape.common) / 4,
        ):
            raise SystemExit(f"{party} has a wrong result")
    row.own_seconds = result["seconds"]
    return row


def bytes_between_organisations(folder: Path, study: str, shape: Shape) -> None:
    """The roles run in this process, which records the body of every request and response."""
    with Cluster(folder, None, routers_of(Kind.IDM, Kind.PARTICIPANT)) as cluster:
        if coordinator.align(cluster.coordinator, study, Run("bytes")).intersection != shape.common:
            raise SystemExit("the result is wrong")
    steps = {"/blind/": "Blind mapping", "/psi/": "Intersection", "/intersection": "Pseudonyms"}
    megabytes = dict.fromkeys([*steps.values(), "Other"], 0.0)
    for seen in cluster.traffic:
        if seen.caller.organisation != seen.server.organisation:
            step = next((name for part, name in steps.items() if part in seen.path), "Other")
            megabytes[step] += (len(seen.request) + len(seen.response)) / 1e6
    row = (shape.subscribers, shape.customers, *megabytes.values(), sum(megabytes.values()))
    print_table(("Subscribers", "Customers", *megabytes, "MB in all"), [row])


def mappings(folder: Path, study: str, shape: Shape) -> list[Row]:
    """This process stands in for the participants, so only the vault's memory is given."""
    project = load(folder / "nwfed.toml")
    inside, outside = (ParticipantNode(project, project.participant(name)) for name in ("p0", "p1"))
    vault = VaultClient(Node(project, project.role(Kind.COORDINATOR)))
    attempt = vault.open_attempt(study).id
    rows = [Row("direct mapping alone", shape), Row("blind mapping alone", shape)]
    ids = read(project.dataset(study, "p0")).ids
    with timed(folder, rows[0]):
        direct = VaultClient(inside).tokens(study, attempt, "supi", ids).values
    ids = read(project.dataset(study, "p1")).ids
    with timed(folder, rows[1]):
        blind = blind_tokens(
            outside,
            outside.relays,
            study,
            attempt,
            IdentifierType(kind="gpsi"),
            digests("gpsi", ids),
            lambda *_: None,
        )
    vault.close_attempt(study, attempt)
    if (lookup.Index(direct).find(blind) >= 0).sum() != shape.common:
        raise SystemExit("the two mappings disagree")
    return [replace(row, gigabytes=(row.gigabytes[0], "", "")) for row in rows]


@contextmanager
def nwfed_up(folder: Path) -> Iterator[None]:
    with subprocess.Popen([NWFED, "up"], cwd=folder, stdout=subprocess.PIPE, text=True) as up:
        try:
            if not any("Ctrl-C" in line for line in up.stdout):
                raise SystemExit("`nwfed up` failed")
            yield
        finally:
            up.terminate()


@contextmanager
def dask() -> Iterator[str]:
    """One scheduler with two workers stands in for every party's own."""
    from distributed import LocalCluster

    with LocalCluster(n_workers=2, host="127.0.0.1", dashboard_address="127.0.0.1:0") as cluster:
        yield cluster.scheduler_address


def main() -> None:
    parser = argparse.ArgumentParser(
        description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter
    )
    parser.add_argument("--size", type=int, default=1_000_000)
    parser.add_argument("--parties", type=int, nargs="+", default=[2])
    parser.add_argument("--small", type=int, help="a partner's customers")
    parser.add_argument("--rows-each", type=int, default=1)
    for flag in ("--cold", "--mappings", "--bytes", "--dask", "--no-peer"):
        parser.add_argument(flag, action="store_true")
    options = parser.parse_args()
    shape = Shape(options.size, options.small or options.size, options.rows_each)
    parties, rows = options.parties, []
    with TemporaryDirectory() as name, dask() if options.dask else nullcontext("") as scheduler:
        folder, small, first = Path(name), f"small{max(parties)}", f"full{parties[0]}"
        apart(write_project, folder, shape, parties, scheduler)
        if options.bytes:
            bytes_between_organisations(folder, first, shape)
            return
        with nwfed_up(folder):
            rows.append(align(folder, small, Row("first run, with the import", SMALL)))
            rows += [align(folder, f"full{n}", Row(f"{n} parties", shape)) for n in parties]
            rows += mappings(folder, first, shape) if options.mappings else []
        if options.cold:
            rows.append(align(folder, first, Row(f"{parties[0]} parties, from cold", shape)))
    if peer := None if options.no_peer else secretflow(shape.subscribers, shape.customers):
        rows.append(Row("SecretFlow RR22, PSI alone", shape, peer, "", ("", peer.peak_gb, "")))
    else:
        print("SecretFlow is skipped.\n")
    sizes, times = ("Operator's rows", "Partner's"), ("Seconds", "Of these aligning", "CPU seconds")
    memory = ("Vault GB", "Operator GB", "Partner GB")
    print_table(("Run", *sizes, *times, *memory), [row.cells() for row in rows])


if __name__ == "__main__":
    main()
