"""Brings all that is stored under the current master key.

The database changes in one transaction, and the journal file by file before that commits. Until
then the older master key is still needed, and with both at hand any mixture opens.
"""

from sqlalchemy import Connection, select, update

from idm.storage import schema
from idm.storage.journal import Journal
from idm.storage.keys import Keyring
from idm.storage.sealing import DamagedError
from idm.storage.segments import Segments
from idm.storage.usage import Usage
from infra.errors import InputError


def reseal(connection: Connection, keys: Keyring, segments: Segments, journal: Journal) -> int:
    """Returns the number of keys. The caller must `finish` the segments."""
    segments.written = True  # Whatever fails from here on, memory no longer matches the database.
    count, sealer = keys.rewrap(connection), keys.sealer
    segments.reseal()
    Usage(connection, sealer).reseal()
    for table, place in ((schema.erasures, "erasure"), (schema.reveals, "reveal")):
        for name, sealed in connection.execute(select(table)).all():
            anew = sealer.reseal(f"{place} {name}", sealed)
            connection.execute(update(table).filter_by(id=name).values(sealed=anew))
    for name in journal.erasures:
        try:
            anew = sealer.reseal(f"erasure {name}", journal.read_erasure(name))
        except DamagedError:
            raise InputError(
                f"erasure {name} in {journal.folder} is damaged, or needs a newer master key"
            ) from None
        journal.write_erasure(name, anew)
    return count
