"""Measures the time and peak memory of commands, and prints Markdown tables."""

import os
import statistics
import subprocess
import sys
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass
from pathlib import Path

ROOT = Path(__file__).parent.parent
INPUTS = Path(os.environ.get("NULLBAYES_BENCHMARK_INPUTS", ROOT / "build" / "benchmarks"))
DATA = ROOT.parent / "shared" / "data"
# Commands import this checkout from any working directory, and leave the user's scan cache alone.
_OVERRIDES = {
    "PYTHONPATH": str(ROOT),
    "NULLBAYES_SCAN_CACHE": str(INPUTS.absolute() / "scan-cache"),
}

Command = Sequence[str | Path]


@dataclass(frozen=True)
class Timing:
    """The wall time and peak memory of a command."""

    seconds: float
    megabytes: float  # peak resident memory
    cpu_seconds: float

    def __str__(self) -> str:
        return f"{self.seconds:.2f} s, {self.megabytes:,.0f} MB"


@dataclass(frozen=True)
class Comparison:
    """The timings of a command and of the peer that it is compared with."""

    subject: Timing
    peer: Timing
    ratio: float  # the median, over the pairs, of the peer's time divided by the subject's

    def __str__(self) -> str:
        return f"{self.subject} | {self.peer} | {self.ratio:.2f}x"


def build_cli_command(*arguments: str | Path) -> Command:
    """Return the command that runs nullbayes with `arguments`."""
    return [sys.executable, "-m", "nullbayes", *arguments]


def format_flags(options: Mapping[str, object]) -> list[str]:
    """Return the command-line form of the keyword arguments `options`."""
    return [f"--{key}" if value is True else f"--{key}={value}" for key, value in options.items()]


def build_environment() -> dict[str, str]:
    """Return the environment variables of a measured command."""
    return {**os.environ, **_OVERRIDES}


def build_python_command(program: str, *arguments: str | Path) -> Command:
    """Return the command that runs the Python source `program` with `arguments`."""
    return [sys.executable, "-c", program, *arguments]


# A child's peak memory starts at its parent's, so a minimal launcher process spawns it.
_LAUNCHER = """
import os, sys, time
started = time.perf_counter()
silence = [(os.POSIX_SPAWN_OPEN, 1, os.devnull, os.O_WRONLY, 0)]
child = os.posix_spawnp(sys.argv[1], sys.argv[1:], os.environ, file_actions=silence)
_, status, usage = os.wait4(child, 0)
print(time.perf_counter() - started, usage.ru_maxrss, usage.ru_utime + usage.ru_stime)
sys.exit(os.waitstatus_to_exitcode(status))
"""


def time_command(command: Command, directory: Path = ROOT, expected_exit_code: int = 0) -> Timing:
    """Run `command` once and return its timing. Raise RuntimeError on another exit code."""
    process = subprocess.run(
        build_python_command(_LAUNCHER, *command),
        capture_output=True,
        text=True,
        cwd=directory,
        env=build_environment(),
    )
    if process.returncode != expected_exit_code:
        raise RuntimeError(f"{command[-3:]} exited with {process.returncode}: {process.stderr}")
    seconds, peak, cpu_seconds = map(float, process.stdout.split())
    return Timing(seconds, peak / (1 << 20 if sys.platform == "darwin" else 1 << 10), cpu_seconds)


def ensure_input(path: Path, build_command: Callable[[Path], Command]) -> Path:
    """Return `path`, first generating it atomically with `build_command` if it is absent."""
    if not path.exists():
        path.parent.mkdir(parents=True, exist_ok=True)
        time_command(build_command(temporary_path := path.with_name(f"draft-{path.name}")))
        temporary_path.rename(path)
    return path


def summarize_timings(timings: Sequence[Timing]) -> Timing:
    """Return the median time and the maximum memory of `timings`."""
    return Timing(
        statistics.median(t.seconds for t in timings),
        max(t.megabytes for t in timings),
        statistics.median(t.cpu_seconds for t in timings),
    )


@dataclass(frozen=True)
class Plan:
    """The number of timed runs of each command, and the scale factor for input sizes."""

    pairs: int = 3
    scale: float = 1

    def scale_size(self, size: int) -> int:
        """Return `size` times the scale factor, and at least 1."""
        return max(round(size * self.scale), 1)

    def measure(self, command: Command) -> Timing:
        """Run `command` `pairs` times and summarize the timings."""
        return summarize_timings([time_command(command) for _ in range(self.pairs)])

    def compare(self, subject: Command, peer: Command) -> Comparison:
        """Time the two commands alternately, after one run that warms the file cache."""
        time_command(subject)
        runs = [(time_command(subject), time_command(peer)) for _ in range(self.pairs)]
        ratio = statistics.median(
            peer_timing.seconds / subject_timing.seconds for subject_timing, peer_timing in runs
        )
        return Comparison(*map(summarize_timings, zip(*runs, strict=True)), ratio)


def print_row(*cells: object) -> None:
    """Print one row of a Markdown table."""
    print(f"| {' | '.join(map(str, cells))} |", flush=True)


def print_header(*titles: str) -> None:
    """Print the header of a Markdown table whose later columns are right-aligned."""
    print_row(*titles)
    print_row("---", *["--:"] * (len(titles) - 1))


def summarize_error(error: Exception) -> str:
    """Return the end of the last line of the message of `error`."""
    return str(error).strip().splitlines()[-1][-160:]
