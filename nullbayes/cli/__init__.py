"""The command line, which parses options, calls the API and prints the result."""

import gc
import io
import os
import signal
import sys
import traceback

import click

from nullbayes.cli import agents, analysis, audits, classifiers, lineage, remediation
from nullbayes.cli.help import SectionedHelpGroup
from nullbayes.cli.options import CommandFunction
from nullbayes.cli.output import print_diagnostic
from nullbayes.core.errors import NullbayesError

# The function `run_NAME` implements the command NAME.
_COMMANDS_BY_HEADING: frozendict[str, tuple[CommandFunction, ...]] = frozendict(
    {
        "Find out what is missing, and why": (
            analysis.run_scan,
            analysis.run_fixes,
            analysis.run_explain,
            analysis.run_cooccur,
            lineage.run_trace,
            analysis.run_mcar,
            analysis.run_sql,
        ),
        "Act on a finding": (
            remediation.run_review,
            remediation.run_mark,
            remediation.run_rows,
            remediation.run_repair,
            remediation.run_export,
        ),
        "Monitor and compare": (
            audits.run_init,
            audits.run_audit,
            lineage.run_diff,
            lineage.run_accept_change,
            audits.run_history,
            audits.run_accept,
            audits.run_prune,
            audits.run_schedule,
        ),
        "Work with a coding agent": (agents.run_mcp, agents.run_skill),
        "Classify with Naive Bayes": (
            classifiers.run_train,
            classifiers.run_predict,
            classifiers.run_evaluate,
            classifiers.run_suggest,
            classifiers.run_tree,
        ),
    }
)

ROOT_COMMAND = click.version_option(package_name="nullbayes", message="%(prog)s %(version)s")(
    SectionedHelpGroup(
        _COMMANDS_BY_HEADING,
        help="Find which NULLs go together, what causes them and what to fix first.",
        epilog="Start with `nullbayes scan FILE`. Each command's --help gives an example.",
        context_settings={"help_option_names": ["-h", "--help"]},
    )
)


def _handle_termination_signals() -> None:
    """Treat each signal that would end the process as Ctrl-C, so temporary files are removed."""
    names = ("TERM", "HUP", "QUIT", "USR1", "USR2", "ALRM", "VTALRM", "XCPU", "PWR", "BREAK")
    available = [number for name in names if (number := getattr(signal, f"SIG{name}", None))]
    # A signal that the parent ignores, as nohup does SIGHUP, stays ignored.
    handled = [number for number in available if signal.getsignal(number) == signal.SIG_DFL]

    def raise_interrupt(*_: object) -> None:
        for number in handled:  # a closing terminal sends SIGHUP twice, which would abort cleanup
            signal.signal(number, lambda *_: None)
        raise KeyboardInterrupt

    for number in handled:
        signal.signal(number, raise_interrupt)


def main() -> None:
    """Configure the process, run the command in `sys.argv`, and exit with its code."""
    # Idle BLAS threads spin, and would take the cores that the database needs.
    os.environ.setdefault("OPENBLAS_THREAD_TIMEOUT", "4")
    _handle_termination_signals()
    for stream in (sys.stdout, sys.stderr):
        if isinstance(stream, io.TextIOWrapper):
            stream.reconfigure(errors="backslashreplace")  # cron's locale may be ASCII
    # Imports make many objects and little garbage: collecting it is a tenth of a short run.
    gc.set_threshold(200_000)
    exit_code = run(sys.argv[1:])
    gc.freeze()
    sys.exit(exit_code)


def run(arguments: list[str]) -> int:
    """Run one command in this process, and print any error that it raises.

    Args:
        arguments: The command line, without the program name.

    Returns:
        The exit code.
    """
    try:
        ROOT_COMMAND(arguments, prog_name="nullbayes")
    except SystemExit as exit_:
        return int(exit_.code or 0)
    except NullbayesError as error:
        print_diagnostic(str(error))
        return error.exit_code
    except MemoryError:
        print_diagnostic("Out of memory. Read fewer tables or columns at a time.")
        return 3
    except OSError as error:
        location = f": {error.filename}" if error.filename else ""
        print_diagnostic(f"{error.strerror or error}{location}")
        return 3
    except Exception as error:  # Python's own exit code, 1, would mean that the data failed
        traceback.print_exc()
        print_diagnostic(f"Unexpected {type(error).__name__}: {error}. This is a bug in nullbayes.")
        return 3
    return 0
