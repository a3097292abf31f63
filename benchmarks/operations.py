"""What a user waits for on small data: start-up, the demo, and each job by command and by API.

python -m benchmarks.operations --size 1000
"""

import argparse
import secrets
from collections.abc import Iterator
from contextlib import ExitStack
from pathlib import Path
from tempfile import TemporaryDirectory

from benchmarks.measure import Measurement, measured, print_table
from flows.simulation import write_network
from tests.product.driver import Up, nwfed

FLOWS = ["align churn", "train churn", "predict churn", "train quality"]
COMMANDS = [
    "export churn --participant shop -o rows.csv",
    "models",
    "audit verify",
    "idm import vault/subscribers.csv",
    "idm backup backup.db",
]
REPEATS = 3


def timed(folder: Path, command: str) -> Measurement:
    with measured() as took:
        nwfed(folder, *command.split())
    return took


def triggered(up: Up, flow: str) -> Measurement:
    with measured() as took:
        ending = up.ending(up.trigger(flow.replace(" ", "/")))
    if ending != "COMPLETED":
        raise SystemExit(f"{flow} ended as {ending}")
    return took


def median(takes: list[Measurement]) -> Measurement:
    return sorted(takes, key=lambda took: took.seconds)[len(takes) // 2]


def network(size: int) -> Iterator[tuple[str, Measurement]]:
    with TemporaryDirectory() as name, ExitStack() as stack:
        folder = Path(name)
        write_network(folder, subscribers=size, seed=secrets.randbits(32))
        yield "`check`", timed(folder, "check")
        for case in ("in a new project", "with nothing running"):
            yield f"`run align`, {case}", timed(folder, "run align churn")
        with measured() as took:
            up = stack.enter_context(Up(folder))
        yield "`up`, until ready", took
        for flow in FLOWS:
            yield f"`run {flow}`", median([timed(folder, f"run {flow}") for _ in range(REPEATS)])
            yield "The same through Prefect's API", triggered(up, flow)
        for command in COMMANDS:
            yield f"`{command}`", timed(folder, command)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--size", type=int, default=1000, help="subscribers; also ten times that")
    size = parser.parse_args().size
    with TemporaryDirectory() as name:
        starts = {command: timed(Path(name), command) for command in ("--help", "demo")}
    print_table(
        ("Command", "Seconds", "GB"),
        [(f"`nwfed {command}`", took.seconds, took.peak_gb) for command, took in starts.items()],
    )
    both = zip(list(network(size)), list(network(10 * size)), strict=True)
    print_table(
        ("Command", f"Seconds, {size:,} subscribers", f"{10 * size:,}", f"GB at {10 * size:,}"),
        [(case, small.seconds, large.seconds, large.peak_gb) for (case, small), (_, large) in both],
    )


if __name__ == "__main__":
    main()
