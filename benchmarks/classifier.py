"""Training and scoring a tall Parquet file, against pandas with scikit-learn."""

from benchmarks.harness import (
    INPUTS,
    Plan,
    build_cli_command,
    build_python_command,
    ensure_input,
    print_header,
    print_row,
    time_command,
)

ROWS = 10_000_000

# Twenty text columns of 3 to 30 values. Each is weakly correlated with the class.
# Every fifth column has NULLs.
GENERATE = """
import sys, duckdb
path, rows = sys.argv[1], int(sys.argv[2])
columns = []
for j in range(20):
    values = 3 + j * j % 28
    code = f"CASE WHEN hash(i, {j}, 1) % 10 = 0 THEN y ELSE hash(i, {j}) % {values} END"
    is_present = f"hash(i, {j}, 2) % 20 > 0" if j % 5 == 0 else "true"
    columns.append(f"CASE WHEN {is_present} THEN 'level_' || {code} END AS c{j}")
duckdb.sql(f'''
    COPY (SELECT {", ".join(columns)}, ['low', 'mid', 'high'][y::INT + 1] AS risk
          FROM (SELECT i, hash(i) % 3 AS y FROM range({rows}) r(i))) TO '{path}' (FORMAT parquet)
''')
"""

PEER_TRAIN = """
import pickle, sys
import numpy as np, pandas as pd
from sklearn.naive_bayes import CategoricalNB
frame = pd.read_parquet(sys.argv[1])
target = frame.pop("risk").astype("category")
frame = frame.astype("category")
codes = np.column_stack([frame[name].cat.codes for name in frame])
shift = -codes.min(axis=0)  # NULL, which is -1, is a category too
model = CategoricalNB().fit(codes + shift, target.cat.codes)
with open(sys.argv[2], "wb") as file:
    pickle.dump((model, shift, frame.dtypes.to_dict(), target.cat.categories), file)
"""

PEER_PREDICT = """
import pickle, sys
import numpy as np, pandas as pd
with open(sys.argv[2], "rb") as file:
    model, shift, types, classes = pickle.load(file)
frame = pd.read_parquet(sys.argv[1])
codes = np.column_stack([frame[name].astype(type_).cat.codes for name, type_ in types.items()])
probabilities = model.predict_proba(codes + shift)
frame["predicted"] = classes.take(probabilities.argmax(axis=1))
for index, name in enumerate(classes):
    frame[f"p_{name}"] = probabilities[:, index]
frame.to_parquet(sys.argv[3], index=False)
"""

DIFFERENCE = """
import sys, duckdb
print(*duckdb.sql(f'''
    SELECT max(abs(a.p_high - b.p_high)), count(*) FILTER (a.c1 IS DISTINCT FROM b.c1)
    FROM '{sys.argv[1]}' a POSITIONAL JOIN '{sys.argv[2]}' b
''').fetchall()[0], file=open(sys.argv[3], "w"))
"""


def measure_classifier(plan: Plan) -> None:
    """Time `train` and `predict`, and compare the probabilities with scikit-learn's."""
    row_count, directory = plan.scale_size(ROWS), INPUTS / "classifier"
    source, model, pickled = (
        directory / f"{row_count}.parquet",
        directory / "model.json",
        directory / "peer.pkl",
    )
    output_path, peer_output_path, report = (
        directory / "scored.parquet",
        directory / "peer.parquet",
        directory / "difference",
    )
    ensure_input(
        source,
        lambda temporary_path: build_python_command(GENERATE, temporary_path, str(row_count)),
    )
    cases = {
        "train": (
            build_cli_command("train", source, "--target", "risk", "--model", model),
            build_python_command(PEER_TRAIN, source, pickled),
        ),
        "score to Parquet": (
            build_cli_command("predict", source, "--model", model, "--output", output_path),
            build_python_command(PEER_PREDICT, source, pickled, peer_output_path),
        ),
    }
    print_header(f"{row_count:,} rows × 20", "nullbayes", "pandas with scikit-learn", "speed-up")
    for name, commands in cases.items():
        print_row(name, plan.compare(*commands))
    time_command(build_python_command(DIFFERENCE, output_path, peer_output_path, report))
    difference, reordered_count = report.read_text().split()
    print(f"\nLargest difference in a probability: {float(difference):.1e}.")
    print(f"Rows out of order: {reordered_count}.")
