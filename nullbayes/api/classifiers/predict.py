"""`predict`: scores a table or a single case, or exports a model as SQL."""

from collections.abc import Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any, Unpack, overload

import numpy as np
lazy import pandas as pd
lazy import pyarrow as pa
lazy from rich.console import RenderableType

from nullbayes.api.classifiers.models import (
    CasePrediction,
    ModelLike,
    TrainedModel,
    open_scoring_session,
    resolve_model,
)
from nullbayes.api.result import Result
from nullbayes.classifier.scoring import (
    BoundClassifier,
    list_output_columns,
    parse_class_values,
    rename_conflicting_columns,
)
from nullbayes.core.counts import IntArray
from nullbayes.core.errors import UsageError
from nullbayes.core.options import PathLike, ReadOptions, to_string_tuple
from nullbayes.reporting.json_output import JSON_FORMAT_VERSION, JsonObject
from nullbayes.sources.base import Source
from nullbayes.sources.opening import SourceLike
from nullbayes.sql.dialects import get_dialect
lazy from nullbayes.classifier.scoring import iter_scored_batches
lazy from nullbayes.reporting.action_text import render_code_block
lazy from nullbayes.reporting.classifier_text import render_notes
lazy from nullbayes.reporting.prediction_text import render_prediction_summary
lazy from nullbayes.reporting.row_output import is_csv, write_rows


@dataclass(frozen=True, repr=False)
class PredictionFileResult(Result):
    """A summary of the scored rows that were written to a file.

    Attributes:
        output: The file that was written.
        predicted: The number of rows per predicted class.
        notes: The decisions that were made in reading and scoring.
        show_all: Whether lists are shown in full.
    """

    output: Path
    predicted: Mapping[str, int]
    notes: Sequence[str]
    show_all: bool

    @property
    def rows(self) -> int:
        """The number of rows that were written."""
        return sum(self.predicted.values())

    def to_dict(self) -> JsonObject:
        """Return the `predict --output` document."""
        return {
            "format": JSON_FORMAT_VERSION,
            "output": str(self.output),
            "rows": self.rows,
            "predicted": dict(self.predicted),
            "notes": list(self.notes),
        }

    def render_terminal(self) -> Iterable[RenderableType]:
        """Yield the row count of each class as Rich renderables."""
        yield from render_prediction_summary(self.output, self.predicted, self.show_all)
        yield from render_notes(self.notes)


@dataclass(frozen=True, repr=False)
class ScoringSqlResult(Result):
    """A model as SQL.

    Attributes:
        sql: The SELECT statement that scores a table, without a semicolon.
    """

    sql: str

    def to_dict(self) -> JsonObject:
        """Return the `predict --sql` document."""
        return {"format": JSON_FORMAT_VERSION, "sql": self.sql}

    def render_terminal(self) -> Iterable[RenderableType]:
        """Return the statement as unwrapped lines."""
        return render_code_block(f"{self.sql};")


@overload
def predict(
    *, model: ModelLike, given: Mapping[str, Any] | None = None, all: bool = False
) -> CasePrediction: ...
@overload
def predict(
    source: SourceLike,
    model: ModelLike,
    *,
    output: PathLike,
    all: bool = False,
    **options: Unpack[ReadOptions],
) -> PredictionFileResult: ...
@overload
def predict(
    source: SourceLike, model: ModelLike, **options: Unpack[ReadOptions]
) -> pd.DataFrame: ...
def predict(
    source: SourceLike = None,
    model: ModelLike | None = None,
    *,
    output: PathLike | None = None,
    given: Mapping[str, Any] | None = None,
    all: bool = False,
    **options: Unpack[ReadOptions],
) -> CasePrediction | PredictionFileResult | pd.DataFrame:
    """Score the rows of a source, or a single case, with a trained model.

    Scored rows keep their order, and gain `predicted` and one `p_<class>` column per class.

    Args:
        source: Any source that `scan` accepts. Omit it to score the case in `given`.
        model: A trained model or its path.
        output: The Parquet or CSV file to which the scored rows are written.
        given: The attribute values of a single case. None is a missing value.
        all: Whether to lift the length limits on the lists in the output.
        options: How to read the source; see `ReadOptions`.

    Returns:
        The scored rows as a DataFrame; with `output`, a summary of the file; without `source`, the
            prediction for the case.

    Raises:
        UsageError: The model is absent or invalid, or the arguments conflict.
        SourceError: The source cannot be read.
    """
    if model is None:
        raise UsageError("predict needs a model: what `train` returned, or the file it wrote.")
    if source is None and output is not None:
        raise UsageError("--output needs a SOURCE whose rows to score.")
    if source is None:
        return resolve_model(model).predict(given, all=all)
    if given:
        raise UsageError("--given scores one case, and takes no SOURCE. Leave one of them out.")
    if output is None:
        return _predict_to_frame(resolve_model(model), source, options)
    return _predict_to_file(resolve_model(model), source, Path(output).expanduser(), options, all)


