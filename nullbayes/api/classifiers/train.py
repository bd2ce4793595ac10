"""`train` and `tree`: fitting a Naive Bayes classifier, and its probability trees."""

from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass, fields, replace
from pathlib import Path
from typing import Any, Unpack, cast

lazy import pandas as pd
lazy from rich.console import RenderableType

from nullbayes.api.classifiers.models import TrainedModel
from nullbayes.api.result import Result, build_frame
from nullbayes.classifier.missing_targets import filter_missing_target
from nullbayes.classifier.model import compute_priors
from nullbayes.classifier.probability_tree import ProbabilityTree, build_probability_trees
from nullbayes.classifier.training import (
    EXCLUDED_REASON,
    count_classes,
    fit_classifier,
    open_training_plan,
)
from nullbayes.core.discretization import to_optional_text
from nullbayes.core.errors import UsageError
from nullbayes.core.formatting import format_count
from nullbayes.core.names import build_not_found_error
from nullbayes.core.options import PathLike, ReadOptions
from nullbayes.core.training_options import TrainingParameters, TrainOptions
from nullbayes.profiling.flag_counts import count_flags
from nullbayes.reporting.json_output import JSON_FORMAT_VERSION, JsonObject
from nullbayes.reporting.output_files import check_output_path
from nullbayes.reporting.result_json import serialize_branches
from nullbayes.sources.opening import SourceLike
from nullbayes.sources.session import make_flatten_opt_in, open_session
lazy from nullbayes.reporting.classifier_text import render_notes
lazy from nullbayes.reporting.prediction_text import render_trees


def train(
    source: SourceLike,
    target: str,
    *,
    model: PathLike | None = None,
    all: bool = False,
    **options: Unpack[TrainOptions],
) -> TrainedModel:
    """Fit a Naive Bayes classifier that predicts one column from the others.

    Args:
        source: A path, URL, database connection, data frame, or dict of data frames.
        target: The column to predict. Rows in which it is missing are not used.
        model: The path at which to save the model as JSON.
        all: Whether to lift the length limits on the lists in the output.
        options: How to read the source and train; see `TrainOptions`.

    Returns:
        The trained model.

    Raises:
        UsageError: The source, a table or a column does not exist, or an option is invalid.
        SourceError: The source cannot be read.
    """
    parameters, read_options = split_train_options(options)
    with (
        open_session(source, make_flatten_opt_in(read_options)) as session,
        session.open_single_table(target) as relation,
    ):
        if model is not None:
            check_output_path(Path(model).expanduser(), session.source.files)
        classes, class_row_counts = count_classes(session.source, relation, target)
        with open_training_plan(session, relation, classes, class_row_counts, parameters) as plan:
            classifier = fit_classifier(plan, parameters)
        notes = list(relation.table.notes)
        unlabeled_rows = filter_missing_target(relation, classes.column)
        if unlabeled_count := count_flags(session.source, unlabeled_rows, []).row_count:
            row_text = format_count(unlabeled_count, "row")
            notes.append(f"Not trained on: {row_text} without {classes.column}.")
        trained_model = TrainedModel(
            classifier, sources=session.source.files, notes=notes, show_all=all
        )
    if model is not None:
        trained_model.save(model)
    return trained_model


