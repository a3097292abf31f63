"""`nwfed models`: the registry, and what the AnLF has made of it."""

import json
from pathlib import Path
from typing import TYPE_CHECKING, Annotated

from cyclopts import App, Parameter

from flows.cli.options import DEFAULT_CONFIG, WHOLE, ConfigOption, JsonOption, load

if TYPE_CHECKING:
    from fl_metrics.anlf.records import Change

app = App(name="models", help="Compare models, choose the one in service, or export one.")


@app.default
def show(
    study: str | None = None,
    /,
    *,
    as_json: JsonOption = False,
    config: ConfigOption = DEFAULT_CONFIG,
) -> None:
    """Compare the versions and experiments, and show the AnLF's decisions and what is in use.

    Parameters
    ----------
    study
        Show only this study.
    """
    from flows.cli import terminal
    from flows.commands.models import list_models
    from flows.reports.registry import listing

    models = list_models(load(config), study)
    if as_json:
        listed = models.model_dump(mode="json", exclude_none=True)
        for model in (*listed["models"], *listed["experiments"]):
            model.setdefault("sha256", None)  # Every entry has the key, also one without a file.
        print(json.dumps(listed))
    elif models.trained or models.warnings:
        terminal.show(listing(models))
    else:
        print("There is no model yet; train one with `nwfed run train STUDY`.")


@app.command
def promote(
    study: str,
    version: Annotated[int, WHOLE],
    /,
    *,
    model_id: Annotated[int, WHOLE] = 0,
    as_json: JsonOption = False,
    config: ConfigOption = DEFAULT_CONFIG,
) -> None:
    """Put a version in service, and hold it there until it is released.

    Parameters
    ----------
    model_id
        Needed only for the older of two models that have the same version number.
    """
    from flows.commands import models

    _print(models.promote(load(config), study, version, model_id), as_json)


@app.command
def release(
    study: str, /, *, as_json: JsonOption = False, config: ConfigOption = DEFAULT_CONFIG
) -> None:
    """End a promotion, so that the AnLF chooses by the study's metric again."""
    from flows.commands import models

    _print(models.release(load(config), study), as_json)


@app.command
def rollback(
    name: str, /, *, as_json: JsonOption = False, config: ConfigOption = DEFAULT_CONFIG
) -> None:
    """Withdraw a study's model in use, and go back to the one that was used before it.

    Parameters
    ----------
    name
        A study or an Analytics ID.
    """
    from flows.commands import models

    _print(models.roll_back(load(config), name), as_json)


@app.command
def export(
    study: str,
    /,
    *,
    output: Annotated[Path, Parameter(name=["--output", "-o"])],
    model_version: Annotated[int, WHOLE] = 0,
    experiment: Annotated[int, WHOLE] = 0,
    config: ConfigOption = DEFAULT_CONFIG,
) -> None:
    """Write the ONNX file of a horizontal study's model in use.

    Parameters
    ----------
    output
        The file to write, ending in .onnx.
    model_version
        Write this version instead.
    experiment
        Write this experiment's model instead.
    """
    from flows.commands.models import export_model

    model = export_model(load(config), study, output, model_version, experiment)
    print(f"Wrote {model.name} of {study} to {output}.")


def _print(change: "Change", as_json: bool) -> None:
    print(change.model_dump_json(exclude_none=True) if as_json else change)
