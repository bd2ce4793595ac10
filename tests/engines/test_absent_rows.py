"""Each engine counts absent rows, and runs the query that lists their keys."""

import pyarrow as pa

from nullbayes.subgroups import sampler
from tests.grains.panels import build_panel, find_absent_rows, select_gap


def test_query_lists_the_absent_keys(engine, monkeypatch):
    monkeypatch.setattr(sampler, "_ROW_COUNT_BOUNDS", (450, 450))  # so the engine has to count
    frame = build_panel(periods=100, store_count=8)
    frame = frame[(frame.store != "S01") | (frame.day.dt.day_of_week != 2)]
    gaps = [select_gap(frame, 36, 4), select_gap(frame, 50, 12, ["S07"])]
    frame = frame.assign(day=frame.day.dt.date)
    types = {"day": pa.date32(), "store": pa.string(), "orders": pa.int64()}
    rows = pa.Table.from_pandas(frame[~(gaps[0] | gaps[1])], pa.schema(types), False)
    findings = find_absent_rows(engine.source, table=engine.save("daily_sales", rows))
    for finding, gap in zip(findings, gaps, strict=True):
        actual = sorted((store, str(day)) for store, day in engine.run(finding.query))
        assert actual == sorted((row.store, str(row.day)) for row in frame[gap].itertuples())
