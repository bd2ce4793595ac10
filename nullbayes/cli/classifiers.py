"""The commands that train, apply and evaluate Naive Bayes classifiers."""

import sys
from collections.abc import Sequence
from enum import StrEnum
from pathlib import Path
from typing import Annotated, Any

import nullbayes
from nullbayes.api.configuration import find_default_config
from nullbayes.cli.options import (
    AllOption,
    FormatOption,
    HtmlOption,
    OptionalConfigOption,
    OptionalStrings,
    OptionValues,
    OutputFormat,
    SourceArgument,
    add_read_options,
    create_options_decorator,
)
from nullbayes.cli.output import print_and_exit, print_diagnostic
from nullbayes.cli.parameters import Argument, Option
from nullbayes.core.errors import UsageError
from nullbayes.core.options import ReadOptions
from nullbayes.core.training_options import TrainOptions
lazy from nullbayes.api.classifiers import predict as predict_api
lazy from nullbayes.api.classifiers.models import load_model
lazy from nullbayes.classifier.model import Classifier


class NullHandling(StrEnum):
    """The values of `--nulls`."""

    STATE = "state"
    SKIP = "skip"


def _create_columns_option(help_text: str) -> Any:
    return Option(metavar="COLUMN", help=f"{help_text} Repeatable; * and ? are wildcards.")


TargetOption = Annotated[str, Option(metavar="COLUMN", help="The column to predict.")]


def _collect_train_options(
    exclude: Annotated[OptionalStrings, _create_columns_option("Leave this column out.")] = None,
    include: Annotated[
        OptionalStrings, _create_columns_option("Keep this column, even a key or free text.")
    ] = None,
    categorical: Annotated[
        OptionalStrings, _create_columns_option("Count these numbers as codes, not in bins.")
    ] = None,
    nulls: Annotated[
        NullHandling | None,
        Option(help="Count NULL as a value (state, the default), or skip it."),
    ] = None,
    alpha: Annotated[
        float | None,
        Option(min=0, metavar="A", help="Added to every count; 1 by default, 0 in trees."),
    ] = None,
    bins: Annotated[
        int | None, Option(metavar="N", help="Bins for numbers and dates; 10 by default.")
    ] = None,
    prior: Annotated[
        OptionalStrings,
        Option(metavar="CLASS=SHARE", help="Override a prior, or say 'uniform'. Repeatable."),
    ] = None,
) -> OptionValues:
    """Collect the keys that `TrainOptions` adds to `ReadOptions`."""
    return {
        "exclude": exclude,
        "include": include,
        "categorical": categorical,
        "nulls": nulls,
        "alpha": alpha,
        "bins": bins,
        "priors": _parse_priors(prior) if prior else None,
    }


add_train_options = create_options_decorator(_collect_train_options)


def _parse_priors(entries: Sequence[str]) -> dict[str, float] | str:
    if list(entries) == ["uniform"]:
        return "uniform"
    priors = {}
    for entry in entries:
        class_name, separator, share = entry.rpartition("=")
        try:
            priors[class_name] = float(share if separator else "")
        except ValueError:
            raise UsageError(
                f"--prior takes CLASS=SHARE, such as yes=0.2, not '{entry}'."
            ) from None
    return priors


@add_read_options
@add_train_options
def run_train(
    source: SourceArgument,
    options: TrainOptions,
    target: TargetOption,
    model: Annotated[
        Path | None, Option(metavar="FILE", help="Where to save the model, as JSON.")
    ] = None,
    output_format: FormatOption = OutputFormat.TEXT,
    show_all: AllOption = False,
) -> None:
    """Fit a Naive Bayes classifier to a column.

    \b
    Example:
      nullbayes train loans.csv --target risk --model risk.json
    """
    print_and_exit(
        nullbayes.train(source, target, model=model, all=show_all, **options), output_format
    )


