"""The rows of a query, from a transaction that cannot write.

A database's own message may quote a value or a password, so only its kind is shown.
"""

import os
import re
from collections.abc import Iterator
from contextlib import ExitStack
from itertools import chain, islice
from typing import TYPE_CHECKING, Any
from urllib.parse import quote

import polars as pl

from infra.config.table import Sql
from infra.data.formats import records
from infra.data.parsing.cells import unreadable
from infra.errors import InputError, missing_extra

if TYPE_CHECKING:
    import sqlalchemy as sa

_BATCH_ROWS = 4000  # Their Python objects stay in the cache, which is twice as fast.
# Python has no type for 'infinity' and Polars none for an address, so these stay text.
_AS_TEXT = ("date", "timestamp", "timestamptz", "timetz", "numeric", "uuid", "inet", "cidr")
# A server may be set to write values in ways that the driver cannot read, or with fewer digits.
_TRANSACTION = (
    "SET TRANSACTION READ ONLY; SET LOCAL datestyle = ISO; SET LOCAL intervalstyle = postgres; "
    "SET LOCAL extra_float_digits = 3"
)


def frames(source: Sql) -> Iterator[pl.DataFrame]:
    """The first has the columns and no rows."""
    import sqlalchemy as sa

    try:
        with ExitStack() as stack:
            connection = _connect(source, stack)
            streaming = {"stream_results": True, "no_parameters": True}
            result = connection.exec_driver_sql(source.query, execution_options=streaming)
            names = list(result.keys())
            if len(set(names)) < len(names):
                raise InputError(f"{source}: the query gives two columns one name; use AS")
            yield pl.DataFrame(schema=dict.fromkeys(names, pl.Null))
            # Rows that are kept would busy the garbage collector, so only their values are.
            while cells := list(chain.from_iterable(islice(result, _BATCH_ROWS))):
                columns = (cells[place :: len(names)] for place in range(len(names)))
                yield pl.DataFrame([*map(_column, names, columns)])
    except sa.exc.DBAPIError as error:
        raise InputError(f"{source}: {_cause(error.orig)}") from None
    except (sa.exc.SQLAlchemyError, ValueError):
        raise InputError(
            f"{source}: give a database's URL, and a query that returns rows"
        ) from None
    except ImportError as error:
        missing = InputError(f"{source}: install its driver, {error.name}")
        raise (missing_extra("postgres") if error.name == "psycopg" else missing) from None


def _column(name: str, values: list[Any]) -> pl.Series:
    """A column of SQLite or of JSON may mix types, and Polars would force them into one."""
    kinds = set(map(type, values)) - {type(None)}
    if kinds & {dict, list}:
        return unreadable(len(values), name)
    if len(kinds) > 1 and kinds <= records.DTYPES.keys():
        return records.column_of(name, values, is_text=False)
    try:
        return pl.Series(name, values, strict=len(kinds) == 1)
    except (TypeError, OverflowError, pl.exceptions.PolarsError):
        raise InputError(f"the column {name!r} holds a value out of range") from None


def _connect(source: Sql, stack: ExitStack) -> "sa.Connection":
    import sqlalchemy as sa

    def from_environment(name: re.Match[str]) -> str:
        if name[1] not in os.environ:
            raise InputError(f"{source}: set {name[1]} in the environment")
        return quote(os.environ[name[1]], safe="")

    url = sa.make_url(re.sub(r"\$\{(\w+)\}", from_environment, source.url))
    is_postgres = url.drivername in ("postgresql", "postgres", "postgresql+psycopg")
    if is_postgres:
        options = {"connect_timeout": "10", "client_encoding": "utf8", **url.query}
        url = url.set(drivername="postgresql+psycopg", query=options)
    elif url.drivername == "sqlite":
        url = url.set(
            database=f"file:{quote(url.database or '')}", query={"mode": "ro", "uri": "1"}
        )
    connection = stack.enter_context(sa.create_engine(url, poolclass=sa.NullPool).connect())
    if is_postgres:
        from psycopg.types.string import TextLoader

        for name in _AS_TEXT:
            connection.connection.adapters.register_loader(name, TextLoader)
        connection.exec_driver_sql(_TRANSACTION)
    return connection


def _cause(error: BaseException | None) -> str:
    if re.match("no such |unable to open|file is not|attempt to write", str(error)):  # SQLite
        return str(error)
    if str(error).startswith("Could not decode to UTF-8"):
        return "it holds text that is not UTF-8; leave that column out of the query"
    if type(error).__name__ == "OperationalError" and not hasattr(error, "sqlite_errorname"):
        return "the database cannot be reached, or refuses the login; check the URL and PGPASSWORD"
    return f"the query fails with {type(error).__name__}; try it in the database's own client"
