"""The inputs from which commit c0ca64e wrote the files in format_2/.

`python -m tests.released.format_2_scenarios DIRECTORY`, with that commit installed, writes them.
"""

import io
import json
import sys
from contextlib import chdir, redirect_stdout
from pathlib import Path
from tempfile import TemporaryDirectory

import duckdb
import numpy as np
import pandas as pd

import nullbayes
from fixtures.shop import build
from nullbayes.cli import run
from tests.auditing.shop import generate_orders, mask_cells
from tests.released.scenarios import collect_key_paths, dump_history

FIRST_AUDIT_DAY_COUNT = 21
FAULT_DAY = 24
RECORDED_DAY_COUNT = 26
RECORDED_RUN_COUNT = 5
FIXTURES = Path(__file__).parents[2] / "fixtures"
MARKED_TABLES = ["Products", "Customers", "Orders", "Contacts", "Shipments"]


def generate_day(day, row_count=900):
    """Return one day's orders. Region r0 always lacks 60% of its phone numbers."""
    rng = np.random.default_rng([day, 2])
    frame = generate_orders(day, row_count).assign(
        region=np.char.add("r", rng.choice(list("0123"), row_count))
    )
    return mask_cells(frame, ["phone"], (frame.region == "r0") & (rng.random(row_count) < 0.6))


def audit_dated_table(day_count, transform_newest=lambda frame: frame, delay=1):
    """Audit the first `day_count` days in the working directory.

    `city` is filled `delay` days late. From FAULT_DAY on, the app loses its e-mail addresses and
    region r1 loses its totals.
    """
    frames = [generate_day(day) for day in range(day_count)]
    for day in range(FAULT_DAY, day_count):
        frame = mask_cells(frames[day], ["email"], frames[day].channel == "app")
        frames[day] = mask_cells(frame, ["total"], frame.region == "r1")
    frames[-delay:] = [frame.assign(city=None) for frame in frames[-delay:]]
    frames[-1] = transform_newest(frames[-1])
    pd.concat(frames).to_parquet("orders.parquet", index=False)
    Path("nullbayes.toml").write_text(
        'source = "orders.parquet"\n[tables.orders]\ntime_column = "at"\nfills_later = "city"\n'
    )
    return nullbayes.audit()


def audit_snapshot_table(run_index, transform=lambda frame: frame):
    """Audit a table without a time column, whose rows are replaced before each run."""
    transform(generate_day(run_index, 3000)).drop(columns="at").to_parquet("orders.parquet")
    Path("nullbayes.toml").write_text('source = "orders.parquet"\n')
    return nullbayes.audit()


def build_marked_database(path):
    """Build the demo shop, with a table that has placeholders and a view that creates NULLs."""
    build(path)
    with duckdb.connect(path) as connection:
        connection.execute(
            """
            CREATE TABLE Contacts AS SELECT range AS id,
              CASE WHEN range % 9 = 0 THEN 'N/A' ELSE 'city ' || range % 200 END AS city,
              CASE WHEN md5_number_lower(range::VARCHAR) % 5 > 0 THEN range * 7 % 997 END AS score
            FROM range(2000);
            CREATE VIEW Shipments AS SELECT id, NULLIF(id % 10, 0) AS dock FROM Contacts
            """
        )
    return path


