"""On random tables of awkward columns, each cell has one finding, whose query selects its rows."""

import numpy as np
import pandas as pd
import pytest

import nullbayes
from tests.oracles import assert_cells_attributed
from tests.stores import save_table


def generate_awkward_table(seed):
    rng = np.random.default_rng(seed)
    row_count = int(rng.choice([1, 3, 12, 90, 700]))
    n, days = (
        np.arange(row_count),
        pd.Series(pd.date_range("2019-11-20", periods=row_count, freq="17h")),
    )

    def draw_from(*values):
        return rng.choice(np.array(values, object), row_count).tolist()

    columns = {
        "id": n, "at": days, "year": days.dt.year, "month": days.dt.month, "day": rng.integers(0, 33, row_count),
        "period": days.dt.strftime("%Y-%m"), "iso": days.dt.strftime("%Y-%m-%d"), "clock": days.dt.strftime("%H:%M"),
        "packed": days.dt.strftime("%Y%m%d").astype(int), "epoch": 1_700_000_000 + n * 3600, "hour": n % 24,
        "kind": draw_from("a", "b", "it's", "No"), "flag": draw_from(True, False), "site": (n % 7).astype(str),
        "blank": draw_from("", " ", "x", "N/A"), "only blank": [""] * row_count, "one": [1] * row_count,
        "reading": np.where(rng.random(row_count) < 0.1, -200, rng.normal(20, 3, row_count).round(1)),
        "huge": draw_from(-(2**63), 2**63 - 1, 0, 5), "tiny": draw_from(1e-300, 0.0, 1e300, np.inf, -0.5),
        "phone1": draw_from(*"abcdefghijkl"), "phone2": draw_from(*"abcdefghijkl"), "count": rng.poisson(1, row_count),
    }  # fmt: skip
    frame = pd.DataFrame(columns).convert_dtypes()
    frame = frame[rng.permutation(frame.columns)[: rng.integers(1, len(columns))]]
    original = frame.copy()
    for name in frame:
        other = original[rng.choice(original.columns)]
        value = other.iloc[rng.integers(row_count)]
        shapes = [
            n < 0,
            n < 0,
            rng.random(row_count) < rng.random(),
            other == value,
            other >= value,
            n // 9 % 4 == 1,
            n >= 0,
        ]
        frame[name] = frame[name].mask(np.asarray(shapes[rng.integers(len(shapes))], bool))
    return frame


@pytest.mark.parametrize("seed", range(24))
def test_each_cell_belongs_to_one_finding(tmp_path, seed):
    path = save_table(generate_awkward_table(seed), tmp_path, ["duckdb", "sqlite"][seed % 2])
    result = nullbayes.fixes(path, all=True, show_values=True)
    assert (result.errors, "Why" in repr(result)) == ((), bool(result.findings))
    assert_cells_attributed(path, result.to_dict()["tables"][0])
