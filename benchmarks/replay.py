"""Replays real data day by day through `init` and nightly audits, and prints every notification.

    python -m benchmarks.replay [NAME...] [--nights N]

`init` sees the 60 days before the first night, and gets no options.
"""

import argparse
from collections import Counter
from dataclasses import dataclass
from datetime import date, timedelta
from pathlib import Path
from tempfile import TemporaryDirectory

import duckdb

import nullbayes
from benchmarks.harness import DATA, print_header, print_row
from nullbayes.reporting.audit_formats import format_alert_label

HISTORY_DAYS, NIGHTS = 60, 14


@dataclass(frozen=True)
class Table:
    """A data set to replay."""

    query: str
    time_column: str
    first_night: date


TABLES = {
    "weather_aus": Table(
        "FROM read_csv('{}/verdicts/weather_aus.csv.gz', nullstr = ['', 'NA'])",
        "Date",
        date(2015, 1, 1),
    ),
    "uci_air": Table("FROM '{}/verdicts/uci_air.csv.gz'", "Date", date(2004, 5, 20)),
    "pedestrian": Table(
        "FROM read_csv('{}/classic/pedestrian.csv', nullstr = ['', 'NA'])",
        "date_time",
        date(2016, 3, 1),
    ),
    "flights": Table("FROM '{}/flights/flights.parquet'", "time_hour", date(2013, 3, 2)),
}


def replay_table(name: str, nights: int) -> Counter[str]:
    """Audit the table `name` for `nights` nights. Return the counts of statuses and states."""
    table, event_counts = TABLES[name], Counter[str]()
    with (
        duckdb.connect() as full_database,
        duckdb.connect() as growing_database,
        TemporaryDirectory() as directory,
    ):
        full_database.execute(f"SET TimeZone = 'UTC'; CREATE TABLE t AS {table.query.format(DATA)}")

        def load_days(statement: str, first: date, last: date) -> None:
            days = f"FROM t WHERE {table.time_column}::DATE BETWEEN '{first}' AND '{last}'"
            growing_database.register("days", full_database.sql(days).to_arrow_table())
            growing_database.execute(f"{statement} FROM days")
            growing_database.unregister("days")

        start = table.first_night
        load_days(f"CREATE TABLE {name} AS", start - timedelta(HISTORY_DAYS), start - timedelta(1))
        config = nullbayes.init(growing_database, {"history": Path(directory, "history")}).config
        for day in (start + timedelta(night) for night in range(nights)):
            load_days(f"INSERT INTO {name}", day, day)
            result = nullbayes.audit(config, growing_database)
            changed_alerts = [alert for alert in result.findings if alert.state != "ongoing"]
            event_counts.update(
                [
                    result.status,
                    *(alert.state for alert in changed_alerts),
                    *["notice"] * bool(changed_alerts),
                ]
            )
            for alert in changed_alerts:
                print(
                    f"{name} {day} {format_alert_label(alert)} {alert.id}: {alert.message}",
                    flush=True,
                )
    return event_counts


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("names", nargs="*", help=f"of {', '.join(TABLES)}; all by default")
    parser.add_argument("--nights", type=int, default=NIGHTS)
    arguments = parser.parse_args()
    counts = {name: replay_table(name, arguments.nights) for name in arguments.names or TABLES}
    print()
    print_header(
        "table", "nights that pass", "that fail", "with a notice", "new findings", "resolved"
    )
    for name, event_counts in counts.items():
        print_row(
            name, *(event_counts[key] for key in ("pass", "fail", "notice", "new", "resolved"))
        )
