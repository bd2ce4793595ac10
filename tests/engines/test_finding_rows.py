"""Prices and `rows` on each engine, by the command that a scan prints."""

import pandas as pd
import pyarrow as pa
from pytest import approx

import nullbayes
from tests.engines.engines import ENCODED_PASSWORD, PASSWORD
from tests.remediation.cases import (
    build_sales,
    extract_commands,
    get_largest_finding,
    parse_shell_arguments,
)


def test_printed_command_omits_password_and_exports_rows(engine, cli, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    frame = build_sales()
    table = engine.save("priced_sales", pa.Table.from_pandas(frame, preserve_index=False))
    result = nullbayes.fixes(engine.source, table=table, value="qty * price")
    finding, missing_rows = get_largest_finding(result, "postcode"), frame[frame.postcode.isna()]
    assert finding.price.value == approx((missing_rows.qty * missing_rows.price).sum())

    assert ENCODED_PASSWORD not in repr(result) + result.to_html()
    if ENCODED_PASSWORD in engine.source:
        assert engine.password_variable in repr(result)
        monkeypatch.setenv(engine.password_variable, PASSWORD)
    (command,) = (c for c in extract_commands(repr(result)) if finding.id in c)
    assert cli(*parse_shell_arguments(command)).code == 0
    assert sorted(pd.read_csv(f"{finding.id}.csv").id) == list(missing_rows.id)
