"""Which sums may be opened: fixed groups that are in or out together (So et al., 2021).

Any combination of sums over whole groups gives all members of a group the same coefficient. An
organisation can subtract its own members, so it isolates a participant only if that participant is
the one member of a group outside it. A group is sound when no organisation is in that position.

A member without rows hides nobody, so it must say so. If that leaves its group unsound, the group
is *thin*, and can hide only in the sum over all members. Any sum over fewer, earlier or later,
could be subtracted from that one. Each of its members is in both sums, so each remembers which of
the two kinds its rows have entered, and refuses the other.
"""

from collections import Counter
from collections.abc import Collection, Iterable, Mapping
from dataclasses import dataclass
from enum import StrEnum
from itertools import groupby
from typing import Self

from fl_metrics.secure_sum.encoding import MAX_PARTICIPANTS
from infra.errors import ForbiddenError, InputError
from infra.roles import Role

MIN_PARTICIPANTS = 3


class Standing(StrEnum):
    """What a member says of its rows, with each key."""

    EMPTY = "empty"
    FREE = "free"
    APART = "apart"  # They have been in a sum that lacked a group, or in another study's.
    TIED = "tied"  # They have hidden a thin group.


Standings = Mapping[Role, Standing]


@dataclass(frozen=True, slots=True)
class Groups:
    groups: tuple[tuple[Role, ...], ...]

    @classmethod
    def given(cls, groups: Iterable[Collection[Role]]) -> Self:
        made = cls(tuple(sorted(tuple(sorted(group)) for group in groups)))
        if not MIN_PARTICIPANTS <= len(made.members) <= MAX_PARTICIPANTS:
            raise InputError(
                f"a secure sum takes {MIN_PARTICIPANTS} to {MAX_PARTICIPANTS} participants, not "
                f"{len(made.members)}; with two, each could subtract its own part from the sum"
            )
        for group in made.groups:
            if flaw := _flaw(group):
                raise InputError(flaw)
        return made

    @classmethod
    def derive(cls, members: Collection[Role]) -> Self:
        """Small groups, so that a drop-out takes few others along. Order does not matter."""
        groups: list[list[Role]] = []
        loners: list[Role] = []
        for _, roles in groupby(sorted(members), lambda role: role.organisation):
            colleagues = list(roles)
            if len(colleagues) == 1:
                loners += colleagues
            else:
                groups += _cut(colleagues, 2)
        while loners and groups and _flaw(loners):
            present = {role.organisation for role in loners}
            chosen = min(groups, key=lambda group: (group[0].organisation in present, len(group)))
            groups.remove(chosen)
            loners += chosen
        distinct = len({role.organisation for role in loners}) == len(loners)
        groups += _cut(loners, 3) if distinct else [loners]
        return cls.given(group for group in groups if group)

    @property
    def members(self) -> list[Role]:
        return [role for group in self.groups for role in group]

    def of(self, member: Role) -> tuple[Role, ...]:
        return next(group for group in self.groups if member in group)

    def roster(self, present: Standings) -> list[Role]:
        """The most members that may be summed, or nobody if they are too few."""
        whole = [group for group in self.groups if set(group) <= present.keys()]
        sound = [group for group in whole if not _is_thin(group, present)]
        if len(whole) == len(self.groups):
            may_tie = Standing.APART not in present.values() and not _is_thin(present, present)
            if sound == whole or may_tie:
                return self.members
        untied = [group for group in sound if Standing.TIED not in map(present.get, group)]
        roster = [role for group in untied for role in group]
        return roster if len(roster) >= MIN_PARTICIPANTS and _with_rows(roster, present) else []

    def require_roster(self, roster: Standings) -> None:
        if not roster or set(self.roster(roster)) != roster.keys():
            raise ForbiddenError(
                f"a sum must be over {MIN_PARTICIPANTS} or more participants of the study in whole "
                f"groups, which are {'; '.join([self.describe(), *self.obstacles(roster)])}"
            )

    def standing_after(self, member: Role, roster: Standings) -> Standing:
        if roster[member] is not Standing.FREE:
            return roster[member]
        if len(roster) < len(self.members):
            return Standing.APART
        thin = any(_is_thin(group, roster) for group in self.groups)
        return Standing.TIED if thin else Standing.FREE

    def obstacles(self, present: Standings) -> list[str]:
        """Why groups that are present in full may yet be left out."""
        reasons = [
            f"{names(role for role in group if present[role] is Standing.EMPTY)} has no labelled "
            f"rows, so a sum could expose one of {names(_with_rows(group, present))}"
            for group in self.groups
            if set(group) <= present.keys() and _is_thin(group, present)
        ]
        if tied := [role for role in present if present[role] is Standing.TIED]:
            reasons.append(
                f"the rows of {names(tied)} were summed while a participant had none, and are now "
                "summed only with all members, unless each deletes the record in its groups folder"
            )
        return reasons

    def describe(self) -> str:
        return " ".join(f"[{names(group)}]" for group in self.groups)


def names(roles: Iterable[Role]) -> str:
    return ", ".join(sorted(role.name for role in roles))


def _cut(roles: list[Role], size: int) -> list[list[Role]]:
    """Into groups of `size`, of which the last takes the remainder."""
    last = max(len(roles) // size - 1, 0) * size
    return [*(roles[start : start + size] for start in range(0, last, size)), roles[last:]]


def _with_rows(roles: Iterable[Role], standings: Standings) -> list[Role]:
    return [role for role in roles if standings[role] is not Standing.EMPTY]


def _is_thin(roles: Iterable[Role], standings: Standings) -> bool:
    holders = _with_rows(roles, standings)
    return bool(holders and _flaw(holders))


def _flaw(group: Collection[Role]) -> str | None:
    if len(group) < 2:
        return f"{names(group)} alone is no group: two sums, with it and without, would expose it"
    for organisation, own in Counter(role.organisation for role in group).items():
        if own == len(group) - 1:
            exposed = next(role for role in group if role.organisation != organisation)
            return (
                f"of {names(group)}, all but {exposed.name} belong to {organisation}, which could "
                f"subtract its own parts from the sum and read that of {exposed.name}; add another "
                f"participant from outside {organisation}, or leave {exposed.name} out"
            )
    return None
