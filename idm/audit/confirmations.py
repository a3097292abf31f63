"""Which participants have applied which erasures, as the log has it.

Confirming an erasure confirms all earlier ones.
"""

import json
from contextlib import suppress

from sqlalchemy import Connection, select

from idm.messages import ErasureStatus
from idm.storage.schema import CONFIRMS, ERASES
from idm.storage.schema import records as table

_IS_OK = table.c.outcome == "ok"
_ERASURES = select(table.c.seq, table.c.time, table.c.purpose).where(ERASES, _IS_OK)
_OF_SUBSCRIBERS = _ERASURES.where(~table.c.counts.startswith('{"subscribers":0,'))


def latest_erasure(connection: Connection, *, of_unknown_too: bool = False) -> int:
    """Its record, or 0. An identifier that the vault did not know had no pseudonym to be stored."""
    erasures = _ERASURES if of_unknown_too else _OF_SUBSCRIBERS
    return connection.scalar(erasures.order_by(table.c.seq.desc()).limit(1)) or 0


def confirmed_through(connection: Connection, caller: str) -> int:
    theirs = select(table.c.counts).where(CONFIRMS, _IS_OK, table.c.caller == caller)
    counts = connection.scalar(theirs.order_by(table.c.seq.desc()).limit(1))
    with suppress(ValueError, TypeError, KeyError):  # Verification reports an altered record.
        return int(json.loads(counts or "{}")["through_record"])
    return 0


def status(connection: Connection, participants: list[str]) -> list[ErasureStatus]:
    callers = connection.scalars(select(table.c.caller).where(CONFIRMS).distinct()).all()
    confirmed = {name: confirmed_through(connection, name) for name in sorted(callers, key=str)}
    return [
        ErasureStatus(
            record=seq,
            time=str(time),
            reason=reason,
            waiting_for=[name for name in participants if confirmed.get(name, 0) < seq],
            confirmed_by=[name for name, newest in confirmed.items() if newest >= seq],
        )
        for seq, time, reason in connection.execute(_OF_SUBSCRIBERS.order_by(table.c.seq))
    ]
