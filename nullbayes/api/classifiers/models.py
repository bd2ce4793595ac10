"""Trained models: showing, saving and loading them, and scoring a single case."""

import json
import re
from collections.abc import Iterable, Iterator, Mapping, Sequence
from contextlib import contextmanager
from pathlib import Path
from typing import Any

import numpy as np
lazy import pandas as pd
lazy from rich.console import RenderableType

from nullbayes.api.result import Result, build_frame
from nullbayes.classifier.discretization import KEY_REASON
from nullbayes.classifier.model import Classifier, ScoredCase
from nullbayes.classifier.scoring import BoundClassifier
from nullbayes.classifier.serialization import deserialize_classifier, serialize_classifier
from nullbayes.core.discretization import to_optional_text
from nullbayes.core.errors import UsageError
from nullbayes.core.options import PathLike, ReadOptions
from nullbayes.core.schema import ColumnKind
from nullbayes.reporting.json_output import (
    JsonObject,
)
from nullbayes.reporting.output_files import write_text_atomically
from nullbayes.reporting.result_json import map_to_classes, serialize_case, serialize_model_summary
from nullbayes.sources.opening import SourceLike
from nullbayes.sources.session import SourceSession, make_flatten_opt_in, open_session
from nullbayes.sql.dialects import get_dialect
lazy from nullbayes.reporting.classifier_text import (
    describe_excluded_columns,
    render_case,
    render_model,
    render_notes,
)

_LIST_OF_NUMBERS = re.compile(r"\[\n([-+\d.e,\s]+)\]")


class TrainedModel(Result):
    """A Naive Bayes classifier that `train` fitted or `load_model` read.

    Attributes:
        classifier: The states, priors and counts.
        notes: The decisions that were made in reading and training.
        show_all: Whether lists are shown in full.
        sources: The files that it was trained on, which `save` never overwrites.
        path: The file that it was loaded from or last saved to, or None.
    """

    def __init__(
        self,
        classifier: Classifier,
        *,
        sources: Sequence[Path] = (),
        notes: Sequence[str] = (),
        show_all: bool = False,
    ) -> None:
        self.classifier, self.notes, self.show_all = classifier, tuple(notes), show_all
        self.sources = tuple(sources)
        self.path: Path | None = None

    @property
    def classes(self) -> tuple[str, ...]:
        """The names of the classes."""
        return self.classifier.classes

    @property
    def priors(self) -> dict[str, float]:
        """The prior probability of each class."""
        return map_to_classes(self.classifier, self.classifier.naive_bayes.priors)

    def predict(
        self, given: Mapping[str, Any] | None = None, *, all: bool = False
    ) -> CasePrediction:
        """Score one case.

        Args:
            given: The values of any of the attributes. None is a missing value.
            all: Whether to lift the length limits on the lists in the output.

        Returns:
            The predicted class, and the posterior of each class.

        Raises:
            UsageError: A key of `given` is not an attribute of the model.
        """
        texts = {str(name): to_optional_text(value) for name, value in (given or {}).items()}
        return CasePrediction(self.classifier, self.classifier.score_case(texts), all)

    def sql(self, dialect: str = "duckdb", table: str | None = None) -> str:
        """Return a SELECT statement that scores a table with this model.

        Args:
            dialect: The SQL dialect to write.
            table: The table to score. By default, the one that the model was trained on.

        Raises:
            UsageError: The dialect is unknown.
        """
        model = self.classifier
        key_columns = [
            excluded.column for excluded in model.left_out if excluded.reason == KEY_REASON
        ]
        return BoundClassifier.from_table_name(
            model, table or model.table, get_dialect(dialect), key_columns
        ).render_sql()

    def save(self, path: PathLike) -> None:
        """Write the model to `path` as JSON, atomically.

        Raises:
            UsageError: `path` is one of the files that the model was trained on.
        """
        text = json.dumps(serialize_classifier(self.classifier), indent=2, ensure_ascii=False)
        text = _LIST_OF_NUMBERS.sub(lambda match: f"[{' '.join(match[1].split())}]", text)
        write_text_atomically(Path(path).expanduser(), text + "\n", self.sources)
        self.path = Path(path).expanduser()

    def to_dict(self) -> JsonObject:
        """Return the `train` document. `save` writes the format that `load_model` reads."""
        return serialize_model_summary(self.classifier, self.notes)

    def to_frame(self) -> pd.DataFrame:
        """Return one row per attribute, state and class, with its likelihood."""
        records = (
            {"attribute": entry["column"], "state": state, "class": name, "likelihood": likelihood}
            for entry in self.to_dict()["attributes"]
            for state, by_class in entry["likelihoods"].items()
            for name, likelihood in by_class.items()
        )
        return build_frame(records, ["attribute", "state", "class", "likelihood"])

    def render_terminal(self) -> Iterable[RenderableType]:
        """Yield the priors, and the attributes in order of strength, as Rich renderables."""
        yield from render_model(self.classifier, self.show_all)
        yield from render_notes(
            [*describe_excluded_columns(self.classifier.left_out, self.show_all), *self.notes]
        )


