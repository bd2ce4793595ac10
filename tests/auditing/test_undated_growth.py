"""Tables without a time column, whose new rows show only in the difference of two runs."""

import numpy as np
import pandas as pd
import pytest

import nullbayes
from tests.auditing.shop import mask_cells

ROW_COUNT = 100_000


def generate_rows(seed, row_count=200, email_rate=0.1):
    rng = np.random.default_rng(seed)
    return pd.DataFrame(
        {
            "channel": pd.Categorical.from_codes(rng.integers(3, size=row_count), list("abc")),
            "email": np.where(rng.random(row_count) < email_rate, np.nan, rng.random(row_count)),
            "phone": np.where(rng.random(row_count) < 0.05, np.nan, rng.random(row_count)),
        }
    )


class GrowingTable:
    def __init__(self, directory):
        self.config = {"history": str(directory / "history.sqlite")}
        self.frame = generate_rows(0, ROW_COUNT)
        assert self.audit_rows() == []

    def audit_rows(self, *new_rows):
        self.frame = pd.concat([self.frame, *new_rows], ignore_index=True)
        result = nullbayes.audit(self.config, self.frame)
        assert not result.errors
        return [finding for finding in result.findings if finding.kind != "stalled"]

    def list_states(self, *new_rows):
        return [(finding.state, *finding.columns) for finding in self.audit_rows(*new_rows)]


@pytest.fixture
def table(tmp_path):
    return GrowingTable(tmp_path)


@pytest.mark.parametrize("healthy_run_count", [0, 3])
@pytest.mark.parametrize("rate", [1, 0.95])
def test_loss_in_new_rows_fails_on_the_first_night(table, healthy_run_count, rate):
    for seed in range(healthy_run_count):
        assert table.audit_rows(generate_rows(seed + 1)) == []
    new_rows = generate_rows(10, email_rate=rate)
    (finding,) = table.audit_rows(new_rows)
    assert (finding.kind, finding.severity, finding.conditions) == ("rate", "fail", ())
    assert finding.rate == new_rows.email.isna().mean()
    assert "of the new rows" in finding.message
    assert table.list_states() == [("ongoing", "email")]
    assert table.list_states(generate_rows(11, email_rate=rate)) == [("ongoing", "email")]
    assert table.list_states(generate_rows(12)) == [("resolved", "email")]


def test_columns_lost_in_the_same_new_rows_make_one_finding(table):
    new_rows = generate_rows(1).assign(email=np.nan, phone=np.nan)
    assert table.list_states(new_rows) == [("new", "email", "phone")]


def test_loss_in_new_rows_names_its_segment(table):
    new_rows = generate_rows(1, 600)
    (finding,) = table.audit_rows(mask_cells(new_rows, ["phone"], new_rows.channel != "a"))
    assert [(c.column, c.values) for c in finding.conditions] == [("channel", ("b", "c"))]


def test_backfill_resolves_the_finding(table):
    assert table.list_states(generate_rows(1, email_rate=1)) == [("new", "email")]
    table.frame.loc[ROW_COUNT:, "email"] = generate_rows(1).email.to_numpy()
    assert table.list_states() == [("resolved", "email")]


def test_accepted_loss_in_new_rows_stays_quiet(table):
    assert table.list_states(generate_rows(1, email_rate=1)) == [("new", "email")]
    nullbayes.accept(table.config)
    assert [table.audit_rows(generate_rows(seed, email_rate=1)) for seed in (2, 3)] == [[], []]


def test_replaced_table_of_varying_size_passes(table):
    for seed in range(1, 9):
        table.frame = generate_rows(seed, ROW_COUNT + 150 * seed)
        assert table.audit_rows() == []
