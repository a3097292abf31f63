"""`nwfed run`."""

import json
from pathlib import Path
from typing import Annotated, Any

from cyclopts import App, Parameter

from flows.cli.options import DEFAULT_CONFIG, WHOLE, ConfigOption, JsonOption, load
from infra.roles import Kind

app = App(name="run", help="Run one flow, starting any local role that is not up, and exit.")


@app.command
def align(
    study: str, /, *, as_json: JsonOption = False, config: ConfigOption = DEFAULT_CONFIG
) -> None:
    """Find the subscribers that all participants of a vertical study share."""
    _run("align", study, config, as_json)


@app.command
def train(
    study: str,
    /,
    *,
    warm_start: Annotated[bool, Parameter(negative="")] = False,
    publish: bool = True,
    assignments: Annotated[list[str] | None, Parameter(name="--set", negative="")] = None,
    as_json: JsonOption = False,
    config: ConfigOption = DEFAULT_CONFIG,
) -> None:
    """Train a study's model and publish it to the AnLF. At a partner, ask the coordinator to.

    Parameters
    ----------
    warm_start
        Start a horizontal study from its last published model.
    publish
        With --no-publish, the run is an experiment: recorded and compared, but never served.
    assignments
        KEY=VALUE, to change a key of the study for an experiment. It may be repeated.
    """
    from infra.config.overrides import parse_settings

    settings = parse_settings(assignments or [])
    project = load(config)
    if project.is_local(project.role(Kind.COORDINATOR)) or warm_start or settings or not publish:
        options = {"warm_start": warm_start, "publish": publish, "settings": settings}
        _run("train", study, config, as_json, **options)
    else:
        _request(study, config, as_json)


@app.command
def predict(
    study: str,
    /,
    *,
    dataset: str = "",
    model_version: Annotated[int, WHOLE] = 0,
    as_json: JsonOption = False,
    config: ConfigOption = DEFAULT_CONFIG,
) -> None:
    """Score a dataset with the study's model, into a file at the participant that holds it.

    Parameters
    ----------
    dataset
        Such as `north.today`; by default the first under `predict`, else one that was trained on.
    model_version
        The version to use; by default the study's model in use at the AnLF.
    """
    _run("predict", study, config, as_json, dataset=dataset, model_version=model_version)


def _run(flow: str, study: str, config: Path, as_json: bool, **parameters: Any) -> None:
    from flows.cli import terminal
    from flows.commands.runs import run_flow

    with terminal.progress_display() as show:
        result = run_flow(load(config), flow, study, show, **parameters)
    if as_json:
        print(json.dumps(result.values))
    else:
        terminal.show(result.sections)
        print(f"\nReport: {result.report}")


def _request(study: str, config: Path, as_json: bool) -> None:
    from flows.cli import terminal
    from flows.commands.requests import request_training

    with terminal.progress_display() as show:
        done = request_training(load(config), study, show)
    if as_json:
        print(json.dumps({**done.model_dump(exclude_none=True), "warnings": []}))
    else:
        print(f"The coordinator has published version {done.version} of the model of {study}.")