@dataclass(frozen=True, repr=False)
class TreeResult(Result):
    """The two probability trees of a target and one attribute.

    Attributes:
        table: The name of the table.
        rows: The number of rows that reach a leaf.
        forward: The tree that branches on the target, and then on the attribute.
        reverse: The tree that branches on the attribute, and then on the target.
        notes: The decisions that the reader made.
        show_all: Whether lists are shown in full.
    """

    table: str
    rows: int
    forward: ProbabilityTree
    reverse: ProbabilityTree
    notes: Sequence[str]
    show_all: bool

    def to_dict(self) -> JsonObject:
        """Return the `tree` document."""
        return {
            "format": JSON_FORMAT_VERSION,
            "table": self.table,
            "target": self.forward.first,
            "attribute": self.forward.second,
            "rows": self.rows,
            "forward": serialize_branches(self.forward),
            "reverse": serialize_branches(self.reverse),
            "notes": list(self.notes),
        }

    def to_frame(self) -> pd.DataFrame:
        """Return one row per leaf of each tree."""
        records = (
            {"tree": name, "branch": branch["label"], "leaf": leaf["label"], **leaf}
            for name, probability_tree in (("forward", self.forward), ("reverse", self.reverse))
            for branch in serialize_branches(probability_tree)
            for leaf in branch["leaves"]
        )
        return build_frame(records, ["tree", "branch", "leaf", "probability", "joint", "rows"])

    def render_terminal(self) -> Iterable[RenderableType]:
        """Yield both trees as Rich renderables."""
        yield from render_trees(self.table, self.rows, self.forward, self.reverse, self.show_all)
        yield from render_notes(self.notes)


def tree(
    source: SourceLike,
    target: str,
    attribute: str,
    *,
    all: bool = False,
    **options: Unpack[TrainOptions],
) -> TreeResult:
    """Build the probability tree of a target and an attribute, and its reverse.

    Args:
        source: A path, URL, database connection, data frame, or dict of data frames.
        target: The column whose classes are the first level of the forward tree.
        attribute: The column whose states are the second level.
        all: Whether to lift the length limits on the lists in the output.
        options: How to read the source and train; see `TrainOptions`. `alpha` is 0 by default.

    Returns:
        Both trees, with conditional and joint probabilities.

    Raises:
        UsageError: The source, a table or a column does not exist, or an option is invalid.
        SourceError: The source cannot be read.
    """
    parameters, read_options = split_train_options({"alpha": 0, **options})
    with (
        open_session(source, make_flatten_opt_in(read_options)) as session,
        session.open_single_table(target) as relation,
    ):
        attribute = relation.get_column(attribute).name
        classes, class_row_counts = count_classes(session.source, relation, target)
        if attribute == classes.column:
            raise UsageError(
                f"--target and --attribute must be two columns, but both are {attribute}."
            )
        excluded_columns = {
            name: EXCLUDED_REASON for name in relation.table.column_names if name != attribute
        }
        parameters = replace(parameters, include=attribute)
        with open_training_plan(
            session, relation, classes, class_row_counts, parameters, excluded_columns
        ) as plan:
            if not plan.states:
                reason = next(
                    excluded.reason for excluded in plan.left_out if excluded.column == attribute
                )
                raise UsageError(f"{attribute} has no states to branch on ({reason}).")
            naive_bayes = fit_classifier(plan, parameters).naive_bayes
    # Rows that skip the attribute reach no leaf, so they stay out of the priors too.
    leaf_row_counts = naive_bayes.attributes[0].counts.sum(axis=0)
    naive_bayes = replace(
        naive_bayes, priors=compute_priors(naive_bayes.classes, leaf_row_counts, parameters.priors)
    )
    table = relation.table
    return TreeResult(
        table.name,
        int(leaf_row_counts.sum()),
        *build_probability_trees(classes.column, naive_bayes),
        table.notes,
        all,
    )


def split_train_options(options: TrainOptions) -> tuple[TrainingParameters, ReadOptions]:
    """Split keyword arguments into the training parameters and the read options.

    Raises:
        UsageError: A keyword is unknown, or has an invalid value.
    """
    read_options: dict[str, Any] = {"as_spelled": True, **options}
    for option in read_options.keys() - TrainOptions.__annotations__.keys():
        raise build_not_found_error(option, list(TrainOptions.__annotations__), "option")
    training_values = {
        field.name: read_options.pop(field.name)
        for field in fields(TrainingParameters)
        if field.name in read_options
    }
    if isinstance(training_values.get("priors"), Mapping):
        training_values["priors"] = {
            to_optional_text(name): share for name, share in training_values["priors"].items()
        }
    return TrainingParameters(**training_values), cast(ReadOptions, read_options)
