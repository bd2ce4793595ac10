"""Rich renderables for terminal output. User text is never interpreted as markup or escapes."""

import io
import re
from collections.abc import Iterable, Sequence
from typing import IO, Any

from rich import box
from rich.console import Console, JustifyMethod, RenderableType
from rich.padding import Padding
from rich.table import Table
from rich.text import Text

from nullbayes.core.formatting import escape_control_characters

MAX_WIDTH = 100


def create_console(file: IO[str] | None = None, stderr: bool = False) -> Console:
    """Create a console with markup disabled, 80 columns wide unless it is a terminal."""
    console = Console(file=file, stderr=stderr, markup=False, emoji=False, highlight=False)
    console.width = min(console.width, MAX_WIDTH) if console.is_terminal else 80
    return console


def print_renderables(renderables: Iterable[RenderableType], file: IO[str] | None = None) -> None:
    """Print to `file` or stdout, without Rich's trailing padding or repeated blank lines."""
    console = create_console(file)
    with console.capture() as captured:
        for renderable in renderables:
            console.print(renderable, soft_wrap=isinstance(renderable, UnwrappedText))
    text = "\n".join(line.rstrip(" ") for line in captured.get().splitlines())
    if text := re.sub("\n{3,}", "\n\n", text).strip("\n"):
        console.file.write(text + "\n")


def render_to_string(renderables: Iterable[RenderableType]) -> str:
    """Return the text that `print_renderables` would print."""
    file = io.StringIO()
    print_renderables(renderables, file)
    return file.getvalue()


class UnwrappedText(Text):
    """Text that is printed without line wrapping, so that it can be copied and run."""


def render_text(content: str, style: str = "") -> Text:
    """Render `content` as plain text, with control characters escaped."""
    return Text(escape_control_characters(content), style)


def render_code(content: str, indent: int = 0, style: str = "cyan") -> UnwrappedText:
    """Render a command or SQL statement on one unwrapped line."""
    return UnwrappedText(" " * indent + escape_control_characters(content), style)


def render_heading(title: str, detail: str = "") -> Text:
    """Render a blank line and a bold title, followed by `detail`."""
    return Text.assemble(
        "\n", render_text(title, "bold"), render_text(f"  {detail}" if detail else "")
    )


def render_indented(
    content: RenderableType | str, indent: int = 2, style: str = ""
) -> RenderableType:
    """Indent every line of `content`. `style` applies only if `content` is a string."""
    renderable = render_text(content, style) if isinstance(content, str) else content
    return Padding(renderable, (0, 0, 0, indent), expand=False)


def render_list_item(marker: str, content: str, indent: int = 2) -> RenderableType:
    """Render a paragraph with a hanging indent after its number or bullet."""
    grid = Table.grid(padding=(0, 1))
    grid.add_column(no_wrap=True)
    grid.add_column(overflow="fold")
    grid.add_row(render_text(marker, "dim"), render_text(content))
    return render_indented(grid, indent)


def render_table(
    headers: Sequence[str], rows: Iterable[Sequence[str]], align: str
) -> RenderableType:
    """Render an indented table.

    Args:
        headers: The column titles.
        rows: The formatted cells.
        align: One character per column: "l" for left-aligned and wrapping, "r" for right-aligned.
    """
    table = Table(box=box.SIMPLE_HEAD, show_edge=False, pad_edge=False, collapse_padding=True)
    for header, alignment in zip(headers, align, strict=True):
        justify: JustifyMethod = "left" if alignment == "l" else "right"
        # Without min_width, Rich takes an empty column's one cell of width from another column.
        layout: dict[str, Any] = {"no_wrap": alignment == "r", "overflow": "fold", "min_width": 1}
        table.add_column(render_text(header, "dim"), justify=justify, **layout)
    for row in rows:
        table.add_row(*map(render_text, row))
    return render_indented(table)


def format_bar(rate: float | None, width: int = 12) -> str:
    """Draw `rate` as a bar of at most `width` characters. A nonzero rate is always visible."""
    eighths = max(round(rate * width * 8), 1) if rate else 0
    return ("█" * (eighths // 8) + " ▏▎▍▌▋▊▉"[eighths % 8]).rstrip()


def render_truncation_note(shown_count: int, total_count: int, noun: str) -> list[RenderableType]:
    """Return a note that a list was truncated, or nothing if all of its items are shown."""
    if shown_count >= total_count:
        return []
    return [
        render_indented(
            f"… {shown_count:,} of {total_count:,} {noun} shown (--all lists them)", style="dim"
        )
    ]
