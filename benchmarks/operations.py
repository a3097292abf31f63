"""What a user waits for: start-up, the demo, and each job by command, from Python and by API.

python -m benchmarks.operations --size 1000
"""

import argparse
import os
import secrets
from collections.abc import Callable, Iterator
from contextlib import ExitStack
from functools import partial
from pathlib import Path
from tempfile import TemporaryDirectory

import numpy as np

from benchmarks.measure import measured, print_table
from flows.simulation import write_network
from flows.simulation.load import write_load
from nwfed import Project
from tests.product.driver import ENVIRONMENT, Up, nwfed

Row = tuple[str, list[float]]  # A job, and its seconds through each interface that it has.
PASSPHRASE = secrets.token_hex(16)
STUDIES = {  # Beside the demo's.
    "trees": 'model = "trees"\nrounds = 10',
    "private": "privacy = { epsilon = 3 }\nrounds = 8",
    "grouped": 'holdout_by = "speed_kmh"\nrounds = 8',
}
FLOWS = {
    "Align": "align churn",
    "Train, vertical: 15 trees": "train churn",
    "Predict, vertical": "predict churn",
    "Train, horizontal: 8 linear rounds": "train quality",
    "The same with `privacy`": "train private",
    "The same with `holdout_by`": "train grouped",
    "Train, horizontal: 10 trees": "train trees",
    "Train a forecast: 20 rounds": "train load",
    "Predict, horizontal": "predict quality",
}


def write_project(folder: Path, subscribers: int) -> None:
    write_network(folder, subscribers, seed=secrets.randbits(32))
    write_load(folder, np.random.default_rng(), cells=max(subscribers // 1000, 1))
    regions = 'datasets = ["north.field", "south.field", "west.field"]'
    config = folder / "nwfed.toml"
    text = config.read_text().replace(regions, f'{regions}\npredict = ["north.field"]')
    for name, keys in STUDIES.items():
        text += f'\n[studies.{name}]\nkind = "horizontal"\n{regions}\n{keys}\n'
        text += 'analytics_id = "QOS_SUSTAINABILITY"\n'
    config.write_text(f'{text}\n[nef.churn]\nmembers = ["ran"]\n')


def seconds(work: Callable[[], object]) -> float:
    with measured() as took:
        work()
    return took.seconds


def command(folder: Path, line: str) -> float:
    return seconds(lambda: nwfed(folder, *line.split()))


def triggered(up: Up, flow: str, study: str) -> None:
    if (ending := up.ending(up.trigger(f"{flow}/{study}"))) != "COMPLETED":
        raise SystemExit(f"{flow} {study} ended as {ending}")


def flows(up: Up, project: Project) -> Iterator[Row]:
    for title, line in FLOWS.items():
        flow, study = line.split()
        from_python = partial(getattr(project, flow), study)
        from_python()  # So that no interface pays alone for what the roles load once.
        by_command = command(up.folder, f"run {line}")
        yield (
            title,
            [by_command, seconds(from_python), seconds(partial(triggered, up, flow, study))],
        )


def commands(folder: Path, project: Project) -> Iterator[Row]:
    calls = {
        "check": project.check,
        "check --probe": lambda: project.check(probe=True),
        "run train quality --set rounds=4": lambda: project.train("quality", rounds=4),
        "export churn --participant shop -o rows.csv": (
            lambda: project.export("churn", participant="shop").write_csv(folder / "again.csv")
        ),
        "models": project.models,
        "models promote quality 2": lambda: project.promote("quality", 1),
        "models export quality -o a.onnx": lambda: project.export_model(
            "quality", folder / "b.onnx"
        ),
        "backup a.nwfed": lambda: project.backup(folder / "b.nwfed"),
    }
    for line, call in calls.items():
        yield f"`{line}`", [command(folder, line), seconds(call)]
    yield (
        "A vertical training asked of the NEF",
        [seconds(lambda: project.request_training("churn"))],
    )
    for line in ("audit verify", "audit erasures", "idm import vault/rnti.csv", "idm backup a.db"):
        yield f"`{line}`", [command(folder, line)]


def network(subscribers: int) -> Iterator[Row]:
    with TemporaryDirectory() as name:
        write_project(folder := Path(name), subscribers)
        project = Project(folder / "nwfed.toml")
        for case in ("in a new project", "with nothing running"):
            yield f"`run align`, {case}", [command(folder, "run align churn")]
        with ExitStack() as stack:
            up = Up(folder)
            yield "`up`, until ready", [seconds(lambda: stack.enter_context(up))]
            yield from flows(up, project)
            yield from commands(folder, project)
        from_python = seconds(lambda: project.restore(folder / "b.nwfed"))
        yield "`restore`", [command(folder, "restore a.nwfed"), from_python]


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--size", type=int, default=1000, help="subscribers; also ten times that")
    size = parser.parse_args().size
    for variables in (os.environ, ENVIRONMENT):  # For Python, and for the command.
        variables["NWFED_BACKUP_PASSPHRASE"] = PASSPHRASE
    with TemporaryDirectory() as name:
        starts = [(f"`nwfed {line}`", command(Path(name), line)) for line in ("--help", "demo")]
    print_table(("Command", "Seconds"), starts)
    for subscribers in (size, 10 * size):
        print_table(
            (f"{subscribers:,} subscribers", "Seconds by command; from Python; by API"),
            (
                (title, "; ".join(f"{each:.2f}" for each in times))
                for title, times in network(subscribers)
            ),
        )


if __name__ == "__main__":
    main()
