"""`nwfed check`."""

from typing import Annotated

from cyclopts import Parameter

from flows.cli.options import DEFAULT_CONFIG, ConfigOption, load
from infra.errors import printable


def check(
    *, probe: Annotated[bool, Parameter(negative="")] = False, config: ConfigOption = DEFAULT_CONFIG
) -> None:
    """Check the configuration and the local data, without running anything.

    Parameters
    ----------
    probe
        Also call the NRF, the sources and the peers that the file names.
    """
    from flows.commands.check import check_project
    from infra.findings import Finding

    def show(finding: Finding) -> None:
        verdict = "ok" if finding.status == "ok" else finding.status.upper()
        width = max((len(column.name) for column in finding.columns), default=0)
        columns = [f"{column.name:{width}}  {column}" for column in finding.columns]
        lines = [*finding.lines, *columns, *(f"Warning: {text}" for text in finding.warnings)]
        print(f"{finding.subject}: {verdict}", *map(printable, lines), sep="\n  ", flush=True)

    found = check_project(load(config), show, probe=probe)
    verdict = "valid" if found.untried else "ready to run"
    print(f"{config} is {'valid, but see the warnings' if found.warnings else verdict}.")
    if found.untried:
        print(f"Not called: {', '.join(found.untried)}. `nwfed check --probe` tries them.")
