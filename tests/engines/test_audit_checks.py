"""Placeholder, freshness and segment checks give the same results on every engine."""

import pandas as pd
import pyarrow as pa

from nullbayes.sources.databases.servers.address import get_password_variable
from tests.auditing.shop import format_day, generate_orders, mask_cells
from tests.engines.engines import PASSWORD

TYPES = {"id": pa.int64(), "at": pa.timestamp("us"), "total": pa.float64()}


def test_audit_reports_rate_placeholder_and_freshness_findings(engine, cli, tmp_path, monkeypatch):
    last_day = generate_orders(15, 200)
    last_day = mask_cells(last_day, ["email"], last_day.channel == "app").assign(city="  ")
    frame = pd.concat([*(generate_orders(day, 200) for day in range(15)), last_day])
    schema = pa.schema([(name, TYPES.get(name, pa.string())) for name in frame])
    engine.save("audited", pa.Table.from_pandas(frame, schema))
    config = tmp_path / "nullbayes.toml"
    options = "--table", "audited", "--time-column", "at", "--config", config
    created = cli("init", engine.source, *options)
    assert created.code == 0, created.err
    if variable := get_password_variable(engine.source):
        assert variable in created.out
        monkeypatch.setenv(variable, PASSWORD)
    config.write_text(config.read_text().replace("time_column", "freshness = '1d'\ntime_column"))

    result = cli("audit", "--config", config, "--format", "json")
    assert result.code == 1, result.err
    findings_by_kind = {finding["kind"]: finding for finding in result.json["findings"]}
    assert findings_by_kind.keys() == {"rate", "placeholders", "stale"}
    assert findings_by_kind["rate"]["conditions"] == [
        {"column": "channel", "op": "=", "value": "app"}
    ]
    assert (findings_by_kind["rate"]["since"], findings_by_kind["rate"]["rate"]) == (
        format_day(15),
        last_day.email.isna().mean(),
    )
    assert result.json["tables"][0]["missing"] == frame.isna().sum().to_dict()
