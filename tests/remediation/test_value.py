"""The `--value` option, checked against pandas."""

import numpy as np
import pytest
from pytest import approx

import nullbayes
from nullbayes.reporting.finding_messages import format_amount
from tests.remediation.cases import build_sales, get_largest_finding
from tests.stores import SOURCE_KINDS, save_table, save_tables


@pytest.mark.parametrize("kind", SOURCE_KINDS)
def test_finding_has_its_sum_and_its_rows_without_a_value(tables, tmp_path, kind):
    frame = build_sales()
    row_values = frame.qty * frame.price
    (table,) = tables("fixes", save_table(frame, tmp_path, kind), "--value", "qty * price").values()
    result = {f["columns"][0]: f for f in table["fixes"] + table["rules"]}
    assert set(result) == {"postcode", "phone", "price"}
    for column, finding in result.items():
        values = row_values[frame[column].isna()]
        assert finding["value"] == approx(values.sum())
        assert finding["rows_without_value"] == values.isna().sum()
        assert finding["table_value"] == approx(row_values.sum())


def test_fixes_are_ranked_by_value_from_the_option_or_the_configuration(cli, tmp_path):
    source = save_tables(
        {"sales": build_sales(), "other": build_sales()[["id", "phone"]]}, tmp_path, "duckdb"
    )
    config, marks = tmp_path / "c.toml", '[tables.sales]\nbroken = ["postcode", "phone"]\n'

    def list_top_columns(*options):
        document = cli("fixes", source, "--config", config, *options, "--format", "json").json
        columns = {f["id"]: f["columns"][0] for t in document["tables"] for f in t["fixes"]}
        return [columns[entry["id"]] for entry in document["ranking"] if entry["table"] == "sales"][
            :2
        ]

    config.write_text(marks)
    assert list_top_columns() == ["postcode", "phone"]
    assert list_top_columns("--value", "qty * price") == ["phone", "postcode"]
    config.write_text(marks + 'value = "price"')
    assert list_top_columns() == ["phone", "postcode"]
    assert list_top_columns("--value", "qty") == ["postcode", "phone"]


def test_terminal_shows_the_value_of_a_fix(cli, tmp_path):
    frame = build_sales().assign(price=lambda data: data.price.where(data.price.isna(), 1000))
    source, missing = save_table(frame, tmp_path, "parquet"), frame.price[frame.postcode.isna()]
    prose = cli("scan", source, "--value", "price").prose
    assert f" {missing.count()}k of 1.18M in price" in prose
    assert f"besides {missing.isna().sum()} row" in prose
    assert "price is missing in all of its rows" in prose


def test_sum_excludes_placeholders_nan_and_infinity(tmp_path):
    frame = build_sales().assign(weight=[2.0, -999, np.inf] * 400)
    result = nullbayes.scan(save_table(frame, tmp_path, "duckdb"), value="weight", missing=-999)
    price, values = (
        get_largest_finding(result, "postcode").price,
        frame.weight[frame.postcode.isna()],
    )
    assert (price.value, price.rows_without_value, price.total) == (
        2 * sum(values == 2),
        sum(values != 2),
        800,
    )


@pytest.mark.parametrize("kind", ["duckdb", "sqlite"])
@pytest.mark.parametrize(
    ("measure", "message"),
    [
        ('qty * "prise"', "Did you mean 'price'"),
        ("sum(price)", "an expression for one row"),
        ("channel", "is not numeric"),
        ("qty *", "not valid SQL"),
        ("DELETE FROM t", "an expression for one row"),
    ],
)
def test_invalid_value_expression_is_rejected(cli, tmp_path, kind, measure, message):
    result = cli("fixes", save_table(build_sales(50), tmp_path, kind), "--value", measure)
    assert (result.code, message in result.err) == (2, True), result.err


def test_amounts_have_three_significant_digits():
    values = [0, 0.256, 12.34, 999.6, 9_876, 12_600, 999_700, -1_463_000, 2.5e15]
    expected = ["0", "0.256", "12.3", "1,000", "9,876", "12.6k", "1M", "-1.46M", "2,500T"]
    assert list(map(format_amount, values)) == expected
