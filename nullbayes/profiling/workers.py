"""Worker processes that prefetch results for a database with many tables.

With many small tables, Python's single core is the bottleneck. Workers take tables from the end of
the list while the main process starts at the front, and it computes any result that is not ready in
time. `multiprocessing` is unsuitable: it either forks DuckDB's threads or imports the caller's
script again.
"""

import gc
import os
import pickle
import sys
import tempfile
import threading
from collections.abc import Callable, Iterator
from contextlib import ExitStack, contextmanager, suppress
from pathlib import Path
from typing import IO
lazy import subprocess

from nullbayes.core.logs import tolerate
from nullbayes.sources.session import SourceSession, open_session
lazy from nullbayes.sql.relation import Relation

type TableJobFactory[T] = Callable[[SourceSession], Callable[[Relation], T]]

_TABLES_PER_PROCESS = 30  # for fewer, starting a process costs more than it saves
_MAX_PROCESSES = 4


@contextmanager
def prefetch_in_subprocesses[T](
    session: SourceSession, job: TableJobFactory[T]
) -> Iterator[dict[str, T]]:
    """Yield a dictionary that workers fill with results by table name.

    `job` and its results must be picklable. The workers are killed when the context exits.
    """
    results: dict[str, T] = {}
    worker_count = _choose_process_count(session) - 1
    options = {**session.options, "progress": False, "threads": 1}
    with ExitStack() as cleanup:
        for worker_index in range(worker_count):
            task = (
                session.source.reopen_path,
                options,
                job,
                session.table_names[::-1][worker_index::worker_count],
            )
            with tolerate("start a worker process", OSError):
                cleanup.enter_context(_run_worker(pickle.dumps(task), results))
        yield results


def _choose_process_count(session: SourceSession) -> int:
    is_python = Path(sys.executable or "").name.lower().startswith("python")
    if not (is_python and session.source.reopen_path) or session.options.get("memory_limit"):
        return 1
    core_count = os.process_cpu_count()
    useful_count = len(session.table_names) // _TABLES_PER_PROCESS
    return max(
        min(session.options.get("threads") or core_count or 1, useful_count, _MAX_PROCESSES), 1
    )


@contextmanager
def _run_worker[T](task: bytes, results: dict[str, T]) -> Iterator[None]:
    def collect_results() -> None:
        assert process.stdin and process.stdout
        # EOFError is the normal end of the stream, when the worker exits or is killed.
        with (
            tolerate("read from a worker process", OSError, pickle.UnpicklingError),
            suppress(EOFError),
            process.stdin,
            process.stdout,
        ):
            process.stdin.write(task)
            process.stdin.flush()
            while True:
                name, result = pickle.load(process.stdout)
                results[name] = result

    # A killed worker can't clean up, so its temporary files go into a directory that we remove.
    with tempfile.TemporaryDirectory(prefix="nullbayes-") as temp_directory:
        environment = {
            "PYTHONPATH": os.pathsep.join(sys.path),
            "TMPDIR": temp_directory,
            "OMP_NUM_THREADS": "1",
        }
        process = subprocess.Popen(
            [sys.executable, "-P", "-m", __name__],
            stdin=subprocess.PIPE,
            stdout=subprocess.PIPE,
            stderr=subprocess.DEVNULL,
            env=os.environ | environment,
        )
        collector = threading.Thread(target=collect_results, daemon=True)
        try:
            collector.start()
            yield
        finally:
            process.kill()
            process.wait()
            collector.join()


def _serve_tasks(task_stream: IO[bytes], result_stream: IO[bytes]) -> None:
    path, options, job, names = pickle.load(task_stream)
    with open_session(path, options) as session:
        process_table, session.table_names = job(session), names

        def send_result(relation: Relation) -> None:
            result_stream.write(pickle.dumps((relation.table.name, process_table(relation))))
            result_stream.flush()

        session.map_tables(send_result)


if __name__ == "__main__":
    gc.set_threshold(200_000)
    _serve_tasks(sys.stdin.buffer, sys.stdout.buffer)
