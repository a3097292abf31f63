"""Where a vault keeps its database, its journal and its master key."""

from collections.abc import Iterator
from contextlib import ExitStack, contextmanager
from pathlib import Path

from sqlalchemy import Engine

from idm.storage import schema
from idm.storage.journal import Journal
from idm.storage.master import MasterKey
from infra.config.project import Project
from infra.errors import InputError
from infra.roles import Kind
from infra.storage.files import locked
from infra.storage.reservation import reserved_database, reserved_path


class VaultPaths:
    def __init__(self, project: Project) -> None:
        self.role, settings = project.role(Kind.IDM), project.idm
        if settings.is_remote:
            raise InputError("the vault runs elsewhere; do this on its machine")
        self.folder = project.state / self.role.label
        self.journal = Journal(settings.journal or self.folder / "journal")
        self.master = MasterKey(settings, self.folder, project.path.parent, self.journal)
        self.purge_due = self.folder / "unscrubbed"  # Exists while the files hold deleted secrets.
        self.location: str | Path = settings.database or self.folder / "vault.db"
        if settings.database and settings.database.startswith("sqlite:///"):
            self.location = project.path.parent / settings.database.removeprefix("sqlite:///")

    @property
    def files(self) -> list[Path]:
        places = (self.location, self.journal.folder, self.master.file)
        return [place for place in places if isinstance(place, Path)]

    @contextmanager
    def reserved(self) -> Iterator[None]:
        """The vault's folder, and whatever it keeps elsewhere."""
        places = {
            "idm.database": self.location,
            "idm.journal": self.journal.folder,
            "idm.master_key_file": self.master.file,
        }
        with ExitStack() as stack:
            try:
                stack.enter_context(locked(self.folder / "vault.lock", wait=False))
            except BlockingIOError:
                raise InputError("the vault is running; stop it first") from None
            for setting, place in places.items():
                if isinstance(place, str):
                    stack.enter_context(reserved_database(place, setting))
                elif place and not (real := place.resolve()).is_relative_to(self.folder.resolve()):
                    # The journal may be a disk of its own, with no room for a lock beside it.
                    lock = real / ".lock" if place == self.journal.folder else Path(f"{real}.lock")
                    stack.enter_context(reserved_path(place, lock, setting))
            yield

    @contextmanager
    def locked_database(self) -> Iterator[Engine]:
        with self.reserved(), schema.opened(self.location) as engine:
            yield engine
