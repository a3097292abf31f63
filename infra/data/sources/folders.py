"""Which files a folder or a glob stands for, and the columns that their folders name."""

import re
from collections.abc import Iterable, Sequence
from dataclasses import replace
from fnmatch import fnmatchcase
from pathlib import Path
from urllib.parse import unquote

from infra.data.sources import delta, s3
from infra.data.sources.part import Part, Partitions
from infra.errors import InputError
from infra.storage.writers import state_of

# Hidden files, editors' locks, files that are still being copied, and what Spark and Hadoop keep
# beside a table: _SUCCESS, _temporary/ and _delta_log/, but not a partition such as _day=1/.
LEFTOVER = re.compile(
    r"(?:^|/)(?:\.|~\$|_[^/=]*/|_[^/.]*$)|(?:\.(?:tmp|inprogress|_COPYING_)|_\$folder\$)$"
)
_PARTITION = re.compile("([^/=]+)=([^/]*)/")
_LAST_PARTITIONS = re.compile("(?:/[^/=]+=[^/]*)+$")
_NULL = "__HIVE_DEFAULT_PARTITION__"


def files(pattern: Path | str) -> list[Part]:
    """`pattern` is a str only for S3."""
    if isinstance(pattern, Path) and pattern.is_file():
        return [_local_part(pattern)]
    if isinstance(pattern, str) and not re.search(r"[*?]", pattern) and (found := s3.find(pattern)):
        return [Part(pattern, *found)]

    root, glob = _split(pattern)
    listed = {name: part for name, part in _below(root, glob).items() if not LEFTOVER.search(name)}
    chosen = {name: replace(part, partitions=_partitions(name)) for name, part in listed.items()}
    for table, current in _delta_tables(root, listed).items():
        chosen = {
            name: part for name, part in chosen.items() if not part.name.startswith(f"{table}/")
        }
        for file, partitions in current.items():
            location = type(root)(f"{table}/{file}")
            name = str(location).removeprefix(f"{root}/")
            if name != str(location) and _matches(name.split("/"), glob.split("/")):
                # One that was not listed is newer than the list, or lost, as reading it will say.
                chosen[name] = replace(listed.get(name, Part(location, "")), partitions=partitions)
    if not chosen:
        raise InputError(f"{pattern}: there is no such file")
    order = Path if isinstance(root, Path) else str
    return [chosen[name] for name in sorted(chosen, key=order)]


def _partitions(name: str) -> Partitions:
    return {unquote(k): None if v == _NULL else unquote(v) for k, v in _PARTITION.findall(name)}


def _delta_tables(root: Path | str, names: Iterable[str]) -> dict[str, dict[str, Partitions]]:
    """The current files of each table in which these lie, at whatever depth."""
    parents = {name.rpartition("/")[0] for name in names}
    below = {folder for each in parents for folder in Path(each, "file").parents[:-1]}
    folders = {str(root), _LAST_PARTITIONS.sub("", str(root))}
    folders |= {f"{root}/{folder}" for folder in below if "=" not in folder.name}
    logs = {folder: _below(type(root)(f"{folder}/_delta_log"), "*") for folder in sorted(folders)}
    return {folder: delta.current_files(folder, log) for folder, log in logs.items() if log}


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
        paths = (path for path in root.glob(glob) if path.is_file())
        return {path.relative_to(root).as_posix(): _local_part(path) for path in paths}
    return {
        name: Part(f"{root}/{name}", *listed)
        for name, listed in s3.objects(root).items()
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
