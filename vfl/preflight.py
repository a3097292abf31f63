"""What can be known to be wrong with a vertical study from the files on this machine."""

from collections.abc import Mapping

from infra.config.project import Project
from infra.config.table import fold
from infra.data.summary import Summary
from infra.findings import Finding
from vfl.alignment.preflight import check as alignment
from vfl.alignment.preflight.bindings_index import BindingsIndex
from vfl.alignment.preflight.match_estimate import estimate_matches
from vfl.training import check as training
from vfl.withheld import withheld


def check_study(
    project: Project,
    name: str,
    datasets: Mapping[str, Summary],
    known: BindingsIndex,
    finding: Finding,
) -> None:
    study = project.vertical(name)
    finding.lines += alignment.check(project, name)
    with finding.recording():
        finding.lines += training.check(project, name)
        finding.lines += withheld(project, name)
    for key in dict.fromkeys([*study.datasets, *study.predict]):
        if key in datasets and (ids := datasets[key].ids) is not None:
            estimate_matches(project, name, key, ids, known, finding)
    for key in study.predict:
        member = key.split(".")[0]
        if key in datasets and (trained := f"{member}.{study.members[member]}") in datasets:
            present = set(map(fold, datasets[key].features))
            finding.problems += [
                f"{key} cannot be scored, as it lacks the feature {feature!r} of {trained}; "
                "add it to the one or exclude it from the other"
                for feature in study.features.get(member, datasets[trained].features)
                if fold(feature) not in present
            ]
