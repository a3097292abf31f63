"""Brings files of bindings into the registry, and takes out what is past its retention."""

import hashlib
import os
from collections.abc import Iterator
from contextlib import suppress
from dataclasses import dataclass, field
from typing import cast

import polars as pl
from sqlalchemy import bindparam, delete, insert, select
from sqlalchemy.exc import DBAPIError

from idm.audit.log import Call
from idm.bindings import check, describe_rows, each_file, read
from idm.identifiers import TEMPORARY
from idm.messages import Imported
from idm.registry import provenance, retention
from idm.registry.linking import link
from idm.registry.registry import IdentityRegistry
from idm.storage import schema
from idm.storage.store import Transaction
from idm.vault import erasures
from idm.vault.mapping import Vault
from infra.config.dataset import BindingsFile
from infra.config.project import Project
from infra.data.parsing.clocks import Clock, require_same_clock
from infra.data.sources import Part
from infra.errors import InputError
from infra.storage.database import snapshot
from infra.storage.writers import Writers, state_of

_BATCH_ROWS = 2_000_000
_RETENTION_SECONDS = 60
# The entries that read one file, such as two sheets, by the fingerprint of its present state.
_Entries = dict[str, tuple[BindingsFile, Part]]


@dataclass
class BindingsImport:
    """Small files are imported together, since every import passes over the whole registry."""

    frames: list[pl.DataFrame] = field(default_factory=list)
    names: list[str] = field(default_factory=list)
    fingerprints: list[str] = field(default_factory=list)  # Of the listed files that are whole.
    listed: list[int] = field(default_factory=list)  # For each frame, a digest of its file's name.
    unfinished: list[int] = field(default_factory=list)
    polled: list[str] = field(default_factory=list)  # Types that were seen only now and then.

    def add(self, cells: pl.DataFrame, file: BindingsFile) -> None:
        self.frames.append(check(cells, file).with_columns(file=len(self.names)))
        self.names.append(str(file.location))

    def add_listed(self, file: BindingsFile, part: Part, name: str, writers: Writers) -> None:
        """Of a file that is still being written, only the complete lines count."""
        number = int.from_bytes(hashlib.sha256(os.fsencode(name)).digest()[:8])
        path = part.path
        is_cut = path is not None and writers.may_extend_last_line(path)

        def has_changed() -> bool:
            return path is not None and str(state_of(path)) != part.version

        try:
            cells = read(file, part)
        except InputError:
            if not (is_cut or (path and writers.has_open(path)) or has_changed()):
                raise
            self.unfinished.append(number)
            return
        is_cut = is_cut or has_changed()
        self.add(cells.head(-1) if is_cut else cells, file)
        self.listed.append(number)
        if is_cut or (path and writers.has_open(path)):
            self.unfinished.append(number)
        else:
            self.fingerprints.append(_fingerprint(file, part))

    def record_claims(self, registry: IdentityRegistry, claims: dict[str, pl.DataFrame]) -> int:
        """Returns how many bindings the files have corrected."""
        numbers = pl.Series(self.listed, dtype=pl.UInt64)
        named = {
            kind: frame.with_columns(file=numbers.gather(frame["file"]), dropped=False)
            for kind, frame in claims.items()
        }
        return provenance.record(registry, named, self.listed, self.unfinished)

    def frame(self) -> pl.DataFrame:
        return pl.concat(self.frames, how="diagonal")

    def set_clocks(self, registry: IdentityRegistry, *, replace: bool) -> int:
        """All times of one type must be of one clock. Returns how many bindings that withdrew."""
        withdrawn, settled = 0, set()
        for name, frame in zip(self.names, self.frames, strict=True):
            clock = cast("Clock | None", frame["clock"].first())
            if clock is None:
                continue
            for kind in (kind for kind in TEMPORARY if kind in frame and frame[kind].count()):
                if not (replace and clock == "zoned" and kind not in settled):
                    try:
                        require_same_clock(kind, clock, registry.clock(kind))
                    except InputError as error:
                        raise InputError(f"{name}: {error}") from None
                withdrawn += registry.set_clock(kind, clock)
                settled.add(kind)
        return withdrawn

    def locate(self, rows: pl.DataFrame) -> str:
        groups = rows.group_by("file", maintain_order=True).agg("row")
        return " against ".join(
            describe_rows(self.names[file], rows) for file, rows in groups.rows()
        )


