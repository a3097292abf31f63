"""Makes an erasure last, and follows it to the participants."""

import secrets

import numpy as np
import polars as pl
from sqlalchemy import select

from idm.audit import confirmations
from idm.audit.log import Call, name_of
from idm.identifiers import by_ue_id_type
from idm.messages import Confirmation, ErasureStatus, LatestErasure
from idm.registry import erasure
from idm.registry.binding_table import ERASED
from idm.registry.registry import now
from idm.storage import schema
from idm.storage.store import Transaction
from idm.vault.mapping import Vault
from infra.errors import PeerError
from infra.roles import Kind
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
    holds_identifiers = call.caller.kind is Kind.ANLF
    with snapshot(vault.store.engine) as connection:
        record = confirmations.latest_erasure(connection, of_unknown_too=holds_identifiers)
        confirmed = confirmations.confirmed_through(connection, call.who) >= record
    return LatestErasure(record=record, confirmed=confirmed)


def are_erased(vault: Vault, call: Call, ue_ids: list[str]) -> list[bool]:
    """No quota holds it up."""
    parts, order = by_ue_id_type(ue_ids)
    with vault.store.transaction(call) as tx:
        owners = np.concatenate([tx.registry.resolve(*part) for part in parts])
        tx.subscribers = owners[owners >= 0]
        tx.result.counts = {"checked": len(owners), "erased": int((owners == ERASED).sum())}
    return [bool(owner == ERASED) for owner in owners[order]]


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
