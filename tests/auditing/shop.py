"""Generates a table of orders that grows daily, and runs audits on it."""

import zlib
from datetime import date, timedelta
from functools import cache

import numpy as np
import pandas as pd

from tests.stores import save_table

START = date(2024, 1, 1)
MISSING_RATES = {"email": 0.02, "phone": 0.08, "city": 0.08, "total": 0.01}
DATED_CONFIG = '[tables.orders]\ntime_column = "at"\n'


def format_day(day):
    """Return the ISO date of the day with index `day`."""
    return str(START + timedelta(days=day))


def generate_orders(day, rows=1000, **rates):
    """Return one day's orders. `rates` override the missing rates of columns."""
    return _generate_cached_orders(day, rows, **rates).copy()


@cache
def _generate_cached_orders(day, rows, **rates):
    rng = np.random.default_rng(day)
    seconds = pd.to_timedelta(rng.integers(86_400, size=rows), "s")
    frame = pd.DataFrame(
        {
            "id": day * 10_000 + np.arange(rows),
            "at": pd.Timestamp(format_day(day)) + seconds,
            "channel": rng.choice(["web", "app", "shop"], rows),
            "email": "a@example.com",
            "phone": "555",
            "city": "Oslo",
            "total": rng.random(rows),
        }
    )
    for column, rate in (MISSING_RATES | rates).items():
        draws = np.random.default_rng([day, zlib.crc32(column.encode())]).random(rows)
        frame[column] = frame[column].mask(draws < rate)
    return frame


def mask_cells(frame, columns, row_mask):
    """Return `frame` with `columns` set to NULL in the rows of `row_mask`."""
    return frame.assign(**{column: frame[column].mask(row_mask) for column in columns})


class Shop:
    """A source, its configuration and its history in one directory."""

    def __init__(self, directory, cli):
        self.directory = directory
        self.cli = cli
        self.kind = "parquet"
        self.config = directory / "nullbayes.toml"
        self.history = directory / "nullbayes.history.sqlite"
        self.days = []

    def configure(self, text=""):
        name = "store.duckdb" if self.kind == "duckdb" else f"orders.{self.kind}"
        self.config.write_text(f'source = "{name}"\n{text}', encoding="utf-8")

    def append_rows(self, *frames):
        self.days += frames
        self.source = save_table(pd.concat(self.days), self.directory, self.kind, "orders")
        return self

    def replace(self, frame):
        self.days = []
        return self.append_rows(frame)

    def start(self, days=30, text=DATED_CONFIG):
        """Write the configuration `text` and `days` healthy days."""
        self.configure(text)
        return self.append_rows(*map(generate_orders, range(days)))

    def run(self, *arguments):
        return self.cli(*arguments, "--config", self.config)

    def audit(self, exit_code):
        """Run an audit, assert its `exit_code`, and return its findings."""
        result = self.run("audit", "--format", "json")
        assert result.code == exit_code, result.out + result.err
        return result.json["findings"]

    def summarize_audit(self, exit_code):
        """Like `audit`, but return only each finding's state, kind and columns."""
        return [(f["state"], f["kind"], *f["columns"]) for f in self.audit(exit_code)]
