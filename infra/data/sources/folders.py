"""Which files a folder or a glob stands for, and the columns that their folders name."""

import re
from collections.abc import Sequence
from dataclasses import replace
from fnmatch import fnmatchcase
from functools import cache
from pathlib import Path
from urllib.parse import unquote

from infra.data.sources import delta, s3
from infra.data.sources.part import Part
from infra.errors import InputError
from infra.storage.writers import state_of

# Hidden files, editors' locks, files that are still being copied, and what Spark and Hadoop keep
# beside a table: _SUCCESS, _temporary/ and _delta_log/, but not a partition such as _day=1/.
LEFTOVER = re.compile(
    r"(?:^|/)(?:\.|~\$|_[^/=]*/|_[^/.]*$)|(?:\.(?:tmp|inprogress|_COPYING_)|_\$folder\$)$"
)
_PARTITION = re.compile("([^/=]+)=([^/]*)/")
_NULL = "__HIVE_DEFAULT_PARTITION__"


def files(pattern: Path | str) -> list[Part]:
    """`pattern` is a str only for S3."""
    if isinstance(pattern, Path) and pattern.is_file():
        return [_local_part(pattern)]
    if (
        isinstance(pattern, str)
        and not re.search(r"[*?]", pattern)
        and (listed := s3.find(pattern))
    ):
        return [Part(pattern, *listed)]

    @cache
    def is_current(table: str) -> delta.Test:
        log = f"{table}/_delta_log"
        return delta.current_files(_below(Path(log) if isinstance(pattern, Path) else log, "*"))

    chosen = []
    for name, part in _below(*_split(pattern)).items():
        table = re.sub(r"(?:/[^/=]+=[^/]*)*/[^/]*$", "", part.name)
        if not LEFTOVER.search(name) and is_current(table)(part.name[len(table) + 1 :]):
            named = {
                unquote(k): None if v == _NULL else unquote(v) for k, v in _PARTITION.findall(name)
            }
            chosen.append(replace(part, partitions=named))
    if not chosen:
        raise InputError(f"{pattern}: there is no such file")
    return chosen


def _split(pattern: Path | str) -> tuple[Path | str, str]:
    """A folder, and the glob below it."""
    if isinstance(pattern, str):
        fixed = re.match(r"s3://[^/]+(?:/[^/*?\[]+(?=/|$))*", pattern)
        assert fixed
        return fixed[0], pattern[fixed.end() :].strip("/") or "**/*"
    if pattern.is_dir():
        return pattern.absolute(), "**/*"
    # The folder's own name may hold [ or *, so the glob starts below the part that exists.
    root = next(folder for folder in pattern.absolute().parents if folder.is_dir())
    return root, pattern.absolute().relative_to(root).as_posix()


def _below(root: Path | str, glob: str) -> dict[str, Part]:
    if any("**" in step and step != "**" for step in glob.split("/")):
        raise InputError(f"{root}/{glob}: ** must stand alone, as in data/**/*.csv")
    if isinstance(root, Path):
        paths = (path for path in sorted(root.glob(glob)) if path.is_file())
        return {path.relative_to(root).as_posix(): _local_part(path) for path in paths}
    return {
        name: Part(f"{root}/{name}", *listed)
        for name, listed in sorted(s3.objects(root).items())
        if _matches(name.split("/"), glob.split("/"))
    }


def _matches(steps: Sequence[str], glob: Sequence[str]) -> bool:
    if not steps or not glob:
        return not steps and not glob
    if glob[0] == "**":
        return _matches(steps, glob[1:]) or _matches(steps[1:], glob)
    return fnmatchcase(steps[0], glob[0]) and _matches(steps[1:], glob[1:])


def _local_part(path: Path) -> Part:
    try:
        return Part(path, str(state_of(path)))
    except OSError:  # It was just removed, and reading it will say so.
        return Part(path, "")
