"""Backs up and restores all state of the roles on this machine."""

import os
import unicodedata
from contextlib import closing
from dataclasses import dataclass, field
from pathlib import Path

from flows.backup import contents, restoring
from flows.services.supervisor import running
from idm.client import VaultClient
from infra.config.project import Project
from infra.errors import InputError, NwfedError, describe
from infra.node import Node
from infra.roles import Kind
from infra.storage import archive
from infra.storage.files import replacing

PASSPHRASE_VARIABLE = "NWFED_BACKUP_PASSPHRASE"
_LEAST_CHARACTERS, _LEAST_DIFFERENT = 15, 5


@dataclass(frozen=True, slots=True)
class Backup:
    file: Path
    warnings: list[str] = field(default_factory=list)


def back_up(project: Project, file: Path, passphrase: str | None) -> Backup:
    passphrase, done = _given(passphrase), Backup(file)
    if len(passphrase) < _LEAST_CHARACTERS or len(set(passphrase)) < _LEAST_DIFFERENT:
        raise InputError(
            "the passphrase is too easy to guess for a file that holds every key; use at least "
            f"{_LEAST_CHARACTERS} characters, {_LEAST_DIFFERENT} of them different"
        )
    require_new(file)
    if not any(project.state.glob("*/identity.pem")):
        raise InputError(f"there is nothing to back up: no role has run in {project.state}")
    if file.resolve().is_relative_to(project.state.resolve()):
        raise InputError(f"put the backup outside {project.state}")
    if (vault := contents.local_vault(project)) and contents.has_run(vault):
        done.warnings.extend(record_in_log(project, None))
    with replacing(file) as draft, draft.open("wb") as output:
        archive.write(
            output, passphrase, contents.entries(project, file.parent, done.warnings.append)
        )
    return done


def restore(
    project: Project, file: Path, passphrase: str | None, only: Path | None, without_journal: bool
) -> Backup:
    """`only` is a file or folder within the state folder."""
    passphrase, done = _given(passphrase), Backup(file)
    part = only and _within(project.state, only)
    with file.open("rb") as backup, restoring.stopped(project) as staged:
        restoring.unpack(archive.read(backup, passphrase), staged)
        restoring.require_same_project(project, staged)
        if part and not (staged / contents.STATE / part).exists():
            raise InputError(f"the backup has no {only}; for the vault, name .nwfed/idm")
        restoring.require_unused(project, part)
        if part in (None, Path(Kind.IDM)):
            warn = done.warnings.append
            restoring.restore_vault(project, staged, warn, without_journal=without_journal)
        if part in (None, Path("prefect")):
            restoring.restore_prefect(project, staged, done.warnings.append)
        restoring.restore_files(project, staged, part)
    return done


def require_new(file: Path) -> None:
    if file.exists():
        raise InputError(f"{file} exists; name a new file")


def record_in_log(project: Project, name: str | None) -> list[str]:
    """Returns a warning if it fails: a full disk is when a backup is needed most."""
    vault = project.role(Kind.IDM)
    try:
        node = Node.operator(project, Kind.ADMINISTRATOR, vault.organisation, name)
        with running(project, [vault]), closing(node):
            VaultClient(node).note_backup()
    except (NwfedError, OSError) as error:
        return [f"The mapping log has no record of this backup: {describe(error)}"]
    return []


def _given(passphrase: str | None) -> str:
    if not (passphrase := passphrase or os.environ.get(PASSPHRASE_VARIABLE)):
        raise InputError(f"a backup needs a passphrase; set {PASSPHRASE_VARIABLE}")
    return unicodedata.normalize("NFC", passphrase)  # Keyboards compose accents in two ways.


def _within(state: Path, path: Path) -> Path:
    if state.resolve() not in path.resolve().parents:
        raise InputError(f"{path} is not a file or folder within {state}")
    return path.resolve().relative_to(state.resolve())
