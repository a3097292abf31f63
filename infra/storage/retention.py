"""How long state files are kept. Age is a file's time of last change."""

import time
from pathlib import Path


def kept_until(path: Path, days: float) -> float:
    return path.stat().st_mtime + days * 86400


def is_expired(path: Path, days: float) -> bool:
    try:
        return kept_until(path, days) < time.time()
    except FileNotFoundError:  # Another process has just removed it.
        return False


def expired(folder: Path, pattern: str, days: float) -> list[Path]:
    return [path for path in folder.glob(pattern) if is_expired(path, days)]
