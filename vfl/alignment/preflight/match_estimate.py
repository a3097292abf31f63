"""Whether a run would find the right subscribers, and enough, as far as the files here tell."""

import polars as pl

from idm.clock_offset import wrong_zone
from infra.config.dataset import STABLE_TYPES, IdColumn
from infra.config.project import Project
from infra.data.identifiers.types import explain
from infra.data.parsing.clocks import clock_of, require_same_clock
from infra.data.summary import Summary
from infra.findings import Finding
from infra.roles import Kind
from vfl.alignment.preflight.bindings_index import BindingsIndex
from vfl.alignment.samples import within


def check_identifiers(
    key: str,
    column: IdColumn,
    summary: Summary,
    known: BindingsIndex,
    finding: Finding,
    *,
    to_train: bool,
) -> None:
    if 10 * (lost := sum(summary.unusable.values())) > summary.rows:
        cause = explain(column.type, max(summary.unusable, key=summary.unusable.__getitem__))
        if to_train and 2 * lost > summary.rows:
            problem = f"under half of its identifiers can be used. Most often: {cause}"
            finding.problems.append(problem)
        else:
            finding.warnings.append(f"a run will leave out {lost:,} rows. Most often: {cause}")
    if column.time and summary.ids is not None:
        clock = clock_of(key, summary.ids["time"])
        require_same_clock(column.type, clock, known.clocks.get(column.type))


def estimate_matches(
    project: Project,
    name: str,
    key: str,
    every: pl.DataFrame,
    known: BindingsIndex,
    finding: Finding,
) -> None:
    """`every` has the fingerprints of the dataset `key`.

    It only warns, as the vault may hold more bindings, which came by `nwfed idm import`.
    """
    warn = finding.warnings.append
    study, (member, dataset) = project.vertical(name), key.split(".")
    participant, vault = project.participants[member], project.role(Kind.IDM).organisation
    column = participant.datasets[dataset].id
    assert column is not None
    ids = every.filter(within(study.window, every["time"])) if "time" in every else every
    least = study.min_intersection if key in study.datasets else 1
    if ids.height < least:
        where = " in the window" if ids.height < every.height else ""
        needs = f"min_intersection is {least:,}" if key in study.datasets else "nobody to score"
        warn(f"{key} has {ids.height:,} usable rows{where}, and {needs}")
    if not known.has_all_bindings or not ids.height:
        return
    found, is_stable = known.among(column.type, ids), column.type in STABLE_TYPES
    share = (
        f"the bindings and enrolled datasets hold the {column.type} of {found.height:,} of the "
        f"{ids.height:,} rows of {key} ({100 * found.height // ids.height}%)"
    )
    is_few = found.height < least <= ids.height
    is_few |= participant.organisation == vault and 2 * found.height < ids.height
    if is_few and (known.has_all_enrolled or not is_stable):
        warn(f"{share}; {_advice(vault, column, known)}")
    else:
        finding.lines.append(share)
    if is_stable or not found.height:
        return
    if column.time:
        sampled, unheld = known.unheld(column.type, found, column.clock_tolerance)
        if advice := wrong_zone(key, sampled, unheld):
            warn(f"{advice}, so a run will stop")
        elif 2 * unheld[0] > sampled:
            warn(
                f"{unheld[0]:,} of {sampled:,} sampled rows of {key} are nobody's at their time; "
                "check its time_zone, and that the bindings cover those days"
            )
    elif shared := known.shared(column.type, found):
        warn(
            f"{shared:,} of the {ids.height:,} rows of {key} will be ambiguous, as their "
            f'{column.type} had several holders; add time = "COLUMN" to its id'
        )


def _advice(vault: str, column: IdColumn, known: BindingsIndex) -> str:
    is_stable = column.type in STABLE_TYPES
    if known.has(column.type):
        keys = {"gpsi": "id.region", "app": "id.namespace"}
        key = keys.get(column.type, "id.type") if is_stable else "id.scope and id.base"
        return f"check its id.column and {key} against them"
    enrol = f", or set enrol = true on such a dataset of {vault}" if is_stable else ""
    return f"add a file with a column {column.type} to `[idm] bindings`{enrol}"
