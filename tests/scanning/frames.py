"""Helpers that build small tables and scan them."""

import numpy as np
import pandas as pd

import nullbayes

ROW_COUNT = 2400


def build_readings(is_missing):
    values = np.random.default_rng(1).normal(50, 9, len(is_missing)).round(2)
    return pd.Series(values).mask(np.asarray(is_missing))


def draw_mask(rate, seed=0, row_count=ROW_COUNT):
    return np.random.default_rng(seed).random(row_count) < rate


def scan_findings(source, **options):
    """Return the findings, largest first."""
    return sorted(nullbayes.fixes(source, **options).findings, key=lambda f: -f.cells)


def list_condition_tuples(finding):
    return [(c.column, c.op, c.value) for c in finding.conditions]
