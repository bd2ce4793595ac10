"""Charts of a classifier's evaluation: confusion matrix, lift and calibration."""

lazy import altair as alt

from nullbayes.classifier.metrics import Evaluation
from nullbayes.core.formatting import escape_control_characters
from nullbayes.reporting.evaluation_text import format_accuracy
from nullbayes.reporting.html import palette
from nullbayes.reporting.html.charts import components
from nullbayes.reporting.html.figure import Chart, ChartRecord, ChartTemplate, Figure

_MAX_CLASSES = 16
_MAX_HALF_WIDTH_CLASSES = 6
_HEIGHT = 260


def _build_unit_square_chart(x_title: str, y_title: str) -> alt.Chart:
    """Return a chart without marks, whose axes both run from 0% to 100%."""
    scale = alt.Scale(domain=[0, 1])
    chart: alt.Chart = components.create_base_chart().encode(
        alt.X("x:Q", axis=components.build_percent_axis(title=x_title), scale=scale),
        alt.Y("y:Q", axis=components.build_percent_axis(title=y_title), scale=scale),
    )
    return chart


def _build_confusion_chart() -> Chart:
    cells = components.create_base_chart().encode(
        alt.X("x:N", axis=components.build_label_axis(title="Predicted", labelAngle=-40)),
        alt.Y("y:N", axis=components.build_label_axis(title="Actual")),
        tooltip=components.build_tooltips(
            actual="Actual", predicted="Predicted", rows="#Rows", rate="Of the class"
        ),
    )
    colors = {"right": palette.PRESENT, "wrong": palette.MISSING}
    squares = cells.mark_rect(cornerRadius=3, stroke=palette.PAPER, strokeWidth=2).encode(
        components.build_color_encoding("answer", colors, legend=alt.Legend(symbolOpacity=0.7)),
        alt.Opacity("share:Q", scale=alt.Scale(domain=[0, 1], range=[0.06, 0.7]), legend=None),
    )
    counts = cells.transform_filter("datum.rows").mark_text(aria=False).encode(text="label:N")
    return alt.layer(squares, counts).properties(width=alt.Step(56), height=alt.Step(52))


def _build_lift_chart() -> Chart:
    curve = _build_unit_square_chart("Rows taken, the likeliest first", "Share of the class found")
    colors = {"the model": palette.PRESENT, "perfect": palette.AMBER, "chance": palette.NEUTRAL}
    lines = curve.mark_line(aria=False).encode(
        components.build_color_encoding("line", colors),
        alt.StrokeDash(
            "line:N", scale=alt.Scale(domain=list(colors), range=[[1, 0], [7, 3], [2, 3]])
        ),
    )
    points = (
        curve.transform_filter("datum.line == 'the model' && datum.x > 0")
        .mark_circle(size=60, opacity=1, color=palette.PRESENT)
        .encode(tooltip=components.build_tooltips(taken="Rows taken", found="Found", lift="Lift"))
    )
    return components.make_responsive(alt.layer(lines, points).properties(height=_HEIGHT))


def _build_calibration_chart() -> Chart:
    bins = _build_unit_square_chart("Probability stated", "How often it came true")
    diagonal = components.create_base_chart().transform_sample(1)
    endpoints = alt.X(datum=0), alt.Y(datum=0), alt.X2(datum=1), alt.Y2(datum=1)
    layers = alt.layer(
        diagonal.mark_rule(color=palette.NEUTRAL, strokeDash=[2, 3], aria=False).encode(*endpoints),
        bins.mark_circle(color=palette.PRESENT, opacity=0.9).encode(
            alt.Size("rows:Q", scale=alt.Scale(range=[25, 320]), legend=None),
            tooltip=components.build_tooltips(stated="Stated", observed="Came true", rows="#Rows"),
        ),
    )
    return components.make_responsive(layers.properties(height=_HEIGHT))


_CONFUSION_TEMPLATE = ChartTemplate("confusion", _build_confusion_chart)
_LIFT_TEMPLATE = ChartTemplate("lift", _build_lift_chart)
_CALIBRATION_TEMPLATE = ChartTemplate("calibration", _build_calibration_chart)


def build_evaluation_figures(evaluation: Evaluation, show_all: bool) -> list[Figure]:
    """Return the evaluation charts that have data."""
    figures = (
        _build_confusion_figure(evaluation, show_all),
        _build_lift_figure(evaluation),
        _build_calibration_figure(evaluation),
    )
    return [figure for figure in figures if figure.rows and evaluation.rows]


def _build_confusion_figure(evaluation: Evaluation, show_all: bool) -> Figure:
    classes = evaluation.classes
    indexes_by_size = sorted(range(len(classes)), key=lambda index: -classes[index].rows)
    class_indexes = sorted(indexes_by_size[: None if show_all else _MAX_CLASSES])
    names = [metrics.name for metrics in classes]
    keys = {
        index: components.add_sort_prefix(index, components.disambiguate_label(names[index], names))
        for index in class_indexes
    }
    rows: list[ChartRecord] = []
    for actual in class_indexes:
        for predicted in class_indexes:
            count = evaluation.confusion[actual][predicted]
            rate = count / max(classes[actual].rows, 1)
            rows.append(
                {
                    "x": keys[predicted],
                    "y": keys[actual],
                    "actual": escape_control_characters(classes[actual].name),
                    "predicted": escape_control_characters(classes[predicted].name),
                    "answer": "right" if actual == predicted else "wrong",
                    "rows": count,
                    "label": components.format_compact_count(count),
                    "share": round(rate, 4),
                    "rate": format_accuracy(rate),
                }
            )
    note = "Rows by their class and the answer given. A stronger shade is more of the class."
    if len(class_indexes) < len(classes):
        note += f" The {len(class_indexes)} largest of {len(classes):,} classes;"
        note += " --all draws every one."
    return Figure(
        _CONFUSION_TEMPLATE,
        "Confusion",
        note,
        rows,
        wide=len(class_indexes) > _MAX_HALF_WIDTH_CLASSES,
    )


def _build_lift_figure(evaluation: Evaluation) -> Figure:
    positives = sum(
        metrics.rows for metrics in evaluation.classes if metrics.name == evaluation.positive
    )
    curves: dict[str, list[tuple[float, float]]] = {
        "the model": [(0, 0), *((point.share, point.captured) for point in evaluation.lift)],
        "perfect": [(0, 0), (positives / max(evaluation.rows, 1), 1), (1, 1)],
        "chance": [(0, 0), (1, 1)],
    }
    rows = [
        {
            "line": line,
            "x": x,
            "y": y,
            "taken": format_accuracy(x),
            "found": format_accuracy(y),
            "lift": f"{y / x:.2f}" if x else "",
        }
        for line, points in curves.items()
        for x, y in points
    ]
    note = f"How soon the rows that are {evaluation.positive} turn up."
    return Figure(_LIFT_TEMPLATE, "Lift", note, rows if evaluation.lift else [])


def _build_calibration_figure(evaluation: Evaluation) -> Figure:
    rows = [
        {
            "x": calibration_bin.predicted,
            "y": calibration_bin.observed,
            "stated": format_accuracy(calibration_bin.predicted),
            "observed": format_accuracy(calibration_bin.observed),
            "rows": calibration_bin.rows,
        }
        for calibration_bin in evaluation.calibration
    ]
    subject = "the predicted class" if evaluation.calibrated is None else evaluation.calibrated
    note = f"The probability of {subject} can be trusted where it lies on the dotted line."
    note += " A larger dot has more rows."
    return Figure(_CALIBRATION_TEMPLATE, "Calibration", note, rows)
