"""Chart data, checked against pandas and SciPy."""

from datetime import date

import numpy as np
import pandas as pd
import pytest
from pytest import approx
from scipy.cluster.hierarchy import linkage
from scipy.spatial.distance import pdist, squareform

import nullbayes
from nullbayes.stats.clustering import cluster_by_average_linkage
from tests.reporting.pages import parcels
from tests.stores import SOURCE_KINDS, save_table


def get_dataset(chart, name="rows"):
    """`to_dict` also validates the chart against Vega-Lite's schema."""
    return chart.to_dict()["datasets"][name]


@pytest.fixture(scope="module")
def result():
    return nullbayes.scan(parcels(), detailed=True)


def test_every_chart_validates_and_renders_standalone(result, tmp_path):
    evaluation = nullbayes.evaluate(parcels(), target="carrier", folds=2)
    charts = {
        "Missing in these rows": [result.evidence(f) for f in result.findings if f.conditions],
        "weight": [
            result.chart(n) for n in ("columns", "patterns", "heatmap", "network", "timeline")
        ],
        "carrier": [result.chart(name, column="WEIGHT") for name in ("profiles", "telling")],
        "road": [evaluation.chart("confusion")],
        "100%": [evaluation.chart("lift"), evaluation.chart("calibration")],
    }
    for label, label_charts in charts.items():
        for chart in label_charts:
            assert get_dataset(chart)
            chart.save(tmp_path / "chart.svg")
            svg = (tmp_path / "chart.svg").read_text()
            assert label in svg
            assert "…" not in svg


def test_unknown_chart_error_lists_available_charts(result):
    with pytest.raises(nullbayes.UsageError, match="heatmap"):
        result.chart("heat")


def test_rate_bars_sum_to_missing_count(result):
    cells = pd.DataFrame(get_dataset(result.chart("columns"))).groupby("column").cells.sum()
    assert cells.to_dict() == {name: n for name, n in parcels().isna().sum().items() if n}


def test_long_names_that_differ_in_the_middle_get_different_labels():
    frame = parcels(300).add_prefix("shipment_measurement_").add_suffix("_in_metric_units")
    for row in get_dataset(nullbayes.cooccur(frame).chart("columns")):
        assert row["column"].split("_")[2] in row["key"]


def test_cooccur_result_has_charts_and_html():
    cooccurrence = nullbayes.cooccur(parcels())
    assert (
        sum(row["cells"] for row in get_dataset(cooccurrence.chart("columns")))
        == parcels().isna().sum().sum()
    )
    assert "Missing together" in cooccurrence.to_html()


@pytest.mark.parametrize("kind", SOURCE_KINDS)
def test_timeline_counts_each_day_and_omits_outlier_dates(tmp_path, kind):
    frame = parcels().astype({"sent": "datetime64[us]"})
    frame.loc[:2, "sent"] = [pd.NaT, pd.Timestamp("1900-01-01"), pd.Timestamp("9999-12-31")]
    explanation = nullbayes.explain(save_table(frame, tmp_path, kind), "weight", detailed=True)
    (lane,) = get_dataset(explanation.chart("timeline"))
    days = frame[3:].weight.isna().groupby(frame.sent)
    assert lane["period"] == [str(day.date()) for day in days.groups]
    assert (lane["rows"], lane["missing"]) == (days.size().tolist(), days.sum().tolist())
    assert "Not drawn: 3 rows" in explanation.to_html()


def test_timeline_aggregates_sparse_days_by_week():
    frame = parcels(180)
    (lane,) = get_dataset(nullbayes.explain(frame, "weight", detailed=True).chart("timeline"))
    assert {date.fromisoformat(day).weekday() for day in lane["period"]} == {0}
    assert (sum(lane["rows"]), sum(lane["missing"])) == (180, frame.weight.isna().sum())


@pytest.mark.parametrize("target", ["weight", "height"])
def test_profiles_count_each_value(result, target):
    frame, rows = parcels(), get_dataset(result.chart("profiles", column=target))
    for row in rows:
        column = frame[row["column"]]
        masks = {"(missing)": column.isna(), "(present)": column.notna()}
        is_missing = frame[target].isna()[masks.get(row["state"], column == row["state"])]
        assert (row["missing"], row["present"]) == (is_missing.sum(), (~is_missing).sum())
    assert len(rows) >= 6


def test_patterns_of_wide_table_use_top_columns():
    random = np.random.default_rng(0)
    frame = pd.DataFrame(random.random((2000, 40))).add_prefix("c").mask(lambda f: f < 0.1)
    chart = nullbayes.scan(frame, detailed=True).chart("patterns")
    names = list(dict.fromkeys(dot["key"][4:] for dot in get_dataset(chart, "extra")))
    assert [bar["rows"] for bar in get_dataset(chart)] == frame[
        names
    ].isna().value_counts().tolist()[:10]


@pytest.mark.parametrize("size", [2, 3, 25])
def test_clustering_is_average_linkage(size):
    distances = pdist(np.random.default_rng(size).random((size, 4)))

    def list_merge_heights(cluster):
        return [
            cluster.height,
            *(h for part in cluster.children if part.children for h in list_merge_heights(part)),
        ]

    root = cluster_by_average_linkage(squareform(distances))
    assert sorted(root.leaves) == list(range(size))
    assert sorted(list_merge_heights(root)) == approx(linkage(distances, "average")[:, 2])
