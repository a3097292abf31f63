"""Delta Lake keeps replaced files beside the current ones, and only its log tells them apart."""

import json
import re
from collections import Counter
from collections.abc import Iterator, Mapping
from typing import Any
from urllib.parse import unquote

import polars as pl

from infra.data.sources.part import Part, Partitions, prefetched
from infra.errors import InputError

Action = dict[str, Any]

_COMMIT = re.compile(r"([0-9]+)\.json")
_CHECKPOINT = re.compile(r"([0-9]+)\.checkpoint(?:\.[0-9]+\.([0-9]+)|\.[^.]+)?\.(?:parquet|json)")
_ELSEWHERE = re.compile(r"^(?:\w+:)?/|(?:^|/)\.\./")
# A reader must refuse what it does not know. The first two matter only once they are used.
_FEATURES = {
    *("deletionVectors", "columnMapping"),
    *("timestampNtz", "typeWidening", "vacuumProtocolCheck", "variantType"),
}


def current_files(table: str, log: Mapping[str, Part]) -> dict[str, Partitions]:
    """By their names from the table's folder."""
    files: dict[str, Action] = {}
    latest: dict[str, Action] = {"protocol": {}, "metaData": {}}
    try:
        for action in (action for part in prefetched(_replay(log)) for action in _actions(part)):
            if removed := action.get("remove"):
                name = unquote(removed["path"])
                # One commit may add a file anew, with a deletion vector, before it removes it.
                if files.get(name, {}).get("deletionVector") == removed.get("deletionVector"):
                    files.pop(name, None)
            if added := action.get("add"):
                files[unquote(added["path"])] = added
            latest |= {kind: action[kind] for kind in latest if action.get(kind)}
        if unread := _unread(files, latest["protocol"], latest["metaData"]):
            raise InputError(f"{table}: this Delta table uses {unread}; export it as Parquet")
        return {
            name: {key: value or None for key, value in added["partitionValues"].items()}
            for name, added in files.items()
        }
    except (ValueError, KeyError, TypeError, AttributeError, OSError, pl.exceptions.PolarsError):
        raise InputError(f"{table}: the Delta log is damaged or incomplete") from None


def _replay(log: Mapping[str, Part]) -> list[Part]:
    """The newest checkpoint that has all its parts, and every commit after it."""
    kinds = {
        name: (int(found[1]), int(found[2] or 1))
        for name in log
        if (found := _CHECKPOINT.fullmatch(name))
    }
    whole = (kind for kind, count in Counter(kinds.values()).items() if count >= kind[1])
    newest = max(whole, default=(-1, 0))
    commits = {int(found[1]): log[name] for name in log if (found := _COMMIT.fullmatch(name))}
    later = (commits[version] for version in range(newest[0] + 1, max(commits, default=0) + 1))
    return [*(log[name] for name, kind in kinds.items() if kind == newest), *later]


def _actions(part: Part) -> Iterator[Action]:
    if part.name.endswith(".parquet"):
        yield from part.scan_parquet().collect().iter_rows(named=True)
    else:
        with part.open() as lines:
            yield from (json.loads(line) for line in lines if line.strip())


def _unread(files: Mapping[str, Action], protocol: Action, metadata: Action) -> str | None:
    """Why its files may not hold its rows as they are."""
    if (metadata.get("configuration") or {}).get("delta.columnMapping.mode", "none") != "none":
        return "column mapping"
    if any(added.get("deletionVector") for added in files.values()):
        return "deletion vectors"
    if any(map(_ELSEWHERE.search, files)):
        return "files in another folder, as a clone does"
    return ", ".join(sorted({*(protocol.get("readerFeatures") or ())} - _FEATURES)) or None
