"""Random view pipelines, with a Python evaluation in which each NULL records its origin."""

import random
from collections import defaultdict
from dataclasses import dataclass

VALUE_COLUMNS = (
    "k",
    "a",
    "b",
)  # each table has a unique `id`, these integer columns and a text `day`
DAYS = ("2026-01-05", "2026-02-11", "soon", "n/a")
# By engine, where supported: a cast that yields NULL or 10, and a division that can be by zero.
CASTS = {
    "duckdb": "LENGTH(CAST(TRY_CAST({} AS DATE) AS TEXT))",
    "sqlite": "LENGTH(DATE({}))",
    "mysql": "LENGTH(CAST({} AS DATE))",
}
DIVISIONS = {"duckdb": "TRY({} // {})", "sqlite": "({} / {})", "mysql": "({} DIV {})"}


@dataclass(frozen=True)
class Null:
    """A NULL with its possible origins. Merged rows have the origins of all their inputs."""

    origins: frozenset


def create_null(kind, table, reason=None):
    return Null(frozenset([(kind, table, reason)]))


def find_first_null(*values):
    return next((value for value in values if isinstance(value, Null)), None)


def merge_nulls(values):
    return Null(frozenset().union(*(value.origins for value in values)))


def aggregate_max(values, empty_result):
    present = [value for value in values if not isinstance(value, Null)]
    return max(present) if present else merge_nulls(values) if values else empty_result


def to_sql_value(value):
    return None if isinstance(value, Null) else value


