"""What the coordinator's organisation can extract from a horizontal training with two partners.

`rows` inverts the sums, with and without the protections. `membership` tests known rows.
`trees` does both for boosted trees.
"""

import argparse
from itertools import product
from pathlib import Path

import polars as pl

from benchmarks.measure import print_table
from infra.errors import InputError
from tests.fl_metrics.horizontal import public_data
from tests.fl_metrics.horizontal.extraction import (
    View,
    membership,
    recovered,
    recovered_by_difference,
    table,
    unprotected,
)
from tests.fl_metrics.horizontal.tree_extraction import (
    TreeView,
    membership_in_trees,
    narrow_tables,
    recovered_from_trees,
    recovered_in_trainings,
)

TRAININGS = 8


def inverted(model, strategy, rows):
    frames = [table(rows, seed) for seed in range(3)]
    keys = {"model": model, "strategy": strategy, "min_category_rows": 3}
    with unprotected():
        without = recovered(View.of(frames, **keys), frames)
    try:
        found = recovered(View.of(frames, **keys), frames)
    except InputError:
        found = "refused"
    return [model, strategy, f"{rows:,}", without, found]


def tested(name, frame, model="linear"):
    frame = frame.sample(fraction=1, shuffle=True, seed=0)
    *frames, strangers = frame[:4000].iter_slices(1000)
    reference = pl.concat([frames[0], frame[4000:20_000]])
    return [
        name,
        model,
        f"{membership(View.of(frames, model=model), frames, strangers, reference):.1%}",
    ]


def against_trees(rows):
    frames, strangers = narrow_tables(rows)
    unblurred = recovered_from_trees(TreeView.unprotected(frames), frames, strangers)
    found = unblurred, recovered_in_trainings(rows, TRAININGS) / TRAININGS
    return [f"{rows:,}", *(f"{partners:.1f} ({by_chance:.1f})" for partners, by_chance in found)]


def main():
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("part", nargs="?", choices=["rows", "membership", "trees"])
    parser.add_argument("--rows", type=int, nargs="*", default=[20, 200, 2000], help="a partner")
    parser.add_argument("--shared", type=Path, default=Path(__file__).parents[2] / "shared")
    options = parser.parse_args()
    if options.part in (None, "rows"):
        cases = product(("linear", "mlp"), ("lbfgs", "fedavg", "fedprox"), options.rows)
        print_table(
            ["Model", "Strategy", "Rows a partner", "Recovered if unprotected", "Recovered"],
            (inverted(*case) for case in cases),
        )
        found = recovered_by_difference([table(200, seed) for seed in range(3)])
        print(f"Recovered from the difference of two MLPs, at 200 rows a partner: {found}")
    if options.part in (None, "membership"):
        sets = {"simulated": table(20_000)}
        for name in ("telco_churn", "default_credit") if options.shared.exists() else ():
            sets[name] = getattr(public_data, name)(options.shared)
        cases = [*sets.items(), ("simulated", sets["simulated"], "mlp")]
        print_table(["1,000 rows a partner", "Model", "Right"], (tested(*case) for case in cases))
    if options.part in (None, "trees"):
        header = ["Rows a partner", "Recovered if unprotected (by chance)", "Recovered (by chance)"]
        print_table(header, map(against_trees, (60, 200, 1000)))
        frames = [table(1000, seed) for seed in range(3)]
        right = membership_in_trees(TreeView.of(frames), frames, table(5000, seed=9))
        print(f"Membership right, at 1,000 rows a partner: {right:.1%}")


if __name__ == "__main__":
    main()
