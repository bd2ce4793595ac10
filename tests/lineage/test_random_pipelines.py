"""Each NULL of a random pipeline is counted at its true origin."""

from collections import Counter

import pytest

from nullbayes.lineage.tracer import Tracer
from nullbayes.sources.session import open_session
from tests.engines.conftest import build_engine_params
from tests.lineage.pipelines import VALUE_COLUMNS, Null, Pipeline, to_sql_value

SEEDS = {"duckdb": 20, "sqlite": 20, "postgresql": 12, "mysql": 12}


@pytest.mark.parametrize("name", build_engine_params(*SEEDS))
def test_origin_counts_match_python_evaluation(request, name):
    engine = request.getfixturevalue("duckdb_file" if name == "duckdb" else name)
    pipelines = [Pipeline(seed, name) for seed in range(SEEDS[name])]
    engine.run(*(statement for pipeline in pipelines for statement in pipeline.statements))
    traced = []
    with open_session(engine.source, {}) as session:
        tracer = Tracer(session)
        for pipeline in pipelines:
            relation = session.get_relation(pipeline.last)
            *traces, last = tracer.trace_columns(relation, VALUE_COLUMNS)
            traced += [(pipeline, t) for t in (*traces, tracer.attach_row_queries(relation, last))]

    kinds = Counter()
    for pipeline, trace in traced:
        rows = pipeline.rows[pipeline.last]
        if trace.column == VALUE_COLUMNS[0]:
            actual_rows = engine.run(f"SELECT id, k, a, b FROM {pipeline.last}")
            assert Counter(actual_rows) == Counter(
                tuple(to_sql_value(r[c]) for c in ("id", *VALUE_COLUMNS)) for r in rows
            )
        nulls = {
            r["id"]: r[trace.column].origins for r in rows if isinstance(r[trace.column], Null)
        }
        counts = Counter()
        for origin in trace.origins:
            origin_key = origin.kind, origin.table, origin.reason
            counts[origin_key] += origin.rows
            kinds[origin.kind] += 1
            if origin.query:
                selected_rows = engine.run(origin.query)
                assert len(selected_rows) == origin.rows
                assert all(origin_key in nulls[row[0]] for row in selected_rows)
        assert trace.missing == len(nulls), pipeline.statements
        for origin_key in {
            *counts,
            *(origin_key for origin_keys in nulls.values() for origin_key in origin_keys),
        }:
            min_count = sum(origin_keys == {origin_key} for origin_keys in nulls.values())
            max_count = sum(origin_key in origin_keys for origin_keys in nulls.values())
            assert min_count <= counts[origin_key] <= max_count, (
                origin_key,
                trace.table,
                trace.column,
            )
    assert len(kinds) >= 7
