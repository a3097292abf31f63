"""Takes erased subscribers out of a participant's alignments, score files and batches."""

from collections.abc import Callable, Iterator
from functools import partial

import numpy as np
from numpy.typing import NDArray

from idm.client import VaultClient
from infra.crypto import blocks
from infra.crypto.blocks import Blocks
from infra.errors import KeyDestroyedError, NotFoundError, NwfedError, UnreachableError
from infra.storage import checked
from infra.storage.checked import DamagedError
from vfl.alignment.store import Alignments
from vfl.inference import score_files
from vfl.participant import ParticipantNode

# From a study, a version of its key and pseudonyms, to which of them were erased.
FindErased = Callable[[str, int, Blocks], NDArray[np.bool_]]


def sweep(node: ParticipantNode, vault: VaultClient, record: int) -> int:
    """Up to the erasure in that record. Returns how many score files were left unchecked."""

    def find(study: str, key_version: int, pseudonyms: Blocks) -> NDArray[np.bool_]:
        erased = (pseudonyms[:, 0] | pseudonyms[:, 1]).astype(bool)  # Zero is a blank row.
        try:
            if erased.any():
                erased[erased] = vault.erased(study, key_version, blocks.take(pseudonyms, erased))
        except KeyDestroyedError:
            pass  # Nobody can tell whose rows they are, so any may be the subscriber's.
        return erased

    failures = []
    for erase in _stores(node):
        try:
            erase(find)
        except UnreachableError:
            raise
        except (NwfedError, OSError) as error:  # The other stores must not wait for this one.
            failures.append(error)
    if failures:
        raise failures[0]
    return sweep_first_release(node, record)


def sweep_first_release(node: ParticipantNode, record: int) -> int:
    """Score files of version 0.1.0 do not show whose rows they hold. Returns how many are left.

    The upgrade itself must lose nothing, so they stay whole until there is a later erasure.
    """
    if not (files := score_files.of_first_release(node.folder)):
        return 0
    if not (first_seen := node.folder / "erasure-at-upgrade").exists():
        checked.write(first_seen, str(record).encode())
    if checked.read(first_seen, int, "delete it, and the score files of version 0.1.0") == record:
        return len(files)
    for file in files:
        score_files.empty(file)
    return 0


def _stores(node: ParticipantNode) -> Iterator[Callable[[FindErased], None]]:
    for study in node.folder.glob("alignments/*/"):
        for alignment in Alignments(node.folder, study.name).stored():
            yield partial(_erase_from_alignment, node, study.name, alignment)
    for file in filter(score_files.has_pseudonyms, score_files.stored(node.folder)):
        yield partial(score_files.erase, file)
    if (node.folder / "arrivals.sqlite").exists():
        from vfl.ingest import batches  # Loads SQLAlchemy.

        yield partial(batches.erase, node)


def _erase_from_alignment(node: ParticipantNode, study: str, name: str, find: FindErased) -> None:
    store = Alignments(node.folder, study)
    try:
        alignment = store.get(name)
        store.blank(name, find(study, alignment.key_version, alignment.pseudonyms()))
    except (NotFoundError, FileNotFoundError, DamagedError):
        if name == store.current_id:
            raise
        if name not in node.open_alignments:  # Half stored, or damaged: nobody can use it.
            store.discard(name)
