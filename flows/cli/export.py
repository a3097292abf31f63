"""`nwfed export`."""

from pathlib import Path
from typing import Annotated

from cyclopts import Parameter

from flows.cli.options import DEFAULT_CONFIG, ConfigOption, load


def export(
    study: str,
    *,
    participant: str | None = None,
    output: Annotated[Path, Parameter(name=["--output", "-o"])],
    config: ConfigOption = DEFAULT_CONFIG,
) -> None:
    """Write a participant's aligned rows, under their pseudonyms and in the common order.

    Parameters
    ----------
    study
        A vertical study that has been aligned.
    participant
        A member of the study whose data is on this machine. Needed if there are several.
    output
        The file to write, ending in .csv or .parquet.
    """
    from flows.commands.export import aligned_rows
    from vfl.alignment.export import check_target, write_rows

    project = load(config)
    check_target(project, output)
    rows, erased = aligned_rows(project, study, participant)
    write_rows(rows, output)
    left_out = f"; left out {erased:,} of erased subscribers" if erased else ""
    print(f"Wrote {rows.height:,} rows to {output}{left_out}.")
