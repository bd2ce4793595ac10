"""Helpers for tests that run another process."""

import sys
import time

# The child sets its limits itself: `preexec_fn` is unsafe with threads, such as Spark's client's.
_LAUNCHER = """
import ast, resource, runpy, signal, sys
signal.signal(signal.SIGINT, signal.default_int_handler)
for kind, size in ast.literal_eval(sys.argv.pop(1)):
    resource.setrlimit(kind, (size, size))
runpy.run_module("nullbayes", run_name="__main__")
"""


def build_command_line(*arguments, caps=()):
    """Return the argv that runs nullbayes under `caps`, pairs of a resource and its limit."""
    return [sys.executable, "-B", "-c", _LAUNCHER, repr(list(caps)), *map(str, arguments)]


def wait_until(predicate, timeout_seconds=30):
    """Poll `predicate` and return its first true result. Fail after `timeout_seconds`."""
    deadline = time.monotonic() + timeout_seconds
    while not (result := predicate()):
        assert time.monotonic() < deadline, f"Timed out after {timeout_seconds} s"
        time.sleep(0.05)
    return result
