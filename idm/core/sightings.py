"""What one source has shown of who holds which identifier. In memory, and without I/O.

A binding reaches only as far as the source has vouched for it, so none is ever stored as open. If
the vault or the source stops, rows from then on are left out instead of going to a former holder.
Times are microseconds since 1970; an interval excludes its end.
"""

from collections.abc import Iterable
from dataclasses import dataclass, field
from typing import NamedTuple

from infra.sbi.smf.messages import EventNotification

_LONGEST_DELAY = 86_400 * 10**6  # By which a session's release may overtake its other events.


class Holding(NamedTuple):
    type: str
    value: str
    supi: str
    scope: str = ""  # The DNN of an address, or the gNB of a RAN UE NGAP ID.


Claim = tuple[str, str, str, str, int, int]  # A Holding, its start and its end.


@dataclass(slots=True)
class _Span:
    start: int
    end: int
    taken: int = 0  # Up to where it has been handed out.


@dataclass(repr=False)
class Sightings:
    _open: dict[Holding, _Span] = field(default_factory=dict)
    _ended: list[tuple[Holding, _Span]] = field(default_factory=list)

    def take(self) -> list[Claim]:
        """What is new. A claim overlaps the one that it continues, so that the vault joins them."""
        claims = []
        for holding, span in [*self._ended, *self._open.items()]:
            if span.end > max(span.taken, span.start):
                claims.append((*holding, max(span.start, span.taken - 1), span.end))
                span.taken = span.end
        self._ended.clear()
        return claims

    def _see(self, holding: Holding, moment: int) -> None:
        span = self._open.setdefault(holding, _Span(moment, moment))
        span.end = max(span.end, moment + 1)

    def _close(self, holding: Holding, moment: int | None = None) -> None:
        if span := self._open.pop(holding, None):
            span.end = span.end if moment is None else moment
            self._ended.append((holding, span))


class Polled(Sightings):
    def record(self, seen: Iterable[tuple[Holding, int]], longest_gap: int) -> None:
        """One whole poll. Across a longer gap, someone else may have held it in between."""
        moments = dict(seen)
        for holding, span in list(self._open.items()):
            if holding not in moments or moments[holding] - span.end > longest_gap:
                self._close(holding)
        for holding, moment in moments.items():
            self._see(holding, moment)


class Notified(Sightings):
    def __init__(self) -> None:
        super().__init__()
        self._sessions: dict[tuple[str, int | None], set[Holding]] = {}
        self._released: dict[tuple[str, int | None], int] = {}
        self._holders: dict[Holding, Holding] = {}  # By the same without its SUPI.

    def record(self, event: EventNotification) -> None:
        if not (supi := event.supi):
            return
        moment, session = round(event.timeStamp.timestamp() * 1e6), (supi, event.pduSeId)
        if event.gpsi:
            self._ended.append((Holding("gpsi", event.gpsi, supi), _Span(moment, moment + 1)))
        held = self._sessions.setdefault(session, set())
        # An address change or release need not repeat the session's DNN.
        dnn = event.dnn or next((holding.scope for holding in held), "")
        named = {Holding("ipv6", prefix, supi, dnn) for prefix in event.ipv6}
        named |= {Holding("ipv4", event.ipv4, supi, dnn)} if event.ipv4 else set()
        given_back = (event.reIpv4Addr, event.reIpv6Prefix)
        if event.event == "PDU_SES_REL":
            self._released[session] = max(moment, self._released.get(session, 0))
            gone, named = held | named, set()
        elif event.event == "PDU_SES_EST":  # If the session had others, its release was missed.
            gone = held - named if named else set()
        else:
            gone = {holding for holding in held - named if holding.value in given_back}
        for holding in gone:
            if holding not in self._open or self._open[holding].start <= moment:
                self._close(holding, moment)
                held.discard(holding)
        if moment >= self._released.get(session, 0):  # Else its release has overtaken it.
            held.update(holding for holding in named if self._hand_over(holding, moment))

    def confirm(self, moment: int) -> None:
        """The SMF would have told us of any change before then."""
        for span in self._open.values():
            span.end = max(span.end, moment)

    def take(self) -> list[Claim]:
        """Also forgets the sessions and addresses that are over."""
        horizon = max(self._released.values(), default=0) - _LONGEST_DELAY
        self._released = {key: at for key, at in self._released.items() if at > horizon}
        self._sessions = {key: held for key, held in self._sessions.items() if held}
        self._holders = {key: by for key, by in self._holders.items() if by in self._open}
        return super().take()

    def lose_track(self) -> None:
        for holding in list(self._open):
            self._close(holding)
        for known in (self._sessions, self._released, self._holders):
            known.clear()

    def _hand_over(self, holding: Holding, moment: int) -> bool:
        address = holding._replace(supi="")
        if (before := self._holders.get(address, holding)) != holding and before in self._open:
            if self._open[before].start > moment:  # An event that comes late.
                return False
            self._close(before, moment)
        self._holders[address] = holding
        self._see(holding, moment)
        return True