def export_scoring_sql(
    model: TrainedModel, source: SourceLike, dialect: str | None, options: ReadOptions
) -> ScoringSqlResult:
    """Return the model as a SELECT for the table of `source`, or else for a table by name."""
    if source is None:
        table = next(iter(to_string_tuple(options.get("table"))), None)
        return ScoringSqlResult(model.sql(dialect or "duckdb", table))
    with open_scoring_session(model, source, options) as (_, bound_classifier):
        relation = bound_classifier.relation
    target_dialect = get_dialect(dialect) if dialect else relation.dialect
    return ScoringSqlResult(
        replace(bound_classifier, relation=relation.to_export_form(target_dialect)).render_sql()
    )


def _predict_to_file(
    model: TrainedModel, source: SourceLike, output: Path, options: ReadOptions, show_all: bool
) -> PredictionFileResult:
    as_text, class_row_counts = is_csv(output), np.zeros(len(model.classes), np.int64)
    with open_scoring_session(model, source, options) as (session, bound_classifier):
        names = bound_classifier.relation.table.column_names
        input_paths = [*session.source.files, *model.sources, *filter(None, [model.path])]
        write_rows(
            output,
            _iter_prediction_batches(
                session.source, bound_classifier, names, as_text, class_row_counts
            ),
            input_paths,
        )
    renamed = zip(
        names, rename_conflicting_columns(names, list_output_columns(model.classifier)), strict=True
    )
    notes = [*bound_classifier.relation.table.notes, *bound_classifier.iter_notes()]
    notes += [
        f"The input's {old_name} is kept as {new_name}."
        for old_name, new_name in renamed
        if old_name != new_name
    ]
    return PredictionFileResult(
        output, dict(zip(model.classes, class_row_counts.tolist(), strict=True)), notes, show_all
    )


def _predict_to_frame(
    model: TrainedModel, source: SourceLike, options: ReadOptions
) -> pd.DataFrame:
    with open_scoring_session(model, source, options) as (session, bound_classifier):
        # An unfiltered pandas frame retains its index and types.
        is_unfiltered_frame = (
            isinstance(source, pd.DataFrame) and bound_classifier.relation.filter is None
        )
        is_unfiltered_frame = is_unfiltered_frame and not options.get("query")
        names = () if is_unfiltered_frame else bound_classifier.relation.table.column_names
        batches = _iter_prediction_batches(
            session.source, bound_classifier, names, False, np.zeros(len(model.classes), np.int64)
        )
        scored = pa.Table.from_batches(batches).to_pandas(date_as_object=False)
    if not is_unfiltered_frame:
        return scored
    frame: Any = source
    new_names = rename_conflicting_columns([*map(str, frame.columns)], list(scored.columns))
    renamed = {
        old_name: new_name
        for old_name, new_name in zip(frame.columns, new_names, strict=True)
        if str(old_name) != new_name
    }
    return pd.concat([frame.rename(columns=renamed), scored.set_axis(frame.index)], axis=1)


def _iter_prediction_batches(
    source: Source,
    bound_classifier: BoundClassifier,
    names: Sequence[str],
    as_text: bool,
    class_row_counts: IntArray,
) -> Iterator[pa.RecordBatch]:
    """Yield the columns `names` with the predictions, and update `class_row_counts` in place."""
    output_columns = list_output_columns(bound_classifier.model)
    class_values = pa.array(parse_class_values(bound_classifier.model))
    header = [*rename_conflicting_columns(names, output_columns), *output_columns]
    for batch in iter_scored_batches(source, bound_classifier, names, as_text):
        class_row_counts += np.bincount(batch.predicted_classes, minlength=len(class_row_counts))
        columns = [
            *batch.columns,
            class_values.take(batch.predicted_classes),
            *map(pa.array, batch.posteriors.T),
        ]
        yield pa.record_batch(columns, names=header)
