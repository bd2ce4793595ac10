"""Times every command, through the command line and through Python, on a small and a large input.

Each runs once, as a whole process. Later commands use what earlier ones wrote.
"""

import json
import subprocess
import tempfile
import time
from collections.abc import Iterator, Mapping, Sequence
from contextlib import chdir
from dataclasses import dataclass, field
from functools import cache
from pathlib import Path

from benchmarks import harness
from benchmarks.harness import Command, Plan, Timing

_ROW_COUNTS = (5_000, 1_000_000)
# In the later version, one more channel loses its postcodes.
_WRITER = """
import duckdb, sys
path, row_count, broken_count = sys.argv[1], int(sys.argv[2]), int(sys.argv[3])
customer_count = row_count // 20 + 1
duckdb.connect(path).execute(f'''
    CREATE TABLE customers AS SELECT i AS customer_id, ['firm', 'private'][i % 2 + 1] AS kind,
        if(i % 2 = 0, hash(i) % 99991, NULL) AS vat_number, 'region ' || i % 7 AS region
    FROM range({customer_count}) AS numbers(i);
    CREATE TABLE orders AS SELECT i AS order_id, (hash(i, 1) % {customer_count + 9})::BIGINT
            AS customer_id,
        DATE '2025-01-01' + (i * 365 // {row_count})::INT AS ordered_on,
        'channel ' || hash(i, 2) % 10 AS channel, 'status ' || hash(i, 3) % 4 AS status,
        (hash(i, 4) % 9 + 1)::INT AS qty, hash(i, 5) % 997 / 4 AS price,
        if(hash(i, 6) % 50 = 0, NULL, qty * price) AS total,
        if(hash(i, 2) % 10 < {broken_count}, NULL, hash(i, 7) % 89) AS postcode,
        if(hash(i, 8) % 20 = 0, NULL, 'carrier ' || hash(i, 3) % 4) AS carrier
    FROM range({row_count}) AS numbers(i);
    CREATE VIEW sales AS SELECT order_id, total, region
    FROM orders LEFT JOIN customers USING (customer_id) WHERE qty > 1''').close()
"""
_API = """
import json, sys, nullbayes
function, arguments, options = json.loads(sys.argv[1])
is_brief = options.pop("format", None)
result = getattr(nullbayes, function)(*arguments, **options)
result.to_brief() if is_brief else result.to_dict()
"""
# Runs a command on a pseudo-terminal, marks the first finding, and quits.
_TERMINAL = """
import os, pty, sys
process_id, descriptor = pty.fork()
if process_id == 0:
    os.execve(sys.argv[1], sys.argv[1:], os.environ | {"TERM": "xterm"})
output = b""
while b"quit" not in output:
    output += os.read(descriptor, 65536) or sys.exit(output.decode())
os.write(descriptor, b"iq")
try:
    while os.read(descriptor, 65536):
        pass
except OSError:  # Linux reports the end of the output as EIO
    pass
sys.exit(os.waitstatus_to_exitcode(os.waitpid(process_id, 0)[1]))
"""
_API_NAMES = {"sql": "queries", "accept-change": "accept_change"}


@dataclass(frozen=True)
class _Case:
    """One call. `label` is its subcommand, followed by what distinguishes it."""

    label: str
    arguments: Sequence[str] = ()
    options: Mapping[str, object] = field(default_factory=dict)
    exit_code: int = 0  # of the command line
    has_api: bool = True

    def measure(self, is_api: bool) -> Timing | None:
        """Run the call in the working directory. Return None if that interface lacks it."""
        name = self.label.split()[0]
        command: Command
        if is_api and not self.has_api:
            return None
        if is_api:
            arguments, options = self.arguments, self.options
            if name == "audit" and arguments:  # the function's first parameter is `config`
                arguments, options = [], {**options, "source": arguments[0]}
            call = _API_NAMES.get(name, name), arguments, options
            command = harness.build_python_command(_API, json.dumps(call))
        else:
            command = harness.build_cli_command(
                name, *self.arguments, *harness.format_flags(self.options)
            )
        if name == "review":
            command = harness.build_python_command(_TERMINAL, *command)
        return harness.time_command(command, Path.cwd(), 0 if is_api else self.exit_code)


