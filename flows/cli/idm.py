"""`nwfed idm`: the vault's administration."""

import dataclasses
from pathlib import Path
from typing import Annotated, Literal

from cyclopts import App, Parameter

from flows.cli.options import WHOLE, JsonOption, load
from flows.cli.vault_session import AS_SHOWN, USUAL, Session, Spelling, checked
from infra.errors import InputError
from infra.roles import Kind

app = App(name="idm", help="Import bindings, erase and reveal subscribers, change keys, back up.")
Reason = Annotated[str | None, Parameter(help="Why; it goes into the mapping log.")]
Master = Annotated[bool, Parameter(negative="", help="The master key, not a study's.")]


@app.command(name="import")
def import_bindings(
    *files: str,
    region: Annotated[str | None, Parameter(help="The country of national phone numbers.")] = None,
    prefer: Annotated[
        Literal["home", "abroad"] | None, Parameter(help="For a number that is valid as either.")
    ] = None,
    namespace: Annotated[str | None, Parameter(help="Of app identifiers.")] = None,
    base: Annotated[Literal[10, 16] | None, Parameter(help="Of C-RNTIs and NGAP IDs.")] = None,
    time_zone: Annotated[str | None, Parameter(help="Of times that name none.")] = None,
    time_format: Annotated[str | None, Parameter(help="strftime, or such as unix_s.")] = None,
    day_first: Annotated[bool | None, Parameter(help="Whether 01/02 is 1 February.")] = None,
    columns: Annotated[
        str | None, Parameter(help="Names in place of the header's, such as supi,ignore,gpsi.")
    ] = None,
    replace: Annotated[
        bool,
        Parameter(negative="", help="Withdraw what these contradict, or listed files dropped."),
    ] = False,
    json: JsonOption = False,
    session: Session = USUAL,
) -> None:
    """Import files of bindings; with none, those of [idm] bindings that have changed."""
    from idm import bindings
    from idm.messages import Imported
    from infra.config.dataset import BindingsFile
    from infra.storage.writers import Writers

    spelling = {"region": region, "prefer": prefer, "namespace": namespace, "base": base}
    clock = {"time_zone": time_zone, "time_format": time_format, "day_first": day_first}
    names = columns.split(",") if columns else None
    entries = [
        checked(BindingsFile, path=each, columns=names, **spelling, **clock) for each in files
    ]
    forms = [found for entry in entries for found in bindings.each_file(entry)]
    writers = Writers()
    for path in (part.path for _, part in forms if part.path):
        if writers.has_open(path) or writers.may_extend_last_line(path):
            raise InputError(f"{path} is still being written; import it once it is whole")
    with session.vault(Kind.ADMINISTRATOR) as vault:
        total = Imported() if forms else vault.refresh_bindings(replace=replace)
        for form, part in forms:
            total += vault.import_bindings(bindings.read(form, part), form, replace=replace)
    print(total.model_dump_json() if json else total)


@app.command
def erase(
    *identifiers: str,
    file: Annotated[
        Path | None, Parameter(help="More identifiers: one a line, or a table.")
    ] = None,
    column: Annotated[str | None, Parameter(help="Theirs in that table.")] = None,
    encoding: Annotated[str, Parameter(help="Of that file.")] = "utf-8",
    reason: Reason = None,
    json: JsonOption = False,
    spelling: Spelling = AS_SHOWN,
    session: Session = USUAL,
) -> None:
    """Remove subscribers from every later mapping, alignment and export. It cannot be undone."""
    from idm.identifier_list import read_list
    from infra.config.table import TableFormat

    wanted = [spelling.identifier(text.strip()) for text in identifiers if text.strip()]
    if file:
        form = checked(TableFormat, encoding=encoding)
        kind, listed = read_list(file, column, form.encoding)
        wanted += map(dataclasses.replace(spelling, type=spelling.type or kind).identifier, listed)
    if not wanted:
        raise InputError("name a subscriber, as in `nwfed idm erase imsi-001010000000001`")
    with session.vault(Kind.ADMINISTRATOR, reason) as vault:
        erased = vault.erase(wanted)
    print(erased.model_dump_json() if json else erased)


@app.command
def keys(study: str, /, *, session: Session = USUAL) -> None:
    """List the versions of a study's key."""
    with session.vault(Kind.ADMINISTRATOR) as vault:
        lines = [f"{key.version}\t{key.state}" for key in vault.keys(study)]
    print("\n".join(lines) or f"{study} has no key yet; its first alignment makes one.")


