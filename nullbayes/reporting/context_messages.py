"""The wording of what the team has declared about a finding."""

import textwrap
from collections.abc import Iterator
from itertools import islice

from nullbayes.core.findings import Finding, Verdict
from nullbayes.core.formatting import format_list

_MAX_DESCRIBED_COLUMNS = 3
_MAX_TEXT_LENGTH = 240
_MAX_EXPOSURES = 5


def iter_context_items(finding: Finding) -> Iterator[tuple[str, str]]:
    """Yield a label and a text for each description, default, owner, file and exposure list."""
    context = finding.context
    for label, texts in (("About", context.descriptions), ("Default of", context.defaults)):
        for column, text in islice(texts.items(), _MAX_DESCRIBED_COLUMNS):
            yield f"{label} {column}", _shorten_text(text)
    if finding.verdict is Verdict.INTENDED:
        return
    if context.owner:
        yield "Owner", context.owner
    if context.file:
        yield "File", context.file
    if context.exposures:
        names = [exposure.name for exposure in context.exposures]
        yield "Reaches", format_list(names, _MAX_EXPOSURES)


def _shorten_text(text: str) -> str:
    """Return `text` on one line, cut at a word if it is too long."""
    first_line, *rest = textwrap.wrap(" ".join(text.split()), _MAX_TEXT_LENGTH) or [""]
    return f"{first_line} …" if rest else first_line
