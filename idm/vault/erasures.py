"""Makes an erasure last, and follows it to the participants."""

import secrets

import polars as pl
from sqlalchemy import select

from idm.audit import confirmations
from idm.audit.log import Call, name_of
from idm.messages import Confirmation, ErasureStatus, LatestErasure
from idm.registry import erasure
from idm.registry.registry import now
from idm.storage import schema
from idm.storage.store import Transaction
from idm.vault.mapping import Vault
from infra.errors import PeerError
from infra.storage.database import snapshot


def write_tombstones(vault: Vault, tx: Transaction, tombstones: pl.DataFrame) -> None:
    # The journal comes first: a crash from here on still ends in the erasure.
    name = f"{now()}-{secrets.token_hex(4)}"
    ciphertext = tx.keys.cipher.encrypt_frame(f"erasure {name}", tombstones)
    vault.store.paths.journal.write_erasure(name, ciphertext)
    vault.attempts.close_all()
    tx.erase(name, ciphertext)


def erase_linked(vault: Vault, tx: Transaction, traces: pl.DataFrame) -> int:
    """Erase those whom an import shows to be a subscriber erased earlier. Returns how many."""
    rows = tx.connection.execute(select(schema.erasures).order_by(schema.erasures.c.id)).all()
    earlier = (tx.keys.cipher.decrypt_frame(f"erasure {name}", each) for name, each in rows)
    count, tombstones = erasure.linked_to_erased(tx.registry, traces, pl.concat(earlier))
    if count:
        write_tombstones(vault, tx, tombstones)
    return count


def latest(vault: Vault, call: Call) -> LatestErasure:
    with snapshot(vault.store.engine) as connection:
        record = confirmations.latest_erasure(connection)
        confirmed = confirmations.confirmed_through(connection, call.who) >= record
    return LatestErasure(record=record, confirmed=confirmed)


def confirm(vault: Vault, call: Call, confirmation: Confirmation) -> None:
    if confirmation.through_record > latest(vault, call).record:
        raise PeerError("there has been no such erasure")
    with vault.store.transaction(call) as tx:
        tx.result.counts = confirmation.model_dump(exclude_defaults=True)


def status(vault: Vault) -> list[ErasureStatus]:
    """Every member of a vertical study is awaited."""
    members = [*map(name_of, vault.node.project.vertical_members)]
    with snapshot(vault.store.engine) as connection:
        return confirmations.status(connection, members)