@app.command
def rotate(
    study: str | None = None,
    /,
    *,
    master: Master = False,
    reason: Reason = None,
    session: Session = USUAL,
) -> None:
    """Give a study a new key, and so new pseudonyms; or the vault a new master key."""
    if master == bool(study):
        raise InputError("name a study, or give --master")
    with session.vault(Kind.ADMINISTRATOR, reason) as vault:
        if study:
            print(f"{study} now uses key version {vault.rotate(study)}.")
        else:
            vault.rotate_master()
            print("The vault now has a new master key. Keep it safe, and make a new backup.")
            print("If the old one leaked, rotate each study's key too.")


@app.command
def destroy(
    study: str | None = None,
    version: Annotated[int | None, WHOLE] = None,
    /,
    *,
    master: Master = False,
    reason: Reason = None,
    session: Session = USUAL,
) -> None:
    """Destroy an old version of a study's key, or the old master keys that older backups need."""
    if master == bool(study) or (study and version is None):
        raise InputError("name a study and a version, or give --master")
    with session.vault(Kind.ADMINISTRATOR, reason) as vault:
        if study and version is not None:
            vault.destroy(study, version)
            print(f"Destroyed version {version}; its pseudonyms can no longer be turned back.")
        else:
            print(f"Old master keys destroyed: {vault.destroy_old_masters()}.")


@app.command
def reveal(
    study: str,
    pseudonym: str | None = None,
    /,
    *,
    reason: Reason = None,
    key_version: Annotated[int | None, WHOLE, Parameter(help="By default the current one.")] = None,
    approve: Annotated[str | None, Parameter(help="Approve another's request.")] = None,
    collect: Annotated[str | None, Parameter(help="Show the answer to your request.")] = None,
    session: Session = USUAL,
) -> None:
    """Turn a pseudonym back, with a second administrator. With only a study, list its requests."""
    from idm.messages import RevealRequest

    if sum(map(bool, (pseudonym, approve, collect))) > 1:
        raise InputError("give only one of a pseudonym, --approve and --collect")
    if pseudonym and not reason:
        raise InputError("a reveal needs a stated reason: add --reason")
    if not (approve or collect or "0").isalnum():
        raise InputError("give the request's number, which `nwfed idm reveal STUDY` lists")
    with session.vault(Kind.ADMINISTRATOR) as vault:
        if pseudonym:
            fields = {"pseudonym": pseudonym.lower(), "reason": reason, "key_version": key_version}
            name = vault.request_reveal(study, checked(RevealRequest, **fields)).id
            print(f"Have a second administrator run: nwfed idm reveal {study} --approve {name}")
            print(f"Then, within a day, run:         nwfed idm reveal {study} --collect {name}")
        elif approve:
            print(vault.approve_reveal(study, approve))
        elif collect:
            print(vault.reveal(study, collect).model_dump_json(indent=2, exclude_none=True))
        else:
            print("\n".join(map(str, vault.pending_reveals(study))) or "No request is open.")


@app.command
def backup(file: Path, /, *, session: Session = USUAL) -> None:
    """Write the vault to one encrypted file, even while it serves. Run it on its machine."""
    from flows.cli.backup import show
    from flows.commands.backup import record_in_log, require_new
    from idm.storage import backup
    from idm.storage.paths import VaultPaths

    paths = VaultPaths(project := load(session.config))
    require_new(file)
    warnings = record_in_log(project, session.name)
    backup.backup(paths, file)
    show(warnings, f"Wrote {file}. Restoring it needs the master key and {paths.journal.folder}.")


@app.command
def restore(
    file: Path,
    /,
    *,
    checkpoint: Annotated[
        Path | None, Parameter(help="The newest saved checkpoint, if the journal is lost.")
    ] = None,
    without_journal: Annotated[
        bool, Parameter(negative="", help="Accept that erasures since the backup are undone.")
    ] = False,
    reason: Reason = None,
    session: Session = USUAL,
) -> None:
    """Turn subscribers and bindings back to a backup. The vault must be stopped."""
    from idm.audit.free_text import require_plain
    from idm.audit.log import Call
    from idm.audit.offline import read_checkpoint
    from idm.storage import backup
    from idm.storage.paths import VaultPaths

    node = session.node(Kind.ADMINISTRATOR)
    saved = read_checkpoint(checkpoint) if checkpoint else None
    require_plain(reason or "")
    call = Call(node.role, "restore", purpose=reason)
    counts = backup.restore(
        VaultPaths(node.project), file, call, saved, new_journal=without_journal
    )
    print(f"Restored the vault as it was at record {counts['backup_record']:,} of its log.")
    print(f"Later erasures repeated: {counts['erasures_repeated']:,}.")
    if lost := counts["lost_records"]:
        print(f"Records lost with the database: {lost:,}. The log says so, and goes on after them.")
