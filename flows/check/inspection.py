"""Reads each local file as a run would, and starts nothing. The rules are the studies' own."""

from collections.abc import Callable, Iterator
from functools import partial

from fl_metrics.anlf.analytics.results import subjects_of
from fl_metrics.horizontal import preflight as horizontal
from flows.services.prerequisites import lacking
from infra.config.base import Study
from infra.config.dataset import Dataset
from infra.config.mistakes import suggest
from infra.config.project import Project
from infra.config.table import TableFile, fold
from infra.data.derived import read_filtered
from infra.data.parsing.labels import describe_task
from infra.data.reading import Reading
from infra.data.summary import Summary, summarise
from infra.errors import InputError
from infra.findings import Finding
from infra.roles import Kind
from vfl import preflight as vertical
from vfl.alignment.preflight.bindings_index import BindingsIndex
from vfl.alignment.preflight.match_estimate import check_identifiers


def inspect(project: Project) -> Iterator[Finding]:
    """Goes on after a problem, so that one pass shows them all."""
    yield _finding("roles", partial(_roles, project))
    yield from (Finding(subject, problems=[problem]) for subject, problem in lacking(project))
    vault, datasets = project.role(Kind.IDM), dict[str, Summary]()
    known = BindingsIndex(has_all_bindings=project.is_local(vault))
    for entry in project.idm.bindings if project.is_local(vault) else ():
        shown = str(entry.location).replace(f"{project.path.parent}/", "")
        yield (finding := _finding(f"bindings {shown}", partial(known.read, entry)))
        known.has_all_bindings &= not finding.problems
    trained = {key for study in project.studies.values() for key in study.datasets}
    for member, participant in project.participants.items():
        # Those for training first, as the others are read by their rules.
        for name in sorted(
            participant.datasets, key=lambda name: f"{member}.{name}" not in trained
        ):
            key, dataset = f"{member}.{name}", participant.datasets[name]
            yield _finding(
                f"dataset {key}", partial(_dataset, project, key, dataset, datasets, known)
            )
            if dataset.enrol and dataset.id:
                known.enrol(dataset.id.type, datasets[key].ids if key in datasets else None)
        if participant.is_remote:  # Its own file may have it enrol.
            known.has_all_enrolled &= participant.organisation != vault.organisation
    for name in project.studies:
        yield _finding(f"study {name}", partial(_study, project, name, datasets, known))
    if project.is_local(project.role(Kind.ANLF)):
        for name, file in project.anlf.live.items():
            yield _finding(f"live data {name}", partial(_live, project, name, file, datasets))
        for name in project.anlf.analytics:
            yield _finding(f"analytics {name}", partial(_analytics, project, name))


def _finding(subject: str, check: Callable[[Finding], None]) -> Finding:
    with (finding := Finding(subject)).recording():
        check(finding)
    return finding


def _roles(project: Project, finding: Finding) -> None:
    organisations: dict[str, list[str]] = {}
    for role in project.local_roles:
        organisations.setdefault(role.organisation, []).append(role.name)
    finding.lines += [
        f"{each} runs {', '.join(names)} here" for each, names in organisations.items()
    ]
    if len(set(map(fold, organisations))) < len(organisations):
        raise InputError("two organisations differ only in spelling; write each in one way")
    if not project.studies and (project.participants or not project.model_fields_set):
        finding.warnings.append("the file has no [studies.NAME], so there is nothing to run")


def _dataset(
    project: Project,
    key: str,
    dataset: Dataset,
    datasets: dict[str, Summary],
    known: BindingsIndex,
    finding: Finding,
) -> None:
    if dataset.source:
        finding.lines.append(f"its rows arrive from {dataset.source.name}, and are checked then")
        return
    member, studies = key.split(".")[0], project.studies.values()
    scoring = (study for study in studies if key in getattr(study, "predict", ()))
    models = [(study, datasets.get(f"{member}.{study.members.get(member)}")) for study in scoring]
    reading = next((trained.reading for _, trained in models if trained), None)
    is_trained_on = any(key in study.datasets and study.kind == "vertical" for study in studies)
    is_aligned = is_trained_on or any(study.kind == "vertical" for study, _ in models)
    fingerprint = (
        partial(known.fingerprints, dataset.id.type) if dataset.id and is_aligned else None
    )
    summary = summarise(dataset, finding, fingerprint, reading)
    if dataset.id and is_aligned:
        check_identifiers(key, dataset.id, summary, known, finding, to_train=is_trained_on)
    if not finding.problems:
        datasets[key] = summary


def _study(
    project: Project,
    name: str,
    datasets: dict[str, Summary],
    known: BindingsIndex,
    finding: Finding,
) -> None:
    if (study := project.study(name)).kind == "vertical":
        vertical.check_study(project, name, datasets, known, finding)
    else:
        horizontal.check_study(project, name, datasets, finding)
    local = (datasets[key].labels for key in study.datasets if key in datasets)
    if labels := [each for each in local if each is not None]:
        finding.lines.append(describe_task(labels, study.task))
    if project.is_local(project.role(Kind.COORDINATOR)):
        finding.lines += _for_other_files(project, study)


def _for_other_files(project: Project, study: Study) -> Iterator[str]:
    members: dict[str, list[str]] = {}
    for member in study.members:
        if project.participants[member].is_remote and (lines := study.lines_to_share(member)):
            members.setdefault(", ".join(f"`{line}`" for line in lines), []).append(member)
    for settings, names in members.items():
        yield f"the file of {', '.join(names)} must agree to {settings}"


def _live(
    project: Project, name: str, file: TableFile, datasets: dict[str, Summary], finding: Finding
) -> None:
    study = project.studies.get(name)
    _warn_of_unknown(project, name, finding)
    local = [datasets[key] for key in (study.datasets if study else ()) if key in datasets]
    needed = [each.labels.name for each in local if each.labels is not None][:1]
    reading, is_vertical = Reading(), study and study.kind == "vertical"
    if local and not is_vertical:
        needed, reading = needed + local[0].features, Reading.union(each.reading for each in local)
    table = read_filtered(file, [*reading.inputs(needed), "supi", "gpsi"])
    finding.rows = table.height
    finding.lines.append(f"{table.height:,} rows")
    for column in needed:
        with finding.recording():
            reading.read(table, [column])
    if is_vertical and not (table.find("supi") or table.find("gpsi")):
        raise InputError(f"{file.location}: a vertical model needs a column supi or gpsi")


def _analytics(project: Project, name: str, finding: Finding) -> None:
    _warn_of_unknown(project, name, finding)
    output = project.anlf.analytics[name]
    if (file := output.rows or project.anlf.live.get(name)) and output.columns:
        table = read_filtered(file, [*output.columns.values()])
        finding.lines.append(f"{subjects_of(table, output).height:,} subjects")


def _warn_of_unknown(project: Project, name: str, finding: Finding) -> None:
    """For a key under [anlf]."""
    names = {*project.studies, *map(project.analytics_id, project.studies)}
    names.update(*(mtlf.models for mtlf in project.anlf.mtlfs.values()))
    if names and name not in names and not project.anlf.analytics_ids:
        finding.warnings.append(
            f"no study or Analytics ID here has that name; {suggest(name, names)}"
        )