class CasePrediction(Result):
    """The classification of one case.

    Attributes:
        predicted: The most probable class.
        scores: For each class, the product of its prior and the likelihoods.
        posteriors: The scores, normalized to sum to 1.
        case: The likelihood of each given value, and the values that were ignored.
    """

    def __init__(self, classifier: Classifier, case: ScoredCase, show_all: bool) -> None:
        self._classifier, self._show_all = classifier, show_all
        self.case, self.predicted = case, case.predicted
        self.scores = map_to_classes(classifier, np.exp(case.prediction.log_scores))
        self.posteriors = map_to_classes(classifier, case.prediction.posteriors)

    def to_dict(self) -> JsonObject:
        """Return the `predict --given` document."""
        return serialize_case(self._classifier, self.case)

    def render_terminal(self) -> Iterable[RenderableType]:
        """Return the calculation of each posterior as Rich renderables."""
        return render_case(self._classifier, self.case, self._show_all)


type ModelLike = TrainedModel | PathLike


def load_model(path: PathLike) -> TrainedModel:
    """Load a model that this release or an earlier one saved.

    Args:
        path: The model's JSON file.

    Returns:
        The model, with its `path` set.

    Raises:
        UsageError: The file does not exist, cannot be read or is not a model.
    """
    path = Path(path).expanduser()
    try:
        with path.open("rb") as file:
            # Check the start first, because a data file that is passed by mistake may be huge.
            is_object = b"{" in file.read(256)
            file.seek(0)
            model = TrainedModel(deserialize_classifier(json.load(file) if is_object else None))
    except FileNotFoundError:
        raise UsageError(f"No such model: {path}. Write one with `nullbayes train`.") from None
    except OSError as error:
        raise UsageError(f"Can't read the model {path}: {error.strerror}.") from error
    except (ValueError, RecursionError) as error:
        is_syntax_error = isinstance(error, json.JSONDecodeError | UnicodeError | RecursionError)
        reason = f"it is not valid JSON ({error})" if is_syntax_error else error
        raise UsageError(f"Can't use the model {path}: {reason}.") from error
    model.path = path
    return model


def resolve_model(model: ModelLike) -> TrainedModel:
    """Return `model`, loading it first if it is a path."""
    return model if isinstance(model, TrainedModel) else load_model(model)


@contextmanager
def open_scoring_session(
    model: TrainedModel, source: SourceLike, options: ReadOptions
) -> Iterator[tuple[SourceSession, BoundClassifier]]:
    """Open the table to score: the selected one, the only one, or the one trained on.

    Yields:
        The session, and the classifier bound to that table.
    """
    # Without this, a text column that holds only codes such as 1.10 would be read as numbers.
    discretizations = (*model.classifier.states, model.classifier.target)
    text_columns = [
        discretization.column
        for discretization in discretizations
        if discretization.kind is ColumnKind.TEXT
    ]
    with open_session(
        source, make_flatten_opt_in({"as_spelled": True, "text_columns": text_columns, **options})
    ) as session:
        if not options.get("table") and model.classifier.table in session.table_names:
            session = SourceSession(
                session.source, {**session.options, "table": model.classifier.table}
            )
        with session.open_single_table() as relation:
            yield session, BoundClassifier.from_relation(model.classifier, relation)
