"""Whether a run would find enough subscribers, as far as the files on this machine tell.

These are doubts, never faults: the vault may hold bindings that came by `nwfed idm import`.
"""

from collections import defaultdict
from collections.abc import Iterator, Mapping

import polars as pl

from idm.identifiers import KINDS
from infra.config.dataset import STABLE_TYPES, IdColumn
from infra.config.project import Project
from infra.roles import Kind
from vfl.alignment.samples import within


def fingerprints(ids: pl.DataFrame) -> pl.DataFrame:
    """`key` and any `time` of the usable rows: enough to count matches, in little memory."""
    scope = pl.col("scope").fill_null("") if "scope" in ids else pl.lit("")
    key = pl.concat_str(scope, "value", separator="\0").hash().alias("key")
    return ids.drop_nulls("value").select(key, *(["time"] if "time" in ids else []))


class Known:
    """The identifiers that the listed bindings and the enrolling datasets give the vault."""

    def __init__(self) -> None:
        self._keys: defaultdict[str, list[pl.Series]] = defaultdict(list)

    def bind(self, bindings: pl.DataFrame) -> None:
        for kind in (kind for kind in KINDS if kind in bindings):
            scope = "namespace" if kind == "app" else None if kind in STABLE_TYPES else "scope"
            scopes = [pl.col(scope).alias("scope")] if scope and scope in bindings else []
            self.add(kind, fingerprints(bindings.select(*scopes, value=kind)))

    def add(self, kind: str, ids: pl.DataFrame) -> None:
        self._keys[kind].append(ids["key"])

    def has(self, kind: str) -> bool:
        return kind in self._keys

    def count(self, kind: str, ids: pl.DataFrame) -> int:
        if not self.has(kind):
            return 0
        return int(ids["key"].is_in(pl.concat(self._keys[kind]).implode()).sum())


def doubts(
    project: Project, name: str, datasets: Mapping[str, pl.DataFrame], known: Known | None
) -> Iterator[str]:
    """`datasets` has the fingerprints of the members read here; `known` is None if unknowable."""
    study = project.vertical(name)
    least = f"min_intersection is {study.min_intersection:,}"
    for member, every in datasets.items():
        column = project.dataset(name, member).id
        assert column is not None
        ids = every.filter(within(study.window, every["time"])) if "time" in every else every
        if ids.height < study.min_intersection:
            where = " in the window" if ids.height < every.height else ""
            yield f"{member} has {ids.height:,} usable rows{where}, and {least}"
        elif known and column.type != "ipv6":  # Which matches by prefix.
            found = known.count(column.type, ids)
            is_inside = project.participant(member).organisation == _vault(project)
            if found < study.min_intersection or (is_inside and 2 * found < ids.height):
                yield (
                    f"the bindings and enrolled datasets hold the {column.type} of {found:,} of "
                    f"the {ids.height:,} rows of {member}; {_advice(project, column, known)}"
                )


def _vault(project: Project) -> str:
    return project.role(Kind.IDM).organisation


def _advice(project: Project, column: IdColumn, known: Known) -> str:
    is_stable = column.type in STABLE_TYPES
    if known.has(column.type):
        keys = {"gpsi": "id.region", "app": "id.namespace"}
        key = keys.get(column.type, "id.type") if is_stable else "id.scope and id.base"
        return f"check its id.column and {key} against them"
    enrol = f", or set enrol = true on such a dataset of {_vault(project)}" if is_stable else ""
    return f"add a file with a column {column.type} to `[idm] bindings`{enrol}"
