"""The tables as the newest migration leaves them. Every `sealed` column is AES-GCM ciphertext."""

from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path

from sqlalchemy import (
    BigInteger,
    Column,
    Engine,
    Index,
    Integer,
    LargeBinary,
    MetaData,
    Table,
    Text,
    text,
)

from infra.storage.database import open_database

MIGRATIONS = Path(__file__).parent / "migrations"
# A query must spell these as their partial indexes do, or it reads the whole log.
ERASES = text("(action = 'erase' OR counts LIKE '%newly_erased%')")
CONFIRMS = text("action = 'confirm-erasure'")
metadata = MetaData()

keys = Table(
    "idm_keys",
    metadata,
    Column("name", Text, primary_key=True),
    Column("version", Integer, primary_key=True),
    Column("sealed", LargeBinary),  # Null once destroyed, so that the version is never reused.
)
segments = Table(
    "idm_segments",
    metadata,
    Column("name", Text, primary_key=True),
    Column("number", Integer, primary_key=True),
    Column("size", Integer, nullable=False),
    Column("sealed", LargeBinary, nullable=False),
)
imports = Table("idm_imports", metadata, Column("fingerprint", Text, primary_key=True))
erasures = Table(
    "idm_erasures",
    metadata,
    Column("id", Text, primary_key=True),
    Column("sealed", LargeBinary, nullable=False),
)
reveals = Table(
    "idm_reveals",
    metadata,
    Column("id", Text, primary_key=True),
    Column("sealed", LargeBinary, nullable=False),
)
usage = Table(
    "idm_usage",
    metadata,
    Column("block", Integer, primary_key=True),
    Column("seq", BigInteger, primary_key=True),
    Column("sealed", LargeBinary, nullable=False),
)
records = Table(
    "idm_records",
    metadata,
    Column("seq", BigInteger().with_variant(Integer, "sqlite"), primary_key=True),
    Column("time", Text, nullable=False, index=True),
    Column("caller", Text, nullable=False),
    Column("action", Text, nullable=False),
    Column("study", Text),
    Column("purpose", Text),
    Column("run", Text, index=True),
    Column("key_version", Integer),
    Column("identifiers", BigInteger, nullable=False),
    Column("counts", Text, nullable=False),
    Column("outcome", Text, nullable=False),
    Column("detail", Text),
    Column("previous", Text, nullable=False),
    Column("signature", Text, nullable=False),
    Column("hash", Text, nullable=False),
    Index("idm_records_erasures", "seq", sqlite_where=ERASES, postgresql_where=ERASES),
    Index(
        "idm_records_confirmations",
        "caller",
        "seq",
        sqlite_where=CONFIRMS,
        postgresql_where=CONFIRMS,
    ),
)
SECRET = (keys, segments, erasures, reveals, usage)


@contextmanager
def opened(location: str | Path) -> Iterator[Engine]:
    """Without a checksum, since all that it holds is encrypted or signed."""
    engine = open_database(location, MIGRATIONS, checked=False)
    try:
        yield engine
    finally:
        engine.dispose()
