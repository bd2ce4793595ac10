"""Measures `diff` by mutation: seeded edits to the SQL of compiled dbt projects on DuckDB.

usage: python -m benchmarks.mutations PROJECT [PROJECT ...]

Each PROJECT is a directory with target/manifest.json, in which models and tests are compiled, and
with the DuckDB file that dbt built. An edit is applied to one model's compiled SQL. That model and
its descendants are rebuilt in a copy of the file, and `diff` compares them with the originals.
Plain SQL aggregates decide what the edit did to the data.
"""

import argparse
import json
import shutil
import tempfile
from collections import Counter
from collections.abc import Iterator, Sequence
from concurrent.futures import ProcessPoolExecutor
from dataclasses import asdict, dataclass
from functools import cache
from graphlib import TopologicalSorter
from itertools import islice
from pathlib import Path
from random import Random

import duckdb
import sqlglot

import nullbayes
from benchmarks.harness import print_header, print_row
from benchmarks.sql_edits import BAD_EDITS, HARMLESS_EDITS, Edit, EditedStep

# In order of precedence. `diff` should fail on the losses, and warn of the NULLs that are hidden.
_LOSSES = ("rows lost", "rows added", "values became NULL", "values merged")
_EFFECTS = (*_LOSSES, "NULLs hidden", "no loss")
_MAX_ATTEMPTS_PER_EDIT = 200


@dataclass(frozen=True)
class Outcome:
    """What one edit did, and what `diff` and the project's tests made of it."""

    project: str
    model: str
    edit: str
    sql: str
    effect: str
    status: str
    has_warning: bool
    names_model: bool
    names_step: bool
    fails_dbt_test: bool
    findings: list[dict]


class Project:
    """A built dbt project, which is never modified."""

    def __init__(self, directory: Path) -> None:
        self.manifest = json.loads((directory / "target" / "manifest.json").read_bytes())
        self.name, self.nodes = self.manifest["metadata"]["project_name"], self.manifest["nodes"]
        self.models = [
            key
            for key in TopologicalSorter(self.manifest["parent_map"]).static_order()
            if self.nodes.get(key, {}).get("resource_type") == "model"
        ]
        self.database = next(directory.rglob(f"{self.nodes[self.models[0]]['database']}.duckdb"))
        self.connection = duckdb.connect(self.database, read_only=True, config={"threads": 1})
        self.queries = {  # of the models that have rows
            key: sqlglot.parse_one(node["compiled_code"], "duckdb")
            for key in sorted(self.models)
            if (node := self.nodes[key])["relation_name"]
            and fetch_value(self.connection, f"SELECT count(*) FROM {node['relation_name']}")
        }

    def list_rebuilt_models(self, model: str) -> list[str]:
        """Return `model` and its materialized descendants, in build order."""
        affected = {model}
        for key in self.models:
            if affected.intersection(self.manifest["parent_map"][key]):
                affected.add(key)
        return [key for key in self.models if key in affected and self.nodes[key]["relation_name"]]

    def has_new_test_failure(self, connection, models: Sequence[str]) -> bool:
        """Return whether a dbt test of `models`, of any severity, fails only in `connection`."""
        children = {child for model in models for child in self.manifest["child_map"][model]}
        for node in (self.nodes.get(key, {}) for key in sorted(children)):
            if node.get("resource_type") == "test":
                config = node["config"]
                query = (
                    f"SELECT {config['fail_calc']} {config['warn_if']} "
                    f"FROM ({node['compiled_code']}\n)"
                )
                if fetch_value(connection, query) and not fetch_value(self.connection, query):
                    return True
        return False


load_project = cache(Project)


def fetch_value(connection, query: str):
    return connection.execute(query).fetchall()[0][0]


def classify_effect(before, after, relation: str) -> str:
    """Return what happened to the table `relation` between the two connections."""
    names = before.sql(f"FROM {relation}").columns
    items = ", ".join(f'count("{name}"), count(DISTINCT "{name}")' for name in names)
    (old_rows, *old), (new_rows, *new) = (
        connection.execute(f"SELECT count(*), {items} FROM {relation}").fetchall()[0]
        for connection in (before, after)
    )
    changes = [new_count - old_count for old_count, new_count in zip(old, new, strict=True)]
    value_changes, distinct_changes = changes[::2], changes[1::2]
    conditions = (
        new_rows < old_rows,
        new_rows > old_rows,
        min(value_changes) < 0,
        min(distinct_changes) < 0,
        max(value_changes) > 0,
        True,
    )
    return _EFFECTS[conditions.index(True)]


def rebuild_models(project: Project, connection, models: Sequence[str], sql: str) -> None:
    """Rebuild `models`, the first of them from `sql`."""
    for key in models:
        node = project.nodes[key]
        kind = "VIEW" if node["config"]["materialized"] == "view" else "TABLE"
        query = sql if key == models[0] else node["compiled_code"]
        connection.execute(f"CREATE OR REPLACE {kind} {node['relation_name']} AS ({query}\n)")


