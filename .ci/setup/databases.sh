# MySQL and Trino come from conda-forge. The Snowflake emulator pins its own sqlglot, so it gets an
# environment apart.
from_conda_forge() {
    [[ -d .venv/$1/conda-meta && -e .venv/$1/$3 ]] ||
        micromamba create --quiet --yes --prefix "$PWD/.venv/$1" --channel conda-forge $2
}
if ! command -v micromamba >/dev/null; then
    echo "Install micromamba: it fetches MySQL and Trino for the tests." >&2
    exit 1
fi
from_conda_forge mysql "mysql-server=9.6 mysql-client=9.6" bin/mysqld
from_conda_forge trino trino-server=434 opt/trino-server
if [[ ! -x .venv/snowflake/bin/fakesnow ]]; then
    python3 -m venv .venv/snowflake
    .venv/snowflake/bin/python -m pip install --quiet --disable-pip-version-check "fakesnow[server]"
fi
"${install[@]}" --editable ".[trino,snowflake]" sqlalchemy psycopg2-binary pg8000 \
    adbc-driver-postgresql adbc-driver-sqlite
export NULLBAYES_MYSQLD=$PWD/.venv/mysql/bin/mysqld
export NULLBAYES_TRINO=$PWD/.venv/trino/opt/trino-server
export NULLBAYES_FAKESNOW=$PWD/.venv/snowflake/bin/fakesnow
export SNOWFLAKE_DISABLE_PLATFORM_DETECTION=true
