"""Concurrent edits of one configuration file all survive."""

import threading
from concurrent.futures import ThreadPoolExecutor
from contextlib import suppress

import numpy as np
import pandas as pd

import nullbayes
from nullbayes.api.audits import init as init_api
from nullbayes.api.remediation import mark_file
from nullbayes.config.loading import load_config
from tests import stores


def save_source(directory):
    random = np.random.default_rng(0)
    frame = pd.DataFrame({"kind": random.choice([*"abc"], 600), "x": 1, "y": 2})
    frame = frame.assign(x=frame.x.mask(frame.kind == "a"), y=frame.y.mask(frame.kind == "b"))
    source = stores.save_table(frame, directory, "sqlite")
    return source, [finding.id for finding in nullbayes.fixes(source).findings]


def count_marks(config):
    return len(load_config(config).config.to_settings().get_table_settings("t").marks)


def test_two_concurrent_marks_are_both_kept(monkeypatch, tmp_path):
    (source, ids), config = save_source(tmp_path), tmp_path / "marks.toml"
    barrier, add_mark = threading.Barrier(2), mark_file.add_mark

    def wait_for_other_writer(*arguments):
        # Without the lock, both writers meet here after reading the same text.
        with suppress(threading.BrokenBarrierError):
            barrier.wait(timeout=1)
        return add_mark(*arguments)

    monkeypatch.setattr(mark_file, "add_mark", wait_for_other_writer)
    with ThreadPoolExecutor(2) as pool:
        list(
            pool.map(
                lambda finding_id: nullbayes.mark(source, finding_id, intended=True, config=config),
                ids,
            )
        )
    assert count_marks(config) == 2
    assert not list(tmp_path.glob("*.lock"))


def test_init_keeps_a_mark_that_is_added_while_it_runs(monkeypatch, tmp_path):
    (source, ids), config = save_source(tmp_path), tmp_path / "marks.toml"
    open_session = init_api.open_session

    def mark_then_read(*arguments):
        nullbayes.mark(source, ids[0], intended=True, config=config)
        return open_session(*arguments)

    monkeypatch.setattr(init_api, "open_session", mark_then_read)
    nullbayes.init(source, config)
    assert count_marks(config) == 1
