"""The inputs from which commit ef8b8b8 wrote the files in format_1/.

`python -m tests.released.scenarios DIRECTORY`, with that release installed, writes the files.
"""

import json
import sqlite3
import sys
from contextlib import chdir, closing
from pathlib import Path
from tempfile import TemporaryDirectory

import pandas as pd

import nullbayes
from fixtures.shop import build
from tests.auditing.shop import generate_orders, mask_cells

RULES = """
[[tables.orders.rules]]
columns = ["email"]
required_unless = "channel in ('shop', 'fax') and at >= '2020-01-01'"
max_missing = "90%"

[[tables.orders.rules]]
columns = ["city"]
required_when = "channel = 'web'"
"""
AUDITS = {
    "dated": f'source = "orders.parquet"\n[tables.orders]\ntime_column = "at"\n{RULES}',
    "snapshots": f'source = "orders.parquet"\n[tables.orders]\nnever_missing = ["total"]\n{RULES}',
}
DAYS = {"dated": 20, "snapshots": 4}


def audit_day(name, day, **rates):
    """Audit the table as of `day`, in the working directory. Shop orders have no e-mail."""
    days = [
        *map(generate_orders, range(day if name == "dated" else 0)),
        generate_orders(day, **rates),
    ]
    frame = pd.concat(days, ignore_index=True)
    mask_cells(frame, ["email"], frame.channel == "shop").to_parquet("orders.parquet")
    Path("nullbayes.toml").write_text(AUDITS[name])
    return nullbayes.audit()


def audit_open_incidents(days, is_repaired=False):
    """Audit `days` days. From day 20, the app has no e-mails and 20% of totals are missing."""
    frames = [generate_orders(day, total=0.2 if day >= 20 else 0.01) for day in range(days)]
    frames[20:] = [mask_cells(frame, ["email"], frame.channel == "app") for frame in frames[20:]]
    pd.concat([*frames, *[generate_orders(days)] * is_repaired]).to_parquet(
        "orders.parquet", index=False
    )
    Path("nullbayes.toml").write_text('source = "orders.parquet"\ntables.orders.time_column = "at"')
    return nullbayes.audit()


def dump_history(path):
    """Write the history in the working directory to `path` as SQL."""
    with closing(sqlite3.connect("nullbayes.history.sqlite")) as history:
        pragmas = [
            f"PRAGMA {key} = {history.execute(f'PRAGMA {key}').fetchone()[0]};"
            for key in ("application_id", "user_version")
        ]
        path.write_text("\n".join([*pragmas, *history.iterdump(), ""]))


def collect_json_payloads(shop):
    """Return the JSON of each command, run in the working directory."""
    cars = Path(__file__).parents[2] / "fixtures" / "used_cars.csv"
    target = pd.read_csv(cars).columns[-1]
    attribute = pd.read_csv(cars).columns[1]
    results = {
        "cooccur": nullbayes.cooccur(shop),
        "scan": nullbayes.scan(shop),
        "explain": nullbayes.explain(shop, "Weight"),
        "init": nullbayes.init(shop),
        "audit": nullbayes.audit(),
        "history": nullbayes.history(),
        "schedule": nullbayes.schedule(),
        "prune": nullbayes.prune(keep=5),
        "train": nullbayes.train(cars, target),
        "evaluate": nullbayes.evaluate(cars, target=target, folds=2),
        "tree": nullbayes.tree(cars, target, attribute),
        "failed audit": audit_day("snapshots", 0),
        "accept": nullbayes.accept(),
    }
    return {name: json.loads(result.to_json()) for name, result in results.items()}


def collect_key_paths(value, path=""):
    """Return the dotted path of each leaf in a JSON `value`."""
    if isinstance(value, list):
        return {key_path for item in value for key_path in collect_key_paths(item, path)}
    has_data_keys = path.endswith(("cells_by_column", "placeholders", "limits", "tables.missing"))
    if not isinstance(value, dict) or has_data_keys:
        return {path}
    return {
        key_path
        for key, item in value.items()
        for key_path in collect_key_paths(item, f"{path}.{key}")
    }


def write_released_files(directory):
    for name, days in DAYS.items():
        with TemporaryDirectory() as working_directory, chdir(working_directory):
            for day in range(days - 3, days):
                audit_day(name, day)
                nullbayes.accept()
            dump_history(directory / f"{name}.sql")
    with TemporaryDirectory() as working_directory, chdir(working_directory):
        for days in (20, 21, 22):
            audit_open_incidents(days)
        dump_history(directory / "open.sql")
    with TemporaryDirectory() as working_directory, chdir(working_directory):
        shop = build(Path("shop.duckdb"))
        paths = sorted(path[1:] for path in collect_key_paths(collect_json_payloads(shop)))
        (directory / "json_keys.txt").write_text("\n".join([*paths, ""]))
        fixes = nullbayes.fixes(shop, table="Products").report()
        (directory / "marks.toml").write_text(
            f'[tables.Products]\nexpected = ["{fixes.fixes[0].id}"]\nbroken = ["{fixes.rules[0].id}"]\n'
        )


if __name__ == "__main__":
    write_released_files(Path(sys.argv[1]).resolve())
