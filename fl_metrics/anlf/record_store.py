"""The AnLF's records: read from memory, and on disk before any change shows."""

import threading
import time
from typing import Generic, TypeVar

from pydantic import BaseModel
from sqlalchemy import Engine

from infra.storage.database import purge, snapshot

Record = TypeVar("Record", bound=BaseModel)


class RecordStore(Generic[Record]):
    def __init__(self, engine: Engine, table: str, kind: type[Record]) -> None:
        self._engine = engine
        self._table = table
        self._lock = threading.RLock()
        with snapshot(engine) as connection:
            rows = connection.exec_driver_sql(f"SELECT key, record FROM {table}")
            # Replaced and never changed, so readers need no lock.
            self.records = {key: kind.model_validate_json(text) for key, text in rows}

    def put(self, key: str, record: Record) -> None:
        with self._lock:
            text = record.model_dump_json(exclude_none=True)
            self._write(f"REPLACE INTO {self._table} VALUES (?, ?)", key, text)
            self.records = {**self.records, key: record}

    def put_if_new(self, key: str, record: Record) -> None:
        with self._lock:
            if key not in self.records:
                self.put(key, record)

    def remove(self, key: str) -> None:
        with self._lock:
            self._write(f"DELETE FROM {self._table} WHERE key = ?", key)
            self.records = {other: kept for other, kept in self.records.items() if other != key}

    def purge(self) -> None:
        """Rid the database's files of what was replaced or removed."""
        while not purge(self._engine, []):
            time.sleep(1)

    def _write(self, statement: str, *values: str) -> None:
        with self._engine.begin() as connection:
            connection.exec_driver_sql(statement, values)
