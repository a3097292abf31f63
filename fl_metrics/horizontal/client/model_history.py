"""What a participant remembers of a training across restarts: its rows, and the rounds' models."""

from pathlib import Path

from fl_metrics.horizontal.queries import BaselineQuery, Evaluation, Query
from infra.errors import DataChangedError, ForbiddenError
from infra.storage import checked


class ModelHistory:
    """The file holds a version, the training's id, and digests of the rows and of each model."""

    def __init__(self, path: Path, training: str, fingerprint: str) -> None:
        self._path, self._head = path, ["1", training, fingerprint]
        recorded = checked.read(path, bytes.decode, "delete it").split() if path.exists() else []
        self._models = recorded[3:]
        if recorded[:2] != self._head[:2]:
            self._keep([])
        elif recorded[:3] != self._head:
            raise DataChangedError("its data has changed since the training began")

    def admit(self, query: Query) -> None:
        """Exact figures are given for one model only, and only for one that a round produced."""
        if isinstance(query, BaselineQuery) or (isinstance(query, Evaluation) and not query.noisy):
            if query.digest not in self._models:
                raise ForbiddenError("it measures only the model that the rounds produced")
            if len(self._models) > 1:
                self._keep([query.digest])

    def record(self, models: list[str]) -> None:
        if models:
            self._keep(list(dict.fromkeys([*self._models, *models])))

    def _keep(self, models: list[str]) -> None:
        checked.write(self._path, " ".join([*self._head, *models]).encode())
        self._models = models