def collect_json_keys():
    """Run every command in the working directory, and return the paths of its JSON keys."""
    shop, cars = build_marked_database(Path("shop.duckdb")), FIXTURES / "used_cars.csv"
    _, attribute, *_, target = pd.read_csv(cars).columns
    keys = set()

    def record_command(*arguments):
        with redirect_stdout(io.StringIO()) as output:
            exit_code = run([*map(str, arguments), "--format", "json"])
        assert exit_code in (0, 1), arguments
        payload = json.loads(output.getvalue())
        keys.update(collect_key_paths(payload, arguments[0]))
        return payload

    for command in ("cooccur", "scan", "sql", "repair"):
        record_command(command, shop)
    tables = record_command("fixes", shop, "--table", "Orders", "--value", "Total")["tables"]
    finding_id = tables[0]["fixes"][0]["id"]
    record_command("explain", shop, "--column", "Weight", "--given", "SupplierId=17")
    record_command("rows", shop, finding_id, "--output", "rows.csv")
    record_command("mark", shop, finding_id, "--mistake", "--reason", "A bug", "--config", "m.toml")
    record_command("mcar", shop, "--table", "Products")
    record_command("trace", shop, "--table", "Shipments", "--column", "dock")
    record_command("trace", shop, "--table", "Orders", "--column", "Postcode")
    before = generate_day(0, 3000)
    before.to_parquet("before.parquet")
    mask_cells(before, ["email"], before.channel == "app").to_parquet("after.parquet")
    record_command("diff", "before.parquet", "after.parquet", "--key", "id")
    record_command("train", cars, "--target", target, "--model", "model.json")
    record_command("predict", cars, "--model", "model.json", "--output", "scores.csv")
    record_command("predict", "--model", "model.json")
    record_command("evaluate", cars, "--target", target, "--folds", 2)
    record_command("tree", cars, "--target", target, "--attribute", attribute)
    record_command("suggest", shop, "--table", "Products", "--column", "Color")
    record_command("init", shop)
    record_command("export", "dbt")
    record_command("export", "ddl")
    record_command("schedule")
    audit_dated_table(FAULT_DAY)
    audit_dated_table(RECORDED_DAY_COUNT)
    record_command("audit")
    record_command("accept", "--reason", "Known", "--until", "2999-01-01")
    record_command("audit")
    record_command("history")
    record_command("history", "--table", "orders", "--column", "email")
    record_command("prune", "--keep", 1)
    return keys


def write_dated_history(directory):
    for day_count in range(FIRST_AUDIT_DAY_COUNT, RECORDED_DAY_COUNT + 1):
        findings = audit_dated_table(day_count).findings
    (finding_id,) = [finding.id for finding in findings if finding.columns == ("total",)]
    nullbayes.accept(findings=[finding_id], reason="Region r1 is not billed")
    dump_history(directory / "dated.sql")


def write_snapshot_history(directory):
    for run_index in range(RECORDED_RUN_COUNT):
        audit_snapshot_table(run_index)
    dump_history(directory / "snapshots.sql")


def write_configuration(directory):
    shop = build_marked_database(Path("shop.duckdb"))
    scan = nullbayes.fixes(shop, all=True)
    for table in MARKED_TABLES:
        for finding in scan.report(table).findings:
            is_intended = finding.verdict != "intended"  # so that only the mark can explain it
            nullbayes.mark(
                shop, finding.id, intended=is_intended, mistake=not is_intended, reason="Reviewed"
            )
    path = Path("nullbayes.toml")
    owners = '\n[tables.Orders]\nowner = "sales"\n\n[owners.sales]\nwebhook = "${SALES_WEBHOOK}"\n'
    (directory / "marks.toml").write_text(path.read_text() + owners)
    (directory / "ids.toml").write_text(
        f'[tables.Products]\nexpected = ["{scan.report("Products").fixes[0].id}", "Color"]\n'
        f'[tables.Customers]\nbroken = ["{scan.report("Customers").rules[0].id}"]\n'
        f'[tables.Shipments]\nbroken = ["{scan.report("Shipments").findings[0].id}"]\n'
        '[tables.Contacts]\nbroken = ["sco*"]\n'
    )
    verdicts = {
        name: list_marked_verdicts(shop, directory / name) for name in ("marks.toml", "ids.toml")
    }
    (directory / "marked_verdicts.json").write_text(json.dumps(verdicts, indent=1) + "\n")


def list_marked_verdicts(shop, config):
    """Return the number of cells that marks cover, by table, column and verdict."""
    cell_counts = {}
    for table in nullbayes.fixes(shop, all=True, config=config).to_dict()["tables"]:
        for finding in (f for f in table["fixes"] + table["rules"] if f["marked"]):
            for column, cell_count in finding["cells_by_column"].items():
                key = f"{table['name']}.{column} {finding['verdict']}"
                cell_counts[key] = cell_counts.get(key, 0) + cell_count
    return dict(sorted(cell_counts.items()))


def write_json_keys(directory):
    (directory / "json_keys.txt").write_text("\n".join([*sorted(collect_json_keys()), ""]))


if __name__ == "__main__":
    output_directory = Path(sys.argv[1]).resolve()
    for write in (
        write_dated_history,
        write_snapshot_history,
        write_configuration,
        write_json_keys,
    ):
        with TemporaryDirectory() as working_directory, chdir(working_directory):
            write(output_directory)
