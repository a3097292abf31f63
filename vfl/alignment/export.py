"""A participant's aligned rows as a file: pseudonyms first, in the common order."""

from pathlib import Path

import polars as pl

from idm.client.mapping import VaultClient
from infra.config.mistakes import suggest
from infra.config.project import Project
from infra.crypto import blocks
from infra.data.spreadsheets import as_plain_text
from infra.errors import InputError
from infra.node import Node
from infra.storage.files import replacing
from vfl.alignment.commit import current_alignment


def local_member(project: Project, study: str, participant: str | None) -> str:
    """The one that is named, or else the study's only member on this machine."""
    members = project.vertical(study).members
    if participant is None:
        local = [name for name in members if not project.participants[name].is_remote]
        if len(local) > 1:
            raise InputError(f"say whose rows, with --participant: {' or '.join(local)}")
        participant = next(iter(local or members))
    if participant not in members:
        raise InputError(f"{participant} is not in study {study}; {suggest(participant, members)}")
    if project.participants[participant].is_remote:
        raise InputError(f"the rows of {participant} are not on this machine; export them there")
    return participant


def check_target(project: Project, path: Path) -> None:
    if path.suffix.lower() not in (".csv", ".parquet"):
        raise InputError(f"{path}: end the name in .csv or .parquet")
    datasets = [
        each for member in project.participants.values() for each in member.datasets.values()
    ]
    served = [*project.anlf.live.values(), *(each.rows for each in project.anlf.analytics.values())]
    inputs = [each.path for each in (*datasets, *project.idm.bindings, *served) if each]
    for pattern in (each.resolve() for each in inputs if isinstance(each, Path)):
        if path.resolve().is_relative_to(pattern) or path.resolve().match(str(pattern)):
            raise InputError(f"{path} is, or would become, an input of this project; name another")


def current_rows(node: Node, study: str) -> tuple[pl.DataFrame, int]:
    """The rows, and the number left out because they were erased since."""
    alignment = current_alignment(node, study)
    pseudonyms, rows = alignment.pseudonyms(), alignment.frame()
    erased = VaultClient(node).erased(study, alignment.key_version, pseudonyms)
    rows = rows.rename({"pseudonym": "pseudonym (feature)"}, strict=False)
    table = pl.DataFrame([blocks.to_hex(pseudonyms, "pseudonym"), *rows])
    return table.filter(pl.Series(~erased)), int(erased.sum())


def write_rows(table: pl.DataFrame, path: Path) -> None:
    try:
        with replacing(path) as draft:
            if path.suffix.lower() == ".csv":
                as_plain_text(table).write_csv(draft)
            else:
                table.write_parquet(draft)
    except OSError as error:
        raise InputError(
            f"{path} cannot be written: {error.strerror or 'is the disk full?'}"
        ) from None
