"""A progress bar on standard error that appears only if an operation is slow."""

import threading
from collections.abc import Callable, Iterator
from contextlib import contextmanager

lazy from rich.console import Console
lazy from rich.progress import BarColumn, Progress, TextColumn, TimeElapsedColumn

from nullbayes.core.formatting import escape_control_characters
from nullbayes.core.options import ReadOptions
from nullbayes.sources.base import Source

_DISPLAY_DELAY_SECONDS = 0.7
_REFRESH_SECONDS = 0.1


@contextmanager
def show_progress(
    source: Source, table_count: int, options: ReadOptions
) -> Iterator[Callable[[str], None]]:
    """Show progress over `table_count` tables, and yield a callback for each table's start."""
    started_tables: list[str] = []
    if not options.get("progress"):
        yield started_tables.append
        return
    stop_event = threading.Event()
    render_thread = threading.Thread(
        target=_render_progress, args=(source, table_count, started_tables, stop_event), daemon=True
    )
    render_thread.start()
    try:
        yield started_tables.append
    finally:
        stop_event.set()
        render_thread.join()


def _render_progress(
    source: Source, table_count: int, started_tables: list[str], stop_event: threading.Event
) -> None:
    if stop_event.wait(_DISPLAY_DELAY_SECONDS):
        return

    columns = TextColumn("{task.description}", markup=False), BarColumn(), TimeElapsedColumn()
    console = Console(stderr=True)
    with Progress(*columns, console=console, transient=True, redirect_stdout=False) as bar:
        task = bar.add_task("", total=None)
        while not stop_event.wait(_REFRESH_SECONDS):
            query_progress = source.get_query_progress()
            if started_tables:
                bar.update(
                    task, description=f"Reading {escape_control_characters(started_tables[-1])}"
                )
            if query_progress is not None or table_count > 1:
                bar.update(
                    task,
                    total=table_count,
                    completed=len(started_tables) - 1 + min(query_progress or 0, 0.99),
                )