class Pipeline:
    """A chain of random views. `statements` creates it, and `rows` is each table's content."""

    def __init__(self, seed, engine, steps=5):
        self.random, self.engine = random.Random(seed), engine
        self.statements, self.rows = [], {}
        for number in range(2):
            self._add_table(f"p{seed}_raw{number}")
        for number in range(steps):
            self._add_view(f"p{seed}_v{number}")
        self.last = list(self.rows)[-1]

    def _add_table(self, name):
        def nullify_randomly(value):
            return create_null("stored", name) if self.random.random() < 0.15 else value

        rows = self.rows[name] = [
            {"id": n, "day": nullify_randomly(self.random.choice(DAYS))}
            | {column: nullify_randomly(self.random.randrange(6)) for column in VALUE_COLUMNS}
            for n in self.random.sample(range(40), 25)
        ]
        value_list = ", ".join(repr(tuple(map(to_sql_value, row.values()))) for row in rows)
        self.statements += [
            f"CREATE TABLE {name} (id INTEGER, day VARCHAR(10), k INTEGER, a INTEGER, b INTEGER)",
            f"INSERT INTO {name} VALUES {value_list.replace('None', 'NULL')}",
        ]

    def _add_view(self, name):
        steps = [self._generate_projection] * 2 + [self._generate_join] * 2
        steps += [
            self._generate_group_by,
            self._generate_window,
            self._generate_union,
            self._generate_filter,
            self._generate_distinct,
        ]
        source = list(self.rows)[-1]
        sql, rows = self.random.choice(steps)(name, source, self.rows[source])
        if self.random.random() < 0.6:  # a second step, over a CTE that may shadow a table name
            cte_name = self.random.choice(["source", source])
            outer, rows = self.random.choice(steps[:2] + steps[4:6])(name, cte_name, rows)
            is_nested = self.engine == "sqlite" and cte_name == source  # SQLite would see recursion
            if is_nested or self.random.random() < 0.3:
                sql = outer.replace(f"FROM {cte_name}", f"FROM ({sql}) AS {cte_name}")
            else:
                sql = f"WITH {cte_name} AS ({sql}), final AS ({outer}) SELECT * FROM final"
        self.rows[name] = rows
        self.statements.append(f"CREATE VIEW {name} AS {sql}")

    def _choose_table(self):
        name = self.random.choice(list(self.rows))
        return name, self.rows[name]

    def _generate_expression(self, view, depth):
        """Return a random expression as SQL and as a function of a row."""
        kinds = ["column", "sum", "case", "else", "literal", "nullif", "coalesce", "abs"]
        kinds += ["cast", "division"] * (self.engine in CASTS)
        kind = self.random.choice(kinds) if depth else "column"
        if kind == "column":
            column = self.random.choice(VALUE_COLUMNS)
            return column, lambda row: row[column]
        if kind == "cast":
            cast_null = create_null("cast", view)
            return (
                CASTS[self.engine].format("day"),
                lambda row: (
                    find_first_null(row["day"]) or (10 if row["day"][0] == "2" else cast_null)
                ),
            )
        (left_sql, evaluate_left), (right_sql, evaluate_right) = (
            self._generate_expression(view, depth - 1),
            self._generate_expression(view, depth - 1),
        )

        def exceeds_two(row):
            return (to_sql_value(evaluate_right(row)) or 0) > 2

        def divide(row):
            return (
                evaluate_left(row) // evaluate_right(row)
                if evaluate_right(row)
                else create_null("arithmetic", view)
            )

        return {
            "sum": (f"({left_sql} + {right_sql})", lambda r: find_first_null(evaluate_left(r), evaluate_right(r)) or evaluate_left(r) + evaluate_right(r)),
            "abs": (f"ABS({left_sql})", evaluate_left),
            "case": (f"CASE WHEN {right_sql} > 2 THEN {left_sql} END", lambda r: evaluate_left(r) if exceeds_two(r) else create_null("case", view)),
            "else": (f"CASE WHEN {right_sql} > 2 THEN {left_sql} ELSE {right_sql} END", lambda r: evaluate_left(r) if exceeds_two(r) else evaluate_right(r)),
            "literal": (f"CASE WHEN {right_sql} > 2 THEN NULL ELSE {left_sql} END", lambda r: create_null("literal", view) if exceeds_two(r) else evaluate_left(r)),
            "nullif": (f"NULLIF({left_sql}, 1)", lambda r: create_null("nullif", view) if evaluate_left(r) == 1 else evaluate_left(r)),
            "coalesce": (f"COALESCE({left_sql}, {right_sql})", lambda r: evaluate_right(r) if find_first_null(evaluate_left(r)) and not find_first_null(evaluate_right(r)) else evaluate_left(r)),
            "division": (DIVISIONS.get(self.engine, "").format(left_sql, right_sql), lambda r: find_first_null(evaluate_left(r), evaluate_right(r)) or divide(r)),
        }[kind]  # fmt: skip

    def _generate_projection(self, view, source, rows):
        computed = {
            name: self._generate_expression(view, self.random.randrange(3))
            for name in VALUE_COLUMNS
        }
        items = ", ".join(f"{sql} AS {name}" for name, (sql, _) in computed.items())
        rows = [
            row | {name: evaluate(row) for name, (_, evaluate) in computed.items()} for row in rows
        ]
        return f"SELECT id, day, {items} FROM {source}", rows

    def _generate_join(self, view, source, rows):
        other, other_rows = self._choose_table()
        by_id = {row["id"]: row for row in other_rows}
        form = self.random.choice(["left", "right", "strict", "using", "inner"])
        key = "id" if form == "using" else "k"

        def look_up_value(row):
            if find_first_null(row[key]):
                return create_null("join", view, "null_key")
            if row[key] not in by_id:
                return create_null("join", view, "no_match")
            if form == "strict" and (to_sql_value(by_id[row[key]]["b"]) or 0) < 2:
                return create_null("join", view, "condition")
            return by_id[row[key]]["a"]

        tables = {
            "left": f"{source} AS l LEFT JOIN {other} AS r ON l.k = r.id",
            "right": f"{other} AS r RIGHT JOIN {source} AS l ON l.k = r.id",
            "strict": f"{source} AS l LEFT JOIN {other} AS r ON r.id = l.k AND r.b >= 2",
            "using": f"{source} AS l LEFT JOIN {other} AS r USING (id)",
            "inner": f"{source} AS l JOIN {other} AS r ON l.k = r.id",
        }[form]
        matching_rows = [row for row in rows if form != "inner" or row["k"] in by_id]
        rows = [row | {"a": look_up_value(row)} for row in matching_rows]
        return f"SELECT l.id, l.day, l.k, r.a, l.b FROM {tables}", rows

    def _generate_group_by(self, view, source, rows):
        groups = defaultdict(list)
        for row in rows:
            groups[row["id"] % 17].append(row)
        empty_result = create_null("aggregate", view, "no_rows")
        rows = [
            {
                name: aggregate_max([row[name] for row in group_rows], empty_result)
                for name in ("day", "k", "a")
            }
            | {
                "id": key,
                "b": aggregate_max(
                    [row["b"] for row in group_rows if row["id"] > 15], empty_result
                ),
            }
            for key, group_rows in groups.items()
        ]
        items = "MAX(day) AS day, MAX(k) AS k, MAX(a) AS a, MAX(CASE WHEN id > 15 THEN b END) AS b"
        return f"SELECT id % 17 AS id, {items} FROM {source} GROUP BY 1", rows

    def _generate_window(self, view, source, rows):
        rows = sorted(rows, key=lambda row: row["id"])
        computed = [
            row
            | {"a": rows[i - 2]["a"] if i > 1 else create_null("window", view)}
            | {"b": aggregate_max([r["b"] for r in rows[i + 1 : i + 3]], create_null("window", view, "no_rows"))}
            for i, row in enumerate(rows)
        ]  # fmt: skip
        following_max = "MAX(b) OVER (ORDER BY id ROWS BETWEEN 1 FOLLOWING AND 2 FOLLOWING)"
        items = f"LAG(a, 2) OVER (ORDER BY id) AS a, {following_max} AS b"
        return f"SELECT id, day, k, {items} FROM {source}", computed

    def _generate_union(self, view, source, rows):
        other, other_rows = self._choose_table()
        rows = [row | {"id": 2 * row["id"]} for row in rows]
        rows += [
            row | {"id": 2 * row["id"] + 1, "b": create_null("literal", view)} for row in other_rows
        ]
        union = self.random.choice(["UNION", "UNION ALL"])
        second = f"SELECT 2 * id + 1, day, k, a, NULL FROM {other}"
        return f"SELECT 2 * id AS id, day, k, a, b FROM {source} {union} {second}", rows

    def _generate_filter(self, view, source, rows):
        matching_rows = [row for row in rows if find_first_null(row["a"]) or row["id"] % 3]
        return f"SELECT * FROM {source} WHERE a IS NULL OR id % 3 > 0", matching_rows

    def _generate_distinct(self, view, source, rows):
        return (
            f"SELECT DISTINCT s.* FROM {source} AS s CROSS JOIN (SELECT 1 AS n UNION ALL SELECT 2) AS two",
            rows,
        )
