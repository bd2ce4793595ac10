import os
from functools import partial

import pytest

from nullbayes.profiling import workers
from nullbayes.sources.session import open_session
from tests.processes import wait_until
from tests.stores import build_database


def rows_and_process(read, relation):
    return read.source.count_patterns(relation).row_count, os.getpid()


def job(read):
    return partial(rows_and_process, read)


@pytest.mark.parametrize("kind", ["duckdb", "sqlite"])
def test_other_processes_read_the_tables_with_the_same_options(tmp_path, monkeypatch, kind):
    monkeypatch.setattr(workers, "_TABLES_PER_PROCESS", 1)
    script = "".join(f"CREATE TABLE t{n} AS SELECT 0 AS a UNION SELECT {n};" for n in range(3))
    path = build_database(tmp_path / f"many.{kind}", script)
    with open_session(path, {"where": "a > 1", "threads": 2}) as read:
        with workers.prefetch_in_subprocesses(read, job) as done:
            wait_until(lambda: len(done) == 3)
        assert [(name, rows) for name, (rows, _) in done.items()] == [
            ("t2", 1),
            ("t1", 0),
            ("t0", 0),
        ]
        assert os.getpid() not in {process for _, process in done.values()}
