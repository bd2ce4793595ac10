"""Fixtures that start each engine once per session, and compare it with DuckDB."""

import os
from contextlib import contextmanager, nullcontext

import pytest

from tests.engines import engines, servers, shop
from tests.engines.results import normalize_payload

SERVERS = ["postgresql", "mariadb", "mysql", "spark", "trino"]
# On small tables, compiling and scheduling a query cost far more than running it. The test of the
# classic session runs with Spark's defaults.
SPARK_SMALL_DATA_SETTINGS = {
    "spark.driver.extraJavaOptions": " ".join(servers.SHORT_LIVED_JVM_FLAGS),
    "spark.driver.memory": "2g",
    "spark.sql.adaptive.enabled": "false",
    "spark.sql.artifact.isolation.enabled": "false",  # or each session repeats Scala's reflection
    "spark.sql.codegen.factoryMode": "NO_CODEGEN",
    "spark.sql.codegen.wholeStage": "false",
    "spark.sql.constraintPropagation.enabled": "false",
    "spark.sql.leafNodeDefaultParallelism": 1,
    "spark.sql.shuffle.partitions": 1,
    "spark.sql.ui.explainMode": "simple",
}


def build_engine_params(*names):
    """Return pytest parameters for engines, grouped so that one worker starts each server."""
    return [pytest.param(name, marks=pytest.mark.xdist_group(name)) for name in names]


@contextmanager
def skip_if_unavailable():
    """Skip the test if a server is not installed, or fail if NULLBAYES_REQUIRE_ALL is set."""
    try:
        yield
    except servers.UnavailableError as reason:
        (pytest.fail if os.environ.get("NULLBAYES_REQUIRE_ALL") else pytest.skip)(str(reason))


@pytest.fixture(scope="session")
def duckdb(tmp_path_factory):
    return engines.DuckDB(tmp_path_factory.mktemp("duckdb"))


@pytest.fixture(scope="session")
def sqlite(tmp_path_factory):
    return engines.SQLite(tmp_path_factory.mktemp("sqlite"))


@pytest.fixture(scope="session")
def postgresql():
    with skip_if_unavailable(), servers.start_postgresql() as server:
        yield engines.PostgreSQL(server)


@pytest.fixture(scope="session")
def mariadb():
    with skip_if_unavailable(), servers.start_mysql(is_mariadb=True) as server:
        yield engines.MariaDB(server)


@pytest.fixture(scope="session")
def mysql():
    with skip_if_unavailable(), servers.start_mysql() as server:
        yield engines.MySQL(server)


@pytest.fixture(scope="session")
def trino():
    with skip_if_unavailable(), servers.start_trino() as server:
        yield engines.Trino(server)


@pytest.fixture(scope="session")
def snowflake():
    with skip_if_unavailable(), servers.start_snowflake() as server:
        yield engines.Snowflake(server)


@pytest.fixture(scope="session")
def spark():
    with skip_if_unavailable(), servers.start_spark(**SPARK_SMALL_DATA_SETTINGS) as server:
        engine = engines.Spark(server)
        yield engine
        engine.session.stop()


@pytest.fixture(
    scope="session", params=build_engine_params("duckdb", "sqlite", *SERVERS, "snowflake")
)
def engine(request):
    return request.getfixturevalue(request.param)


@pytest.fixture(autouse=True)
def temporary_tables(request):
    """Drop what a test creates in `engine`: each later scan would describe it, to find keys."""
    has_engine = "engine" in request.fixturenames
    with request.getfixturevalue("engine").drop_created_objects() if has_engine else nullcontext():
        yield


@pytest.fixture(scope="session")
def reference(tmp_path_factory):
    """A DuckDB file with the shop tables, whose results the other engines must match."""
    return shop.load_tables(engines.DuckDB(tmp_path_factory.mktemp("reference")))


@pytest.fixture(scope="session")
def shop_engine(engine):
    """Each engine in turn, with the shop tables loaded."""
    return shop.load_tables(engine)


@pytest.fixture(scope="session")
def reference_payloads():
    """The reference's JSON by command line, so that each is computed once for all engines."""
    return {}


@pytest.fixture
def run_on_both(shop_engine, reference, reference_payloads, cli):
    """A function that returns a command's normalized JSON on the engine and on the reference."""

    def run_on(engine, command, *arguments):
        result = cli(command, engine.source, *arguments, "--format", "json")
        assert result.code == 0, result.err
        return normalize_payload(result.json)

    def run_command(*arguments):
        if arguments not in reference_payloads:
            reference_payloads[arguments] = run_on(reference, *arguments)
        return run_on(shop_engine, *arguments), reference_payloads[arguments]

    return run_command


@pytest.fixture(scope="session", params=build_engine_params(*SERVERS))
def server(request):
    return request.getfixturevalue(request.param)


@pytest.fixture(scope="session", params=build_engine_params("postgresql", "mariadb", "mysql"))
def database(request):
    """Each server that has users, privileges and transactions."""
    return request.getfixturevalue(request.param)
