"""Brings all that is stored under the current master key.

The database changes in one transaction, and the journal file by file once that has committed, so
nothing is ever sealed under a key whose rotation failed. With both keys at hand any mixture opens.
"""

from sqlalchemy import Connection, select, update

from idm.storage import schema
from idm.storage.journal import Journal
from idm.storage.keys import Keyring
from idm.storage.sealing import Sealer
from idm.storage.segments import Segments
from idm.storage.usage import Usage
from infra.errors import InputError


def reseal(connection: Connection, keys: Keyring, segments: Segments) -> int:
    """Returns the number of keys. The caller must `finish` the segments."""
    segments.written = True  # Whatever fails from here on, memory no longer matches the database.
    count, sealer = keys.rewrap(connection), keys.sealer
    segments.reseal()
    Usage(connection, sealer).reseal()
    for table, place in ((schema.erasures, "erasure"), (schema.reveals, "reveal")):
        for name, sealed in connection.execute(select(table)).all():
            anew = sealer.reseal(f"{place} {name}", sealed)
            connection.execute(update(table).filter_by(id=name).values(sealed=anew))
    return count


def mend_journal(journal: Journal, sealer: Sealer, *databases: Connection) -> None:
    """Give it a copy that opens of each erasure that it or one of the databases holds."""
    query = select(schema.erasures)
    stored = [{row.id: row.sealed for row in each.execute(query)} for each in databases]
    present = journal.erasures
    for name in present.union(*stored):
        place = f"erasure {name}"
        if name in present and sealer.opens(place, journal.read_erasure(name)):
            continue
        copies = [each[name] for each in stored if sealer.opens(place, each.get(name, b""))]
        if not copies:
            raise InputError(f"{place} in {journal.folder} is damaged, or needs a newer master key")
        journal.write_erasure(name, copies[0])


def reseal_journal(journal: Journal, keys: Keyring) -> None:
    for name in journal.erasures:
        if not keys.is_current(place := f"erasure {name}", sealed := journal.read_erasure(name)):
            journal.write_erasure(name, keys.sealer.reseal(place, sealed))
