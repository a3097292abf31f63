"""Indexes of the log's erasures and confirmations."""

import sqlalchemy as sa
from alembic import op

revision = "0002"
down_revision = "0001"


def upgrade() -> None:
    for name, columns, condition in (
        ("erasures", ["seq"], "(action = 'erase' OR counts LIKE '%newly_erased%')"),
        ("confirmations", ["caller", "seq"], "action = 'confirm-erasure'"),
    ):
        only = sa.text(condition)
        op.create_index(
            f"idm_records_{name}", "idm_records", columns, sqlite_where=only, postgresql_where=only
        )
