"""Why an alignment came out too small, as far as counts can tell."""

from collections.abc import Iterator, Mapping

from infra.errors import InputError
from vfl.alignment.steps import PartyCounts

OUTSIDE_WINDOW = "outside the window"
KEY_DESTROYED = "under a destroyed key"

_ADVICE = {
    "unknown": "the vault does not know them: check id.type and id.scope, and that "
    "`[idm] bindings` has a column of that type (or, for a stable type, set enrol = true)",
    "expired": "they are bound, but not at the rows' times: check time_zone and "
    "id.clock_tolerance, and that the bindings cover those days",
    "ambiguous": "each fits several subscribers: give id.time and id.scope, or a smaller tolerance",
    "unknown on arrival": "the vault had no bindings for them when they came: import those, and "
    "leave the earlier events behind with a window or source.keep_days",
    "country": 'each number is valid both at home and abroad: set id.prefer = "home" or "abroad"',
    "erased": "those subscribers were erased",
}


def tally(counts: PartyCounts) -> str:
    parts = [f"{counts.rows:,} rows"]
    if counts.left_out:
        parts.append(_listed(counts.left_out))
    if counts.unusable:
        parts.append(f"{sum(counts.unusable.values()):,} unusable ({_listed(counts.unusable)})")
    return f"{', '.join(parts)}, {counts.subscribers:,} subscribers"


def losses(party: str, counts: PartyCounts) -> Iterator[str]:
    """Each reason for which rows took no part, with what to do about it where that is known."""
    for reason, rows in {**counts.left_out, **counts.unusable}.items():
        advice = f"; {_ADVICE[reason]}" if reason in _ADVICE else ""
        yield f"{party} lost {rows:,} of its {counts.rows:,} rows as {reason}{advice}."


def require_half_usable(dataset: str, usable: int, unusable: Mapping[str, int]) -> None:
    total = usable + sum(unusable.values())
    if 2 * usable < total:
        commonest = max(unusable, key=lambda reason: unusable[reason])
        advice = _ADVICE.get(commonest, "check id.column, id.type and id.region; see `nwfed check`")
        raise InputError(
            f"only {usable:,} of the {total:,} identifiers of dataset {dataset} are usable "
            f"({_listed(unusable)}). Likely cause: {advice}"
        )


def too_many_identifiers(count: int) -> str:
    return (
        f"{count:,} identifiers cannot match: their subscribers have more than blind mapping "
        "offers to this many outside organisations. End the bindings that are out of use, or "
        "align with fewer partners"
    )


def too_few_subscribers(parties: Mapping[str, PartyCounts], minimum: int) -> InputError:
    name = min(parties, key=lambda party: parties[party].subscribers)
    counts = parties[name]
    if counts.left_out.get(KEY_DESTROYED):
        cause = "its rows arrived under a study key that was since destroyed; send them again"
    elif counts.left_out.get(OUTSIDE_WINDOW):
        cause = "the study's window leaves its rows out; check the window and the time zone"
    elif not counts.rows:
        cause = "its dataset has no rows yet"
    else:
        cause = "its dataset is small; lower min_intersection if that is intended"
    return InputError(
        f"{name} has too few subscribers for min_intersection = {minimum:,} ({tally(counts)}). "
        f"Likely cause: {cause}"
    )


def too_few_common(parties: Mapping[str, PartyCounts], common: int, minimum: int) -> InputError:
    found = f"only {common:,} subscribers are" if common else "no subscriber is"
    sizes = ", ".join(f"{name} has {counts.subscribers:,}" for name, counts in parties.items())
    suspects = [] if common else list(_suspects(parties))
    suspects.append(
        "the datasets cover different people or periods; lower min_intersection if that is intended"
        if common
        else "the datasets cover different people or periods"
    )
    return InputError(
        f"{found} common to all parties ({sizes}), and min_intersection is {minimum:,}. "
        f"Likely cause: {'; or '.join(suspects)}"
    )


def _suspects(parties: Mapping[str, PartyCounts]) -> Iterator[str]:
    for name, counts in parties.items():
        strangers = [
            other
            for other, theirs in parties.items()
            if theirs.enrols and theirs.identifier != counts.identifier
        ]
        if strangers and (counts.blind or counts.enrols):
            yield (
                f"no binding joins the {counts.identifier} of {name} to the "
                f"{parties[strangers[0]].identifier} of {strangers[0]}: add a file with both "
                "columns to `[idm] bindings`"
            )
            break
    for name, counts in parties.items():
        if counts.blind:
            yield (
                f"the vault knows no {counts.identifier} of {name}, which blind mapping cannot "
                "report: check its id.type, id.region and id.namespace against the bindings"
            )


def _listed(reasons: Mapping[str, int]) -> str:
    ranked = sorted(reasons.items(), key=lambda item: -item[1])
    return ", ".join(f"{count:,} {reason}" for reason, count in ranked)