def refresh(vault: Vault, call: Call, *, replace: bool = False) -> Imported:
    """Import the files of `[idm] bindings` that are new or have changed, and the core's."""
    total = Imported()
    vault.ask_the_core()
    with vault.refreshing:
        with snapshot(vault.store.engine) as connection:
            imported = set(connection.scalars(select(schema.imports)))
        listed = _listed(vault.node.project)
        due = {name: entries for name, entries in listed.items() if entries.keys() - imported}
        for batch in _batches(due):
            total += Imported(unfinished=len(batch.unfinished))
            if batch.frames:
                total += import_batch(vault, call, batch, replace=replace)
        _forget(vault, imported.difference(*listed.values()))
        if replace:
            with vault.store.transaction(call) as tx:
                tx.result.counts = {"withdrawn": provenance.withdraw_dropped(tx.registry)}
            total += Imported(**tx.result.counts)
    return total


def import_batch(vault: Vault, call: Call, batch: BindingsImport, *, replace: bool) -> Imported:
    with vault.store.transaction(call) as tx:
        if mistimed := batch.set_clocks(tx.registry, replace=replace):
            tx.connection.execute(delete(schema.imports))  # Every listed file is due again.
        for kind in batch.polled:
            tx.registry.mark_polled(kind)
        linked = link(tx.registry, batch.frame(), batch.locate, replace=replace)
        counts, tx.subscribers = linked.counts, linked.subscribers
        counts.files, counts.withdrawn = len(batch.names), counts.withdrawn + mistimed
        if batch.listed:
            counts.withdrawn += batch.record_claims(tx.registry, linked.claims)
        if linked.traces.height:
            counts.newly_erased = erasures.erase_linked(vault, tx, linked.traces)
        # After linking: a row that ended long ago may still close a binding that is open.
        counts.too_old = _expire(vault, tx)
        for fingerprint in batch.fingerprints:
            tx.connection.execute(delete(schema.imports).filter_by(fingerprint=fingerprint))
            tx.connection.execute(insert(schema.imports), {"fingerprint": fingerprint})
        tx.result.counts = counts.model_dump(exclude_defaults=True)
    return counts


def apply_retention(vault: Vault) -> float:
    """Returns when to look again."""
    if (before := _cutoff(vault)) != vault.expired_before:
        with vault.store.reading() as registry:
            due = retention.due(registry, before)
        if due:
            with vault.store.transaction(Call(vault.node.role, "expire-bindings")) as tx:
                tx.result.counts = {"bindings": _expire(vault, tx)}
        vault.expired_before = before
    return _RETENTION_SECONDS


def _cutoff(vault: Vault) -> int | None:
    return retention.cutoff(vault.node.project.idm.keep_days, vault.clock())


def _expire(vault: Vault, tx: Transaction) -> int:
    count = retention.expire(tx.registry, _cutoff(vault))
    tx.deletes_secrets |= bool(count)
    return count


def _listed(project: Project) -> dict[str, _Entries]:
    """By a name that outlasts a move of the project."""
    listed: dict[str, _Entries] = {}
    for entry in project.idm.bindings:
        for file, part in each_file(entry):
            name = os.path.relpath(part.path, project.path.parent) if part.path else part.name
            name += f" {file.sql.query}" if file.sql else ""
            listed.setdefault(name, {})[_fingerprint(file, part)] = file, part
    return listed


def _batches(files: dict[str, _Entries]) -> Iterator[BindingsImport]:
    """A file's entries are imported together, or each would seem to correct the others."""
    batch, writers = BindingsImport(), Writers()
    for name, entries in files.items():
        for file, part in entries.values():
            batch.add_listed(file, part, name, writers)
        if sum(frame.height for frame in batch.frames) >= _BATCH_ROWS:
            yield batch
            batch = BindingsImport()
    yield batch


def _forget(vault: Vault, fingerprints: set[str]) -> None:
    """Those of files that are gone or have changed. If that fails, the next refresh does it."""
    if fingerprints:
        gone = delete(schema.imports).filter_by(fingerprint=bindparam("gone"))
        with suppress(DBAPIError), vault.store.lock, vault.store.engine.begin() as connection:
            connection.execute(gone, [{"gone": each} for each in fingerprints])


def _fingerprint(file: BindingsFile, part: Part) -> str:
    return hashlib.sha256(f"{part.version} {file.model_dump_json()}".encode()).hexdigest()