@add_read_options
def run_predict(
    options: ReadOptions,
    model: Annotated[Path, Option(metavar="FILE", help="A model that `train` wrote.")],
    source: Annotated[str | None, Argument(metavar="SOURCE", help="The rows to score.")] = None,
    output: Annotated[
        Path | None, Option(metavar="FILE", help="Where the scored rows go: Parquet or CSV.")
    ] = None,
    given: Annotated[
        list[str] | None,
        Option(metavar="COLUMN=VALUE", help="Score one case; null is missing. Repeatable."),
    ] = None,
    sql: Annotated[
        bool, Option("--sql", help="Print the model as a SELECT, and score nothing.")
    ] = False,
    dialect: Annotated[str | None, Option(metavar="NAME", help="The dialect for --sql.")] = None,
    output_format: FormatOption = OutputFormat.TEXT,
    show_all: AllOption = False,
) -> None:
    """Score rows or one case, or print a model as SQL.

    \b
    Example:
      nullbayes predict applicants.csv --model risk.json --output scored.csv
      nullbayes predict --model risk.json --given income=high
    """
    if (bool(sql or dialect) + bool(given) + bool(output)) > 1:
        raise UsageError("Choose one of --output, --given and --sql.")
    trained_model = load_model(model)
    if sql or dialect:
        export = predict_api.export_scoring_sql(trained_model, source, dialect, options)
        if output_format is OutputFormat.JSON or sys.stdout.isatty():
            print_and_exit(export, output_format)
        # Print it unescaped: a literal with an escaped tab would no longer match its value.
        print(f"{export.sql};")
        return
    if output:
        print_and_exit(
            predict_api.predict(source, trained_model, output=output, all=show_all, **options),
            output_format,
        )
    if source and not given:
        raise UsageError("Scoring a SOURCE requires --output FILE (.parquet or .csv).")
    if source:
        print_diagnostic(
            "--given scores one case from the model alone, so SOURCE is not read.", "Note"
        )
    print_and_exit(
        trained_model.predict(_parse_case(given or (), trained_model.classifier), all=show_all),
        output_format,
    )


def _parse_case(entries: Sequence[str], model: Classifier) -> dict[str, str | None]:
    """Parse `--given` entries. A column name may contain "=", and "null" may be a real value."""
    case: dict[str, str | None] = {}
    for entry in entries:
        if "=" not in entry:
            raise UsageError(f"--given takes COLUMN=VALUE, not '{entry}'.")
        matching_columns = [s.column for s in model.states if entry.startswith(f"{s.column}=")]
        name = max(matching_columns, key=len, default=entry.partition("=")[0])
        text, states = (
            entry[len(name) + 1 :],
            model.get_states(name if matching_columns else name.strip()),
        )
        if states.column in case:
            raise UsageError(f"{states.column} is given twice. Give it one value.")
        is_missing = text.lower() in ("", "null") and text not in states.labels
        case[states.column] = None if is_missing else text
    return case


@add_read_options
@add_train_options
def run_evaluate(
    source: SourceArgument,
    options: TrainOptions,
    model: Annotated[
        Path | None, Option(metavar="FILE", help="Score the source with this model.")
    ] = None,
    target: Annotated[
        str | None, Option(metavar="COLUMN", help="Instead, cross-validate for this column.")
    ] = None,
    folds: Annotated[
        int | None, Option(metavar="K", help="Folds for --target; 10 by default.")
    ] = None,
    positive: Annotated[
        str | None, Option(metavar="CLASS", help="The class for lift and calibration.")
    ] = None,
    output_format: FormatOption = OutputFormat.TEXT,
    html: HtmlOption = None,
    show_all: AllOption = False,
) -> None:
    """Measure how good a classifier is, on other data or by folds.

    \b
    Example:
      nullbayes evaluate loans.csv --target risk
      nullbayes evaluate newer_loans.csv --model risk.json
    """
    result = nullbayes.evaluate(
        source,
        model,
        target=target,
        folds=folds,
        positive=positive,
        all=show_all,
        html=html,
        **options,
    )
    print_and_exit(result, output_format, html)


@add_read_options
@add_train_options
def run_suggest(
    source: SourceArgument,
    options: TrainOptions,
    column: Annotated[
        str, Option("--column", "--target", metavar="COLUMN", help="The column with gaps.")
    ],
    output: Annotated[
        Path | None, Option(metavar="FILE", help="Also write the list as Parquet or CSV.")
    ] = None,
    config: OptionalConfigOption = None,
    output_format: FormatOption = OutputFormat.TEXT,
    show_all: AllOption = False,
) -> None:
    """List the likely value of each gap in a column.

    \b
    Example:
      nullbayes suggest customers.csv --column city --output gaps.csv
    """
    config = config or find_default_config(source, options.get("query"))
    result = nullbayes.suggest(
        source, column, output=output, all=show_all, config=config, **options
    )
    print_and_exit(result, output_format)


@add_read_options
@add_train_options
def run_tree(
    source: SourceArgument,
    options: TrainOptions,
    target: TargetOption,
    attribute: Annotated[str, Option(metavar="COLUMN", help="The evidence to branch on.")],
    output_format: FormatOption = OutputFormat.TEXT,
    show_all: AllOption = False,
) -> None:
    """Draw a probability tree and its reverse.

    \b
    Example:
      nullbayes tree cars.csv --target condition --attribute verdict
    """
    print_and_exit(
        nullbayes.tree(source, target, attribute, all=show_all, **options), output_format
    )
