"""Reads a local participant's aligned rows."""

from contextlib import closing

import polars as pl

from flows.services.supervisor import running
from infra.config.project import Project
from infra.node import Node
from infra.roles import Kind
from vfl.alignment.export import current_rows, local_member
from vfl.alignment.store import Alignments


def aligned_rows(project: Project, study: str, member: str | None) -> tuple[pl.DataFrame, int]:
    """The rows, and the number left out because their subscribers were erased since."""
    participant = local_member(project, study, member)
    with closing(Node(project, project.participant(participant))) as node:
        alignments = Alignments(node.folder, study)
        deciders = [*map(project.participant, {*alignments.undecided(participant).values()})]
        if not deciders:
            alignments.current()  # Refuses at once if there is none, before the vault is started.
        with running(project, [project.role(Kind.IDM), *deciders]):
            return current_rows(node, study)
