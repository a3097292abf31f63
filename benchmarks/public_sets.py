"""Public data sets, each cut into a label holder's table and a feature holder's.

Both tables have the column `id`, and the first has the label `y`. The folder holds
`default_credit/` (FATE), `telco_churn/` (IBM) and `cicv5g/` (Zhang et al., 2025) as published.
"""

from pathlib import Path

import numpy as np
import polars as pl

Tables = tuple[pl.DataFrame, pl.DataFrame]


def default_credit(folder: Path) -> Tables:
    guest, host = (
        pl.read_csv(next(folder.glob(f"default_credit/*{side}.csv")), infer_schema_length=None)
        for side in ("guest", "host")
    )
    return guest, host


def telco_churn(folder: Path) -> Tables:
    table = pl.read_csv(next(folder.glob("telco_churn/*.csv")), null_values=" ")
    table = table.rename({"customerID": "id", "Churn": "y"})
    table = table.with_columns((pl.col("y") == "Yes").cast(int))
    own = ["gender", "SeniorCitizen", "Partner", "Dependents", "PaperlessBilling", "PaymentMethod"]
    return table.select("id", "y", *own), table.drop("y", *own)


def cicv5g_drives(folder: Path) -> list[pl.DataFrame]:
    """The label is whether the round trip takes over 20 ms."""
    names = ["id", "y", "east", "north", "heading", "speed", "sinr", "rsrp", "band"]
    return [
        pl.DataFrame(
            [
                (
                    f[0],
                    int(float(f[2]) > 20),
                    *map(float, f[3:7] + f[8:10]),
                    path.name.split("_")[1],
                )
                for f in map(str.split, path.read_text().splitlines()[1:])
            ],
            names,
            orient="row",
        )
        for path in sorted(folder.glob("cicv5g/*.txt"))
    ]


def cicv5g(folder: Path) -> Tables:
    table, others = pl.concat(cicv5g_drives(folder)), ["sinr", "rsrp", "band"]
    return table.drop(others), table.select("id", *others)


SETS = {load.__name__: load for load in (default_credit, telco_churn, cicv5g)}


def overlapping(tables: Tables, seed: int) -> Tables:
    """Each side shuffled, and short of another twentieth of the rows."""
    own, other = (
        table.sample(fraction=0.95, shuffle=True, seed=2 * seed + side)
        for side, table in enumerate(tables)
    )
    return own, other


def pooled_auc(features: pl.DataFrame, labels: np.ndarray, holdout: np.ndarray) -> float:
    """What scikit-learn's default boosting reaches with every column in one place."""
    from sklearn.ensemble import HistGradientBoostingClassifier
    from sklearn.metrics import roc_auc_score
    from threadpoolctl import threadpool_limits

    texts = [name for name, kind in features.schema.items() if kind == pl.String]
    matrix = (features.to_dummies(texts) if texts else features).to_numpy()
    with threadpool_limits(1):  # OpenMP's threads spin on a busy machine.
        model = HistGradientBoostingClassifier(random_state=0)
        scores = model.fit(matrix[~holdout], labels[~holdout]).predict_proba(matrix[holdout])
    return float(roc_auc_score(labels[holdout], scores[:, 1]))
