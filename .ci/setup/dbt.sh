# dbt pins its dependencies tightly, so it gets an environment of its own, on the latest Python
# that it supports. Later releases of dbt-core download a program while they install. DuckDB is our
# version, so each opens the other's files.
if [[ ! -x .venv/dbt/bin/dbt ]]; then
    python3.14 -m venv .venv/dbt
    .venv/dbt/bin/python -m pip install --quiet --disable-pip-version-check \
        "dbt-core==1.11.*" dbt-duckdb \
        "duckdb==$(.venv/bin/python -c 'import duckdb; print(duckdb.__version__)')"
    # dbt-core 1.11 pins a mashumaro that can't be imported on Python 3.14.
    .venv/dbt/bin/python -m pip install --quiet --disable-pip-version-check --no-deps \
        "mashumaro==3.17.*"
fi
export NULLBAYES_DBT=$PWD/.venv/dbt/bin/dbt DO_NOT_TRACK=1