def evaluate_edit(
    project: Project, model: str, edit: Edit, sql: str, step: EditedStep, directory: Path
) -> Outcome | None:
    """Build and compare one edit. Return None if it does not build, or is bad but has no effect."""
    models, node = project.list_rebuilt_models(model), project.nodes[model]
    before, after = (directory / side / project.database.name for side in ("before", "after"))
    for path in (before, after):  # views name their database, so both files keep its name
        path.parent.mkdir(exist_ok=True)
        shutil.copyfile(project.database, path)
    with duckdb.connect(after, config={"threads": 1}) as connection:
        connection.execute("SET enable_progress_bar = false")
        try:
            rebuild_models(project, connection, models, sql)
            relations = [project.nodes[key]["relation_name"] for key in models]
            effects = [classify_effect(project.connection, connection, r) for r in relations]
        except duckdb.Error:
            return None
        effect = "harmless" if edit in HARMLESS_EDITS else min(effects, key=_EFFECTS.index)
        if effect == "no loss":
            return None
        fails_test = project.has_new_test_failure(connection, models)
    nodes = project.nodes | {model: node | {"compiled_code": sql}}
    (directory / "manifest.json").write_text(json.dumps(project.manifest | {"nodes": nodes}))
    tables = [f"{project.nodes[key]['schema']}.{project.nodes[key]['alias']}" for key in models]
    result = nullbayes.diff(before, after, dbt=directory, table=tables, threads=1).to_dict()
    findings = [finding for finding in result["findings"] if finding["severity"] != "info"]
    expressions = [
        (origin["expression"] or "").lower()
        for finding in findings
        for origin in finding.get("origins") or filter(None, [finding["origin"]])
        if origin["table"].rpartition(".")[2] == node["alias"]
    ]
    return Outcome(
        project.name,
        node["name"],
        edit.__name__,
        sql,
        effect,
        result["status"],
        has_warning=bool(findings),
        names_model=bool(expressions)
        or any(f["table"].rpartition(".")[2] == node["alias"] for f in findings),
        names_step=any(all(w.lower() in text for w in step.words) for text in expressions),
        fails_dbt_test=fails_test,
        findings=findings + result["errors"],
    )


def iter_outcomes(project: Project, edit: Edit, seed: int) -> Iterator[Outcome]:
    """Yield distinct edits of one kind, until `_MAX_ATTEMPTS_PER_EDIT` attempts find no new one."""
    rng, seen = Random(f"{seed} {edit.__name__}"), set()

    def try_edit(directory: Path) -> Outcome | None:
        model = rng.choice(list(project.queries))
        query = project.queries[model].copy()
        try:
            step = edit(query, rng, project.connection)
        except duckdb.Error:
            return None
        if step is None or (model, sql := query.sql("duckdb")) in seen:
            return None
        seen.add((model, sql))
        return evaluate_edit(project, model, edit, sql, step, directory)

    with tempfile.TemporaryDirectory() as directory:
        while outcome := next(
            filter(None, (try_edit(Path(directory)) for _ in range(_MAX_ATTEMPTS_PER_EDIT))), None
        ):
            yield outcome


def run_edits(
    directory: Path, edit: Edit, count: int, seed: int, log: Path | None
) -> list[Outcome]:
    """Return the outcomes of up to `count` edits of one kind, and append each to `log`."""
    outcomes = []
    for outcome in islice(iter_outcomes(load_project(directory), edit, seed), count):
        outcomes.append(outcome)
        if log:
            with log.open("a", encoding="utf-8") as file:
                file.write(json.dumps(asdict(outcome)) + "\n")
    return outcomes


def print_summary(outcomes: Sequence[Outcome]) -> None:
    groups = {effect: [o for o in outcomes if o.effect == effect] for effect in _LOSSES}
    groups["all losses"] = [o for o in outcomes if o.effect in _LOSSES]
    groups |= {e: [o for o in outcomes if o.effect == e] for e in ("NULLs hidden", "harmless")}
    titles = ("fail", "fail or warn", "model named", "step named", "dbt tests fail")
    print_header("effect", "edits", *titles)
    for title, group in groups.items():
        flags = [
            (o.status == "fail", o.has_warning, o.names_model, o.names_step, o.fails_dbt_test)
            for o in group
        ]
        print_row(title, len(group), *(sum(row[i] for row in flags) for i in range(len(titles))))
    print(f"\nEdits by kind: {dict(Counter(outcome.edit for outcome in outcomes))}")
    print(f"Comparisons that ended in an error: {sum(o.status == 'error' for o in outcomes)}")


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("projects", nargs="+", type=Path)
    parser.add_argument("--bad", type=int, default=14, help="edits per project and bad kind")
    parser.add_argument("--harmless", type=int, default=5, help="the same per harmless kind")
    parser.add_argument("--jobs", type=int, help="the number of worker processes")
    parser.add_argument("--seed", type=int, default=0)
    parser.add_argument("--log", type=Path, help="a file to which each outcome is appended as JSON")
    arguments = parser.parse_args()
    counts = dict.fromkeys(BAD_EDITS, arguments.bad)
    counts |= dict.fromkeys(HARMLESS_EDITS, arguments.harmless)
    with ProcessPoolExecutor(arguments.jobs) as executor:
        futures = [
            executor.submit(run_edits, directory, edit, count, arguments.seed, arguments.log)
            for edit, count in counts.items()
            for directory in arguments.projects
        ]
        print_summary([outcome for future in futures for outcome in future.result()])


if __name__ == "__main__":
    main()
