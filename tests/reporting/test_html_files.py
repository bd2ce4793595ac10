"""The content of HTML reports, their output paths and the asset cache."""

import re
import subprocess
import sys

import pandas as pd
import pytest

import nullbayes
from nullbayes.reporting.html.cache import get_or_create_cached, load_vega_script
from tests.reporting.pages import parcels
from tests.stores import build_database, save_table


def remove_times(page):
    """Return the page without the time at which it was rendered."""
    return re.sub(r'<time .*?</time>|data-page=".*?"', "", page)


def test_report_has_no_row_data_and_size_is_independent_of_row_count():
    small, large = (nullbayes.scan(parcels(rows), detailed=True) for rows in (3000, 60_000))
    assert any(finding.examples for finding in small.findings)
    assert "private-" not in small.to_html()
    assert "private-" not in nullbayes.explain(parcels(), "weight", all=True).to_html()
    sizes_without_vega = [
        len(result.to_html()) - len(load_vega_script()) for result in (small, large)
    ]
    assert sizes_without_vega[1] < 1.3 * sizes_without_vega[0]


def test_report_omits_rare_values():
    frame = parcels()
    frame.loc[frame.weight.isna().idxmax(), "carrier"] = "Ada's own van"
    page = nullbayes.explain(frame, "weight", all=True).to_html()
    assert '"road"' in page
    assert "own van" not in page


@pytest.mark.parametrize("command", ["scan", "fixes", "explain", "evaluate"])
@pytest.mark.parametrize("name", ["data.html", "link.html", "model.json", "no/page.html", "."])
def test_invalid_html_path_is_rejected_before_counting(cli, tmp_path, monkeypatch, command, name):
    source, model = tmp_path / "data.html", tmp_path / "model.json"
    source.write_text("a,b\n1,x\n,y\n2,x\n")
    model.write_text("{}")
    (tmp_path / "link.html").symlink_to(source)
    monkeypatch.delattr(
        "nullbayes.sources.databases.duckdb.engine.DuckDBEngine.iter_integer_batches"
    )
    monkeypatch.delattr("nullbayes.sources.base.Source.iter_integer_batches")
    options = {"explain": ["--column", "a"], "evaluate": ["--target", "b"]}.get(command, [])
    result = cli(command, source, *options, "--html", tmp_path / name)
    assert (result.code, result.out) == (2, "")
    assert str(tmp_path) in result.err
    assert (source.read_text(), model.read_text()) == ("a,b\n1,x\n,y\n2,x\n", "{}")


def test_save_html_rejects_input_paths(tmp_path):
    source, config = save_table(parcels(300), tmp_path, "csv"), tmp_path / "config.html"
    config.write_text("format = 1\n")
    model = tmp_path / "model.html"
    nullbayes.train(source, "carrier", model=model)
    for result, path in (
        (nullbayes.scan(source, config=config), config),
        (nullbayes.cooccur(source), source),
        (nullbayes.evaluate(source, model), model),
    ):
        with pytest.raises(nullbayes.UsageError, match="an input"):
            result.save_html(path)


def test_html_option_replaces_previous_report_without_changing_stdout(cli, tmp_path):
    command, page = (
        ["scan", save_table(parcels(300), tmp_path, "csv"), "--format", "json"],
        tmp_path / "out",
    )
    assert cli(*command, "--html", page).json == cli(*command).json
    first = page.read_text()
    page.write_text("<!DOCTYPE html> older")
    assert cli(*command, "--html", page).code == 0
    assert remove_times(page.read_text()) == remove_times(first)


@pytest.mark.parametrize(
    ("values", "headline"),
    [
        ([], "No rows"),
        ([1, 2], "Nothing to fix"),
        ([None, None], "1 thing to look"),
        ([1, None], "1 thing to look"),
    ],
)
def test_trivial_table_has_expected_headline(values, headline):
    frame = pd.DataFrame({"a": pd.array(values, "Int64")})
    assert headline in nullbayes.scan(frame, detailed=True).to_html()
    page = nullbayes.explain(frame, "a", detailed=True).to_html()
    assert f"{values.count(None)} of {len(values)} rows" in page


def test_report_lists_unreadable_table(cli, tmp_path):
    script = "CREATE TABLE t AS SELECT 1 a; CREATE VIEW broken AS SELECT * FROM gone;"
    result = cli(
        "scan", build_database(tmp_path / "s.sqlite", script), "--html", tmp_path / "page.html"
    )
    page = (tmp_path / "page.html").read_text()
    assert result.code == 3
    assert "<b>broken</b>" in page
    assert "Nothing to fix" not in page


def test_findings_survive_failure_of_detail_queries(monkeypatch):
    def fail(*_):
        raise nullbayes.SourceError("The query timed out.")

    monkeypatch.setattr("nullbayes.diagnostics.table_detail.count_by_day", fail)
    result = nullbayes.scan(parcels(300), detailed=True)
    assert result.to_dict() == nullbayes.scan(parcels(300)).to_dict()
    assert "The query timed out." in result.to_html()


def test_cache_is_invalidated_by_source_change_and_tolerates_invalid_directory(
    tmp_path, monkeypatch
):
    source, versions = tmp_path / "source", iter("abcd")
    source.write_text("one")

    def load_asset(directory):
        monkeypatch.setenv("XDG_CACHE_HOME", str(directory))
        return get_or_create_cached("part", "altair", [source], lambda: next(versions))

    assert [load_asset(tmp_path), load_asset(tmp_path)] == ["a", "a"]
    source.write_text("longer")
    assert [load_asset(tmp_path), load_asset(source), load_asset(source)] == ["b", "c", "d"]


def test_chart_libraries_are_imported_only_on_cache_miss(tmp_path):
    source = save_table(parcels(300), tmp_path, "csv")
    page = nullbayes.scan(source).to_html()
    # This process may have its templates in memory already, and so leave the cache unfilled.
    first = "import sys, nullbayes; nullbayes.scan(sys.argv[1]).to_html()"
    subprocess.run([sys.executable, "-c", first, source], check=True)
    program = (
        "import sys, nullbayes; result = nullbayes.scan(sys.argv[1]); repr(result)\n"
        "assert not {'altair', 'jinja2', 'vl_convert'} & sys.modules.keys()\n"
        "result.save_html(sys.argv[2])\n"
        "assert not {'altair', 'vl_convert'} & sys.modules.keys()"
    )
    subprocess.run([sys.executable, "-c", program, source, tmp_path / "page.html"], check=True)
    assert remove_times((tmp_path / "page.html").read_text(encoding="utf-8")) == remove_times(page)


def test_card_with_a_hidden_value_has_no_verdict_buttons(tmp_path):
    """`mark` refuses such a finding, and would then record none of the page's verdicts."""
    frame = parcels()[["carrier", "weight", "price"]].rename(columns={"carrier": "email"})
    source = save_table(frame.assign(email=frame.email + "@example.com"), tmp_path, "parquet")
    for show_values in (False, True):
        result = nullbayes.scan(source, show_values=show_values)
        finding = next(
            f
            for f in result.findings
            if f.columns == ("weight",) and f.inside and f.conditions[0].column == "email"
        )
        assert (f'value="{finding.id}=intended"' in result.to_html()) == show_values
