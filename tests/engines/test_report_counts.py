"""The counts behind the HTML report's charts are the same on every engine."""

import pyarrow as pa

import nullbayes
from tests.reporting.pages import parcels


def test_timeline_and_profile_counts_match_pandas(engine):
    frame = parcels(600).drop(columns="note").astype({"sent": "datetime64[us]"})
    table = engine.save("parcels", pa.Table.from_pandas(frame.astype({"carrier": object})))
    result = nullbayes.scan(engine.source, table=table, follow_keys=False, detailed=True)

    lanes = {lane["names"]: lane for lane in result.chart("timeline").datasets["rows"]}
    days = frame.weight.isna().groupby(frame.sent)
    assert lanes["weight"]["period"] == [str(day.date()) for day in days.groups]
    assert lanes["weight"]["missing"] == days.sum().tolist()

    states = result.chart("profiles", column="weight").datasets["rows"]
    missing_by_carrier = {
        row["state"]: row["missing"] for row in states if row["column"] == "carrier"
    }
    assert missing_by_carrier == frame.weight.isna().groupby(frame.carrier).sum().to_dict()
