"""Options that several commands take, and the file that `--config` names."""

from collections.abc import Sequence
from pathlib import Path
from typing import TYPE_CHECKING, Annotated

from cyclopts import Parameter, Token

if TYPE_CHECKING:
    from infra.config.project import Project

DEFAULT_CONFIG = Path("nwfed.toml")
ConfigOption = Annotated[Path, Parameter(name="--config", help="The configuration file.")]
JsonOption = Annotated[
    bool, Parameter(name="--json", negative="", help="Print one JSON object and nothing else.")
]
Output = Annotated[Path, Parameter(name=["--output", "-o"], help="The file to write.")]


def _whole(_: type, tokens: Sequence[Token]) -> int:
    """Cyclopts would round 1.6, and so destroy or promote version 2."""
    if not (text := tokens[0].value).isdecimal():
        raise ValueError(f"{text} is not a whole number")
    return int(text)


WHOLE = Parameter(converter=_whole)


def load(config: Path) -> "Project":
    from infra.config import project  # Slow to import, and `nwfed --help` does without it.

    return project.load(config)
