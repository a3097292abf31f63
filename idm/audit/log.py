"""Writes the log's records and finds them again."""

import json
import re
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, field
from datetime import UTC, datetime
from operator import itemgetter
from typing import Any

import polars as pl
from cryptography.hazmat.primitives.asymmetric.ed25519 import Ed25519PrivateKey, Ed25519PublicKey
from sqlalchemy import Connection, Select, func, insert, literal_column, select

from idm.audit import chain
from idm.messages import Filter, log_schema
from idm.storage.schema import records as table
from infra.roles import Role

_LONGEST_TEXT = 1000
# People put numbers and addresses in reasons and file names, and the log cannot be corrected.
_LIKE_AN_IDENTIFIER = re.compile(
    r"(?:imsi|msisdn|nai|extid|imei|imeisv|5g-guti|gci|gli)-\S+"
    r"|[^\s@]+@[^\s@]+"
    r"|[0-9a-f]{12,}"
    r"|(?:[0-9a-f]{2}[:-]){5}[0-9a-f]{2}"
    r"|(?:[0-9a-f]{1,4}:){3,}[0-9a-f:]*|(?:[0-9a-f]{1,4}:)+:[0-9a-f:]*"
    r"|(?:\d{1,3}\.){3}\d{1,3}"
    r"|(?P<date>\b(?:19|20)\d\d-[01]\d-[0-3]\d\b)"
    r"|\+?\d(?:[ ()./-]{0,2}\d){8,}",
    re.IGNORECASE,
)


@dataclass(frozen=True, slots=True)
class Call:
    """Who asks for what, and why."""

    caller: Role
    action: str
    study: str | None = None
    purpose: str | None = None
    run: str | None = None

    @property
    def who(self) -> str:
        return f"{self.caller.organisation}/{self.caller.label}"


@dataclass(slots=True)
class Entry:
    """What came of a call. `identifiers` is what counts against the caller's quota."""

    key_version: int | None = None
    identifiers: int = 0
    counts: dict[str, int] = field(default_factory=dict)
    outcome: str = "ok"
    detail: str | None = None


def timestamp(moment: datetime) -> str:
    """Sorts as time does. A moment without a zone is in UTC."""
    moment = moment.astimezone(UTC) if moment.tzinfo else moment
    return moment.replace(tzinfo=None).isoformat(timespec="milliseconds") + "Z"


def redact(text: str | None) -> str | None:
    if text is None:
        return None
    text = "".join(c if c.isprintable() else " " for c in text[: 2 * _LONGEST_TEXT])
    return _LIKE_AN_IDENTIFIER.sub(lambda match: match["date"] or "[redacted]", text)[
        :_LONGEST_TEXT
    ]


def append(
    connection: Connection,
    signer: Ed25519PrivateKey,
    head: tuple[int, str],
    call: Call,
    entry: Entry,
) -> tuple[int, str]:
    """Returns the new head."""
    fields = (
        head[0] + 1,
        timestamp(datetime.now(UTC)),
        call.who,
        call.action,
        call.study,
        redact(call.purpose),
        call.run,
        entry.key_version,
        entry.identifiers,
        json.dumps(entry.counts, separators=(",", ":")),
        entry.outcome,
        redact(entry.detail),
    )
    record = chain.link(signer, fields, head[1])
    connection.execute(insert(table), dict(zip(chain.COLUMNS, record, strict=True)))
    return record[0], record[-1]


def newest(connection: Connection) -> chain.Record | None:
    return connection.execute(select(table).order_by(table.c.seq.desc()).limit(1)).first()


def head(
    connection: Connection, key: Ed25519PublicKey, *points: chain.Checkpoint | None
) -> tuple[int, str]:
    """The furthest that the log is known to have come: a gap may follow, and never a fork.

    The next signature vouches for all that it is chained to, so it is chained to nothing unsigned.
    """
    heads = [(point.seq, point.hash, point.is_signed_by(key)) for point in points if point]
    if last := newest(connection):
        heads.append((last[0], last[-1], chain.is_genuine(last, key)))
    if not heads:
        return chain.GENESIS
    seq, digest, signed = max(heads, key=itemgetter(0, 2))
    return seq, digest if signed else chain.GENESIS[1]


def spent_on(connection: Connection, day: str) -> dict[str, int]:
    query = select(table.c.caller, func.sum(table.c.identifiers)).where(table.c.time >= day)
    return {who: int(spent) for who, spent in connection.execute(query.group_by(table.c.caller))}


def scan(connection: Connection) -> Iterator[chain.Record]:
    query = select(table).order_by(table.c.seq).execution_options(yield_per=10_000)
    return map(tuple, connection.execute(query))


def find(connection: Connection, wanted: Filter, columns: Sequence[str]) -> pl.DataFrame:
    query = _narrow(select(*(table.c[name] for name in columns)), wanted)
    return _frame(connection, query.order_by(table.c.seq).limit(wanted.limit))


def numbered(connection: Connection, numbers: list[int]) -> pl.DataFrame:
    query = select(*(table.c[name] for name in chain.FIELDS)).order_by(table.c.seq)
    return pl.concat(
        _frame(connection, query.where(table.c.seq.in_(numbers[first : first + 10_000])))
        for first in range(0, len(numbers) or 1, 10_000)
    )


def summary(connection: Connection, wanted: Filter) -> pl.DataFrame:
    day = func.substr(table.c.time, literal_column("1"), literal_column("10")).label("day")
    groups = (day, table.c.action, table.c.outcome)
    totals = func.count().label("records"), func.sum(table.c.identifiers).label("identifiers")
    query = _narrow(select(*groups, *totals), wanted).group_by(*groups).order_by(*groups)
    return _frame(connection, query)


def _narrow(query: Select[*tuple[Any, ...]], wanted: Filter) -> Select[*tuple[Any, ...]]:
    equal = wanted.model_dump(include={"study", "run", "action", "outcome"}, exclude_none=True)
    query = query.where(table.c.seq > wanted.after, *(table.c[k] == v for k, v in equal.items()))
    if wanted.caller:
        query = query.where(table.c.caller.icontains(wanted.caller, autoescape=True))
    if wanted.since:
        query = query.where(table.c.time >= timestamp(wanted.since))
    if wanted.until:
        query = query.where(table.c.time < timestamp(wanted.until))
    return query


def _frame(connection: Connection, query: Select[*tuple[Any, ...]]) -> pl.DataFrame:
    result = connection.execute(query.execution_options(yield_per=10_000))
    schema = log_schema(result.keys())
    parts = (
        pl.DataFrame(list(map(tuple, rows)), schema, orient="row") for rows in result.partitions()
    )
    return pl.concat([schema.to_frame(), *parts])
