# datacontract-cli runs the contracts that `export odcs` writes. It needs an older Python, sqlglot and
# DuckDB, so it gets an environment of its own.
if [[ ! -x .venv/datacontract/bin/datacontract ]]; then
    python3.14 -m venv .venv/datacontract
    .venv/datacontract/bin/python -m pip install --quiet --disable-pip-version-check \
        "datacontract-cli[duckdb]"
fi
export NULLBAYES_DATACONTRACT=$PWD/.venv/datacontract/bin/datacontract
