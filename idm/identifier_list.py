"""A file that lists subscribers, such as those to erase: a table with or without a header."""

from contextlib import suppress
from pathlib import Path

from idm.identifiers import KINDS
from infra.config.dataset import ALIASES
from infra.config.table import TableFormat, fold
from infra.data.identifiers.types import exact_text
from infra.data.parsing.cells import cleaned, first
from infra.data.reader import read_table
from infra.errors import InputError

_HEADINGS = (
    *KINDS,
    *ALIASES,
    "id",
    "identifier",
    "phone",
    "email",
    "e_mail",
    "customer_id",
    "user_id",
)


def read_list(
    path: Path, column: str | None = None, encoding: str = "utf-8"
) -> tuple[str | None, list[str]]:
    """The type of identifier, if the header names one, and the identifiers. None is skipped."""
    form, named = TableFormat(encoding=encoding), [column] if column else []
    if not column:
        with suppress(InputError):  # Without a header, the first row makes poor names.
            names = read_table(path, form, expect=_HEADINGS, only=True).names
            named = [name for name in names if name in (*KINDS, *ALIASES)] or names
    if not named:  # A space may stand within an identifier, as in +49 170 1234567.
        form = TableFormat(encoding=encoding, separator="\t", header=False, columns=["id"])
    table = read_table(path, form, expect=named, only=bool(named), every_row=True)
    values = cleaned(exact_text(table.column((named or ["id"])[0])))
    if len(named) > 1 or (not named and values.str.contains("[,;]").any()):
        raise InputError(f"{path} has several columns; name that of the identifiers with --column")
    for fault, rows in {
        "it has no identifier (the vault takes NA, null and the like for none)": values.is_null(),
        'a quote (") joins it with the next rows': values.str.contains("[\r\n]"),
    }.items():
        if rows.any():
            raise InputError(f"{table.where(first(rows))}: {fault}; correct or delete that row")
    kind = ALIASES.get(name := fold(named[0]) if named else "", name)
    return kind if kind in KINDS else None, values.to_list()
