"""Builds regular series, and reads the absent rows that a scan finds in them."""

import numpy as np
import pandas as pd

import nullbayes


def build_panel(frequency="D", periods=180, store_count=6, start="2026-01-05", **options):
    """Return one row per store and time, with a count that is never small."""
    times = pd.date_range(start, periods=periods, freq=frequency, **options)
    stores = [f"S{number:02}" for number in range(1, store_count + 1)]
    frame = pd.MultiIndex.from_product([times, stores], names=["day", "store"]).to_frame(
        index=False
    )
    return frame.assign(orders=np.random.default_rng(0).integers(40, 400, len(frame)))


def select_gap(frame, first_step, step_count, stores=None):
    """Return the rows in some consecutive times, of `stores` or else of all."""
    steps = frame.day.rank(method="dense") - 1
    is_in_gap = steps.between(first_step, first_step + step_count - 1)
    return is_in_gap & frame.store.isin(stores) if stores else is_in_gap


def find_absent_rows(source, **options):
    """Return the findings about absent rows, in rank order."""
    findings = nullbayes.fixes(source, examples=0, **options).findings
    return [finding for finding in findings if finding.kind == "absent_rows"]


def summarize(findings):
    """Return the sorted verdict and row count of each finding."""
    return sorted((finding.verdict.value, finding.rows) for finding in findings)
