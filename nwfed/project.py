"""The commands of `nwfed`, as methods."""

import logging
import os
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager
from pathlib import Path
from typing import Any, Self

import polars as pl

from flows.commands import backup as backups
from flows.commands import models, runs
from flows.commands.check import check_project
from flows.commands.export import aligned_rows
from flows.commands.requests import request_training
from flows.nef.messages import RequestedTraining
from flows.runtime.events import Event
from infra.config import project as config
from infra.errors import NwfedError, describe, panics_as_errors
from nwfed.results import Alignment, Backup, Change, Check, Models, Prediction, Training

_log = logging.getLogger("nwfed")


class Project:
    """One nwfed.toml, which each call reads afresh.

    A call starts the roles that it needs and that are not up, and stops them again. Inside
    `with Project(...) as project:` they stay up between calls.
    """

    def __init__(self, path: str | os.PathLike[str] = "nwfed.toml") -> None:
        self.path = Path(path).absolute()
        self._services = ExitStack()
        config.load(self.path)

    def __repr__(self) -> str:
        return f"nwfed.Project({str(self.path)!r})"

    def __enter__(self) -> Self:
        with self._loaded() as project:
            self._services.enter_context(runs.all_services(project))
        return self

    def __exit__(self, *_: object) -> None:
        self._services.close()

    def check(self, *, probe: bool = False) -> Check:
        """Read the local data as a run would. Raises InputError, with every problem, if any.

        With `probe`, also call the NRF, the sources and the peers that the file names.
        """
        with self._loaded() as project:
            return check_project(project, probe=probe)

    def align(self, study: str) -> Alignment:
        """Find the subscribers that all participants of a vertical study share."""
        return Alignment.model_validate(self._run("align", study))

    def train(
        self, study: str, *, warm_start: bool = False, publish: bool = True, **settings: Any
    ) -> Training:
        """Train the study's model and publish it to the AnLF.

        With `publish=False`, or with any key of the study changed, as in `depth=4`, the run is an
        experiment: `models()` compares it, and it is never served.
        """
        options = {"warm_start": warm_start, "publish": publish, "settings": settings}
        return Training.model_validate(self._run("train", study, **options))

    def request_training(self, study: str) -> RequestedTraining:
        """As a partner, have the coordinator train a vertical study, and wait for the end."""
        with self._loaded() as project:
            return request_training(project, study, _show)

    def predict(self, study: str, *, dataset: str = "", model_version: int = 0) -> Prediction:
        """Score a dataset, into a file at the participant that holds it."""
        values = self._run("predict", study, dataset=dataset, model_version=model_version)
        return Prediction.model_validate(values)

    def export(self, study: str, *, participant: str | None = None) -> pl.DataFrame:
        """A local participant's aligned rows, under their pseudonyms and in the common order."""
        with self._loaded() as project:
            return aligned_rows(project, study, participant)[0]

    def models(self, study: str | None = None) -> Models:
        """The versions and experiments of one study or of all, and what the AnLF uses."""
        with self._loaded() as project:
            return models.list_models(project, study)

    def promote(self, study: str, version: int, *, model_id: int = 0) -> Change:
        """Put a version in service, and hold it there until `release`."""
        with self._loaded() as project:
            return models.promote(project, study, version, model_id)

    def release(self, study: str) -> Change:
        """End a promotion, so that the AnLF chooses by the study's metric again."""
        with self._loaded() as project:
            return models.release(project, study)

    def rollback(self, study: str) -> Change:
        """Withdraw the study's model in use, and go back to the one that was used before it."""
        with self._loaded() as project:
            return models.roll_back(project, study)

    def export_model(
        self,
        study: str,
        output: str | os.PathLike[str],
        *,
        model_version: int = 0,
        experiment: int = 0,
    ) -> Path:
        """Write the ONNX file of a horizontal study's model in use, or of the one named."""
        with self._loaded() as project:
            models.export_model(project, study, Path(output), model_version, experiment)
        return Path(output)

    def backup(self, file: str | os.PathLike[str], *, passphrase: str | None = None) -> Backup:
        """Write all local state to one file. The default passphrase is NWFED_BACKUP_PASSPHRASE."""
        with self._loaded() as project:
            return backups.back_up(project, Path(file), passphrase)

    def restore(
        self,
        file: str | os.PathLike[str],
        *,
        passphrase: str | None = None,
        only: str | os.PathLike[str] | None = None,
        without_journal: bool = False,
    ) -> Backup:
        """Put back the state in a backup, or `only` that file or folder. No role may be up."""
        with self._loaded() as project:
            part = Path(only) if only else None
            return backups.restore(project, Path(file), passphrase, part, without_journal)

    def _run(self, flow: str, study: str, **parameters: Any) -> dict[str, Any]:
        with self._loaded() as project:
            return runs.run_flow(project, flow, study, _show, **parameters).values

    @contextmanager
    def _loaded(self) -> Iterator[config.Project]:
        """A library's own exception could quote the data, and a notebook would keep that."""
        try:
            with panics_as_errors():
                yield config.load(self.path)
        except NwfedError as error:
            raise error from None
        except Exception as error:  # noqa: BLE001
            raise NwfedError(describe(error)) from None


def _show(event: Event) -> None:
    if event.warning:
        _log.warning("%s", event.warning)
    elif event.note:
        _log.info("%s", event.note)
