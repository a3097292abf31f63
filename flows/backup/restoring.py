"""Puts a backup's state in place. Nothing is touched until the whole backup has been read.

Its files take the place of those of the same name, and others stay. Whatever is cut off can be
run again.
"""

import os
import shutil
from collections.abc import Callable, Iterable, Iterator
from contextlib import ExitStack, contextmanager, suppress
from pathlib import Path

from flows.backup import contents
from flows.backup.contents import FOLDER, JOURNAL, MASTER_KEY, PREFECT, SQLITE, STATE, VAULT
from flows.orchestrator import server
from flows.services.durable_state import RESTORING
from idm.audit.log import Call
from idm.storage import backup as vault_backup
from idm.storage.journal import Journal
from infra.config.project import Project
from infra.errors import InputError
from infra.node import login_name
from infra.roles import Kind, Role
from infra.storage import checked, dumps
from infra.storage.archive import ArchiveEntry
from infra.storage.files import locked, moved_in, private_folder, write_private
from infra.trust.store import Trust
from vfl.erasure.follower import APPLIED

# Turning these back would let in who was shut out, or allow a sum that exposes a participant.
_NEVER_TURNED_BACK = ("trust/*.revoked", "*/groups/*.json")

Warn = Callable[[str], None]


@contextmanager
def stopped(project: Project) -> Iterator[Path]:
    """Keeps the roles from starting, and gives an empty folder on the disk of their state."""
    with ExitStack() as stack:
        for lock in [project.state / "restore.lock", *project.state.glob("*/process.lock")]:
            try:
                stack.enter_context(locked(lock, wait=False))
            except BlockingIOError:
                raise InputError("nwfed is running in this project; stop it first") from None
        shutil.rmtree(staged := project.state / ".restore", ignore_errors=True)
        stack.callback(shutil.rmtree, private_folder(staged))
        yield staged


def unpack(entries: Iterable[ArchiveEntry], staged: Path) -> None:
    times = {}
    for (name, form, modified), content in entries:
        if not (path := (staged / name).resolve()).is_relative_to(staged.resolve()):
            raise InputError("the backup names a file outside the project")
        private_folder(path if form == FOLDER else path.parent)
        times[path] = modified
        if form == FOLDER:
            list(content)
            continue
        path.touch(mode=0o600)
        if form == SQLITE:
            dumps.load_sqlite(path, content)
        else:
            with path.open("wb") as file:
                file.writelines(content)
    for path, modified in times.items():  # `keep_days` go on counting.
        os.utime(path, (modified, modified))


def require_same_project(project: Project, staged: Path) -> None:
    ours, theirs = Trust(project.state), Trust(staged / STATE)
    for name in filter(ours.is_pinned, theirs.organisations):
        if ours.authority(name) == theirs.authority(name):
            continue
        if theirs.can_issue(name) or ours.can_issue(name):
            raise InputError(
                f"{project.state} has another CA for {name} than the backup; to replace this "
                "project's state with the backup's, first move that folder aside"
            )
        theirs.pin(name).unlink()  # A partner's newer CA stays pinned.


def require_unused(project: Project, part: Path | None) -> None:
    """A trial restore beside a running original names the same databases and journal."""
    if part in (None, Path(Kind.IDM)) and (vault := contents.local_vault(project)):
        with vault.reserved():
            pass
    if part in (None, Path(PREFECT)) and (url := project.coordinator.prefect_database):
        with server.reserved(url):
            pass


def restore_vault(project: Project, staged: Path, warn: Warn, *, without_journal: bool) -> None:
    if not (staged / VAULT).exists():
        return
    if not (vault := contents.local_vault(project)):
        raise InputError(f"the backup holds a vault, but {project.path} puts the vault elsewhere")
    is_lost = vault.journal.head is None
    if is_lost and project.idm.journal and not without_journal:
        raise InputError(
            f"there is no journal in {vault.journal.folder}, so whoever was erased after this "
            "backup would come back; put the journal there, or pass --without-journal"
        )
    if is_lost:
        warn("The vault's journal was lost. Repeat every erasure made since the backup.")
        for file in (staged / JOURNAL).glob("*"):
            if file.name != "head" and not (vault.journal.folder / file.name).exists():
                write_private(vault.journal.folder / file.name, file.read_bytes())
    if (staged / MASTER_KEY).exists():
        vault.master.adopt((staged / MASTER_KEY).read_bytes())
    call = Call(Role(vault.role.organisation, Kind.ADMINISTRATOR, login_name()), "restore")
    head = Journal(staged / JOURNAL).head
    counts = vault_backup.restore(vault, staged / VAULT, call, head, new_journal=True)
    if lost := counts["lost_records"]:
        warn(f"{lost:,} later records of the mapping log are lost, and the log now says so.")


def restore_prefect(project: Project, staged: Path, warn: Warn) -> None:
    url, dump = project.coordinator.prefect_database, staged / PREFECT
    if url and dump.exists():
        dumps.load_postgresql(url, dump)
    elif dump.exists() or (url and (staged / STATE / "prefect/prefect.db").exists()):
        warn("Prefect's schedules and runs were not restored: it used another kind of database.")


def restore_files(project: Project, staged: Path, only: Path | None) -> None:
    source, state = staged / STATE, project.state
    write_private(state / RESTORING, b"")
    if not only:
        shutil.rmtree(state / "inventory", ignore_errors=True)
    for applied in state.glob(f"*/{APPLIED}"):  # The participants then look for erasures anew.
        applied.unlink()
    top = source / (only or "")
    for path, status in [
        (path, path.stat()) for path in sorted([top, *top.rglob("*")], reverse=True)
    ]:
        place = path.relative_to(source)
        if path.is_dir():
            os.utime(private_folder(state / place), (status.st_atime, status.st_mtime))
        elif not (any(map(place.match, _NEVER_TURNED_BACK)) and _is_whole(state / place)):
            for side_file in ("-wal", "-shm"):
                Path(f"{state / place}{side_file}").unlink(missing_ok=True)
            moved_in(path, state / place)
    (state / RESTORING).unlink()


def _is_whole(path: Path) -> bool:
    with suppress(FileNotFoundError, checked.DamagedError):
        return bool(checked.read(path, bytes.decode))
    return False
