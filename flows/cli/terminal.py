"""Progress on standard error, results on standard output. No text is read as markup."""

import textwrap
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager

from rich import box
from rich.console import Console
from rich.progress import BarColumn, Progress, SpinnerColumn, TextColumn, TimeElapsedColumn
from rich.table import Table

from flows.reports.page import Section
from flows.runtime.events import Event
from infra.errors import printable

out = Console(markup=False, highlight=False, emoji=False)
err = Console(markup=False, highlight=False, emoji=False, stderr=True)


@contextmanager
def progress_display() -> Iterator[Callable[[Event], None]]:
    """A live bar on a terminal; elsewhere, a line for each stage."""
    text = TextColumn("{task.description}", markup=False)
    columns = (SpinnerColumn(), text, BarColumn(), TimeElapsedColumn())
    with Progress(*columns, console=err, transient=True, disable=not err.is_terminal) as bar:
        task, stages = bar.add_task("Starting", total=None), [""]

        def progress(stage: str, done: int, total: int) -> None:
            count = f" {done:,}/{total:,}" if total else ""
            bar.update(task, description=stage + count, completed=done, total=total or 1)
            if not err.is_terminal and stage != stages[-1]:
                stages.append(stage)
                err.print(f"  {stage[:1].upper()}{stage[1:]} ...", soft_wrap=True)

        def show_event(event: Event) -> None:
            if event.progress:
                progress(*event.progress)
            else:
                text = event.note or f"Warning: {event.warning}"
                err.print(f"  {printable(text)}", soft_wrap=True)

        yield show_event


def show(sections: Sequence[Section]) -> None:
    for section in sections:
        if section.text or section.items or section.table:
            out.print(f"\n{section.title}", style="bold")
        if section.text:
            _paragraph(section.text)
        for item in section.items:
            _paragraph(f"- {item}")
        if section.table:
            header, *rows = ([*map(printable, row)] for row in section.table)
            table = Table(*header, box=box.SIMPLE_HEAD, show_edge=False, show_header=any(header))
            for column in table.columns:
                column.overflow = "fold"
            for row in rows:
                table.add_row(*row)
            out.print(table)


def _paragraph(text: str) -> None:
    """Rich would cut a word that is wider than the screen, such as a path to copy."""
    lines = textwrap.wrap(
        printable(text), out.width, break_long_words=False, break_on_hyphens=False
    )
    out.print("\n".join(lines), soft_wrap=True)
