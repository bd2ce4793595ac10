"""Rendering of a Jinja template into one HTML file with inline styles, scripts and charts."""

import base64
import hashlib
import re
from collections.abc import Sequence
from datetime import UTC, datetime
from functools import cache
from pathlib import Path

from jinja2 import Environment, FileSystemLoader, StrictUndefined
from markupsafe import Markup

from nullbayes.core import formatting
from nullbayes.core.schema import TableError
from nullbayes.reporting import repair_text
from nullbayes.reporting.html import palette
from nullbayes.reporting.html.cache import load_vega_script
from nullbayes.reporting.html.figure import ChartRecord, ChartTemplate, Figure, build_specification

_TEMPLATE_DIRECTORY = Path(__file__).with_name("templates")
# In the order of their dependencies.
_SCRIPTS = ("charts.js", "what_if.js", "search.js", "verdicts.js", "page.js")


def render_page(template: str, errors: Sequence[TableError] = (), **context: object) -> str:
    """Render a self-contained HTML report.

    Args:
        template: A file name in the templates directory.
        errors: The tables that could not be read.
        **context: The template's variables.
    """
    used_templates: dict[str, ChartTemplate] = {}

    def serialize_figure(figure: Figure | None) -> ChartRecord | None:
        if figure is None:
            return None
        used_templates[figure.kind] = figure.template
        return figure.to_payload()

    scripts = [
        load_vega_script(),
        *((_TEMPLATE_DIRECTORY / name).read_text(encoding="utf-8") for name in _SCRIPTS),
    ]
    html = (
        _create_environment()
        .get_template(template)
        .render(
            context,
            errors=errors,
            created_at=datetime.now(UTC),
            serialize_figure=serialize_figure,
            build_specifications=lambda: {
                kind: build_specification(chart_template)
                for kind, chart_template in used_templates.items()
            },
            scripts=[Markup(script) for script in scripts],
            script_hashes=[_hash_script(script) for script in scripts],
        )
    )
    return html.encode(errors="backslashreplace").decode()  # a file name may contain surrogates


def wrap_in_iframe(page: str) -> str:
    """Wrap a report in a sandboxed iframe, which isolates it from the enclosing notebook."""
    frame = Markup(
        '<iframe title="nullbayes report" sandbox="allow-scripts" allow="clipboard-write" '
        'style="width:100%;height:720px;border:0;resize:vertical" srcdoc="{}"></iframe>'
    )
    return str(frame.format(page))


def _redact_quoted_values(message: str) -> str:
    """Remove quoted text from an engine's error message, because it may be a cell value."""
    return re.sub(r"""(?<!\w)(['"]).{2,}\1(?!\w)""", r"\1…\1", message, flags=re.DOTALL)


def _hash_script(script: str) -> str:
    """Return the digest with which the Content Security Policy allows `script` to run."""
    return base64.b64encode(hashlib.sha256(script.encode()).digest()).decode()


@cache
def _create_environment() -> Environment:
    environment = Environment(
        loader=FileSystemLoader(_TEMPLATE_DIRECTORY),
        autoescape=True,
        undefined=StrictUndefined,
        trim_blocks=True,
        lstrip_blocks=True,
        finalize=lambda value: (
            formatting.escape_control_characters(value) if type(value) is str else value
        ),
    )
    environment.policies["json.dumps_kwargs"] = {"separators": (",", ":"), "allow_nan": False}
    environment.filters.update(
        percent=formatting.format_percent,
        format_count=formatting.format_count,
        number="{:,}".format,
    )
    environment.filters.update(redact_quoted_values=_redact_quoted_values)
    environment.globals.update(palette=palette, describe_repair=repair_text.describe_repair)
    return environment