def _list_cases(before: str, after: str, ids: Sequence[str]) -> list[_Case]:
    source, orders, audit = [after], {"table": "orders"}, {"config": "audit.toml"}
    brief, target = {"format": "brief"}, orders | {"target": "status"}
    return [
        _Case("cooccur", source),
        _Case("sql", source),
        _Case("scan --html", source, {"html": "page.html"}),
        _Case("fixes --value", source, {"value": "qty * price"}),
        _Case("scan", source),
        _Case("fixes --format brief", source, brief),
        # In Python, the result of one scan has all of the pages.
        _Case("fixes --finding", source, brief | {"finding": ids[0]}, has_api=False),
        _Case("fixes --offset", source, brief | {"offset": 1}, has_api=False),
        _Case("rows to CSV", [after, ids[0]], {"output": "rows.csv"}),
        _Case("rows to Parquet", [after, ids[0]], {"output": "rows.parquet"}),
        _Case("mark", [after, ids[0]], {"mistake": True}),
        _Case("mark again", [after, ids[1]], {"intended": True}),
        _Case("review", source),
        _Case("explain", source, orders | {"column": "postcode"}),
        _Case("mcar", source, orders),
        _Case("trace", source, {"table": "sales", "column": "region"}),
        _Case("trace --rows", source, {"table": "sales", "rows": True}),
        _Case("repair", source),
        _Case("diff", [before, after], exit_code=1),
        _Case("accept-change", [], orders | {"kind": "rows_lost", "before": 9, "after": 8}),
        _Case("init", [before], audit),
        _Case("audit", [], audit),
        _Case("audit with a rise", source, audit, exit_code=1),
        _Case("history", [], audit),
        _Case("accept", [], audit),
        _Case("prune", [], audit | {"keep": 1}),
        _Case("schedule", [], audit),
        _Case("export", ["ddl"], audit),
        _Case("skill", has_api=False),
        _Case("train", source, target | {"model": "model.json"}),
        _Case("evaluate", source, target | {"folds": 5}),
        _Case("predict", source, orders | {"model": "model.json", "output": "scored.parquet"}),
        _Case("suggest", source, orders | {"column": "carrier"}),
        _Case("tree", source, target | {"attribute": "carrier"}),
    ]


def _iter_mcp_timings(before: str, after: str, finding_id: str) -> Iterator[tuple[str, float]]:
    """Yield the seconds that one MCP server takes to start, and to answer a call of each tool."""
    client = {"capabilities": {}, "clientInfo": {"name": "benchmark", "version": "1"}}
    tools: dict[str, dict[str, object]] = {
        "scan": {},
        "get_finding": {"id": finding_id},
        "trace": {"table": "sales", "column": "region"},
        "diff": {},
        "mark": {"ids": [finding_id], "verdict": "mistake", "reason": "Every order has one."},
    }
    command = harness.build_cli_command("mcp", after, "--baseline", before, "--allow-marks")
    with subprocess.Popen(
        command,
        stdin=subprocess.PIPE,
        stdout=subprocess.PIPE,
        text=True,
        env=harness.build_environment(),
    ) as server:

        def send_message(**message: object) -> None:
            print(json.dumps({"jsonrpc": "2.0", **message}), file=server.stdin, flush=True)

        def time_request(method: str, parameters: Mapping[str, object]) -> float:
            assert server.stdout
            started = time.perf_counter()
            send_message(id=time.monotonic_ns(), method=method, params=parameters)
            reply = json.loads(server.stdout.readline())
            if "error" in reply or reply["result"].get("isError"):
                raise RuntimeError(f"The MCP request {parameters} failed: {reply}")
            return time.perf_counter() - started

        yield "mcp start-up", time_request("initialize", client | {"protocolVersion": "2025-06-18"})
        send_message(method="notifications/initialized")
        for name, arguments in tools.items():
            yield f"mcp {name}", time_request("tools/call", {"name": name, "arguments": arguments})


def _ensure_database(row_count: int, broken_count: int) -> str:
    path = harness.INPUTS / f"commands-{row_count}-{broken_count}.duckdb"
    arguments = str(row_count), str(broken_count)
    harness.ensure_input(
        path, lambda draft: harness.build_python_command(_WRITER, draft, *arguments)
    )
    return str(path.absolute())


def _measure_input(row_count: int) -> dict[str, list[str]]:
    """Return the cells of the command line and of Python for each command on one input."""
    before, after = _ensure_database(row_count, 1), _ensure_database(row_count, 2)
    scan = harness.build_cli_command("scan", after, "--format", "json")
    tables = json.loads(subprocess.check_output(scan, env=harness.build_environment()))["tables"]
    id_by_column = {f["columns"][0]: f["id"] for t in tables for f in t["fixes"] + t["rules"]}
    ids = id_by_column["postcode"], id_by_column["vat_number"]
    cells: dict[str, list[str]] = {}
    for is_api in (False, True):
        with tempfile.TemporaryDirectory() as directory, chdir(directory):
            for case in _list_cases(before, after, ids):
                timing = case.measure(is_api)
                cell = f"{timing.seconds:.2f} ({timing.cpu_seconds:.2f})" if timing else "–"
                cells.setdefault(case.label, []).append(cell)
    with tempfile.TemporaryDirectory() as directory, chdir(directory):
        for label, seconds in _iter_mcp_timings(before, after, ids[0]):
            cells[label] = [f"{seconds:.2f}", "–"]
    return cells


def measure_commands(plan: Plan) -> None:
    """Print the wall time and the CPU time of each command."""
    row_counts = _ROW_COUNTS[0], max(plan.scale_size(_ROW_COUNTS[1]), _ROW_COUNTS[0])
    small, large = map(cache(_measure_input), row_counts)
    titles = (f"{n:,} rows, {side}" for n in row_counts for side in ("command line", "Python"))
    harness.print_header("seconds (CPU seconds)", *titles)
    for label in small:
        harness.print_row(f"`{label}`", *small[label], *large[label])
