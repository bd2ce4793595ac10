"""Imports the modules of later stages while the database is busy on the other core."""

from collections.abc import Sequence
from concurrent.futures import Future, wait
from importlib import import_module

_SLOW_TASK_SECONDS = 0.002

_scheduled_modules = iter(list[str]())


def schedule_imports(module_names: Sequence[str]) -> None:
    """Have `import_until_done` import these modules, in this order."""
    global _scheduled_modules
    _scheduled_modules = iter(module_names)


def import_until_done[T](future: Future[T]) -> T:
    """Return the result of `future`, and import scheduled modules while it is pending."""
    while wait([future], _SLOW_TASK_SECONDS).not_done and (name := next(_scheduled_modules, None)):
        import_module(name)
    return future.result()
