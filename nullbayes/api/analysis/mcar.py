"""`mcar`: whether dropping incomplete rows would bias an analysis."""

from collections.abc import Iterable, Sequence
from dataclasses import dataclass
from typing import Unpack

lazy import pandas as pd
lazy from rich.console import RenderableType

from nullbayes.api.configuration import apply_config
from nullbayes.api.redaction import redact_bias
from nullbayes.api.result import Result, build_frame
from nullbayes.core.options import PathLike, ReadOptions
from nullbayes.core.redaction import Redactor
from nullbayes.diagnostics.mcar import CompleteCaseBias, measure_bias
from nullbayes.reporting.json_output import JsonObject
from nullbayes.reporting.mcar_text import render_bias
from nullbayes.reporting.result_json import MEAN_SHIFT_KEYS, serialize_bias
from nullbayes.sources.opening import SourceLike
from nullbayes.sources.session import open_session
lazy from nullbayes.reporting.classifier_text import describe_excluded_columns, render_notes


@dataclass(frozen=True, repr=False)
class McarResult(Result):
    """Little's test of one table, and the effect of dropping its incomplete rows.

    Attributes:
        source: The label of the source.
        bias: The test, the row counts, and the means and shares that would shift.
        notes: The decisions that the reader made.
        show_all: Whether lists are shown in full.
    """

    source: str
    bias: CompleteCaseBias
    notes: Sequence[str]
    show_all: bool

    @property
    def statistic(self) -> float:
        """Little's chi-squared statistic."""
        return self.bias.statistic

    @property
    def df(self) -> int:
        """The degrees of freedom of the statistic."""
        return self.bias.df

    @property
    def p_value(self) -> float | None:
        """The p-value of the hypothesis MCAR, or None if it cannot be tested."""
        return self.bias.p_value

    def to_dict(self) -> JsonObject:
        """Return the `mcar` document."""
        return serialize_bias(self.source, self.bias, self.notes)

    def to_frame(self) -> pd.DataFrame:
        """Return each column's mean over all rows and over complete rows, largest shift first."""
        return build_frame(self.to_dict()["means"], MEAN_SHIFT_KEYS.split())

    def render_terminal(self) -> Iterable[RenderableType]:
        """Yield the test and the shifts as Rich renderables."""
        yield from render_bias(self.bias, self.show_all)
        yield from render_notes(
            [*describe_excluded_columns(self.bias.left_out, self.show_all), *self.notes]
        )


def mcar(
    source: SourceLike,
    *,
    all: bool = False,
    config: PathLike | None = None,
    **options: Unpack[ReadOptions],
) -> McarResult:
    """Test whether one table's values are missing completely at random.

    Args:
        source: A path, URL, database connection, data frame, or dict of data frames.
        all: Whether to lift the length limits on the lists in the output.
        config: The configuration file whose placeholders and ignored columns apply.
        options: How to read the source; see `ReadOptions`.

    Returns:
        Little's test, and how dropping incomplete rows would shift means and shares.

    Raises:
        UsageError: The source, a table or a column does not exist, or an option is invalid.
        SourceError: The source cannot be read.
    """
    with (
        open_session(source, apply_config(options, config)) as session,
        session.open_single_table() as relation,
    ):
        bias = measure_bias(session.source, relation, session.options)
    if not session.options.get("show_values"):
        bias = redact_bias(Redactor(), bias)
    return McarResult(session.source.label, bias, relation.table.notes, all)
