"""Start temporary servers on the loopback interface, for the tests and the benchmarks."""

import os
import shutil
import signal
import socket
import subprocess
import sys
import tempfile
import time
from contextlib import contextmanager
from dataclasses import dataclass
from importlib.util import find_spec
from pathlib import Path

HOST = "127.0.0.1"
# Database servers refuse to run as root.
UNPRIVILEGED_USER = "nobody" if os.geteuid() == 0 else None


# The optimizing compiler and a concurrent collector cost more than they save in a short run.
# Most of such a run loads classes, so none is verified, and none triggers a full collection.
SHORT_LIVED_JVM_FLAGS = (
    "-XX:TieredStopAtLevel=1",
    "-XX:ReservedCodeCacheSize=256m",
    "-XX:+UseSerialGC",
    "-Xms1g",
    "-Xmn512m",
    "-XX:MetaspaceSize=1g",
    "-XX:+UnlockDiagnosticVMOptions",
    "-XX:-BytecodeVerificationRemote",
    "-XX:+DisableExplicitGC",
    "-XX:+UseTransparentHugePages",
)


class UnavailableError(Exception):
    """Something that a server needs is not installed."""


@dataclass(frozen=True)
class RunningServer:
    port: int
    directory: Path

    @property
    def address(self):
        return f"{HOST}:{self.port}"

    @property
    def certificate(self):
        return self.directory / "server.crt"


def find_free_port():
    with socket.create_server((HOST, 0)) as listener:
        return listener.getsockname()[1]


def create_certificate(directory, user=None):
    """Create a self-signed certificate for the loopback address, and return its path."""
    subject = ["-subj", "/CN=test", "-addext", f"subjectAltName=IP:{HOST}"]
    files = ["-keyout", "server.key", "-out", "server.crt"]
    command = [_find_program("openssl"), "req", "-x509", "-newkey", "rsa:2048", "-nodes"]
    subprocess.run(
        [*command, *subject, *files], cwd=directory, user=user, check=True, capture_output=True
    )
    return directory / "server.crt"


@contextmanager
def start_postgresql():
    """Run PostgreSQL. Every user but `admin` needs a password."""
    require_driver("psycopg", "postgresql")
    directories = sorted(Path("/usr/lib/postgresql").glob("*/bin"), reverse=True)
    initdb, postgres = (
        _find_program("initdb", *directories),
        _find_program("postgres", *directories),
    )
    with _allocate_server(UNPRIVILEGED_USER) as server:
        data = server.directory / "data"
        _initialize_data(
            server,
            [initdb, data, "-U", "admin", "-E", "UTF8", "--no-locale", "--no-sync"],
            UNPRIVILEGED_USER,
        )
        (data / "pg_hba.conf").write_text(
            f"host all admin {HOST}/32 trust\nhost all all {HOST}/32 scram-sha-256\n"
        )
        settings = {
            "listen_addresses": HOST,
            "port": server.port,
            "unix_socket_directories": "",
            "fsync": "off",
            "ssl": "on",
            "ssl_cert_file": server.certificate,
            "ssl_key_file": server.directory / "server.key",
            "timezone": "Asia/Tokyo",  # no result may depend on it
        }
        command = [postgres, "-D", data, *(f"--{k}={v}" for k, v in settings.items())]
        with _run_server(
            server, command, "ready to accept connections", UNPRIVILEGED_USER, signal.SIGINT
        ):
            yield server


@contextmanager
def start_mysql(is_mariadb=False, has_tls=True):
    """Run MariaDB, or the MySQL at NULLBAYES_MYSQLD. `root` needs no password."""
    require_driver("pymysql", "mysql")
    mysqld = None if is_mariadb else get_required_variable("NULLBAYES_MYSQLD")
    daemon = mysqld or _find_program("mariadbd", "/usr/sbin")
    user = (
        UNPRIVILEGED_USER if is_mariadb else None
    )  # MySQL may be installed in a private directory
    with _allocate_server(user) as server:
        common_arguments = ["--no-defaults", f"--datadir={server.directory / 'data'}"]
        if mysqld:
            common_arguments += ["--user=root"] if UNPRIVILEGED_USER else []
            _initialize_data(server, [mysqld, *common_arguments, "--initialize-insecure"], user)
        else:
            plain_root = "--auth-root-authentication-method=normal"
            _initialize_data(
                server,
                [
                    _find_program("mariadb-install-db"),
                    *common_arguments,
                    plain_root,
                    "--skip-test-db",
                ],
                user,
            )
        tls = {"ssl-cert": server.certificate, "ssl-key": server.directory / "server.key"}
        settings = {
            "bind-address": HOST,
            "port": server.port,
            "socket": server.directory / "socket",
            **(tls if has_tls else {"ssl": 0}),
            "loose-mysqlx": "off",
            "log-bin-trust-function-creators": 1,
            "innodb-flush-log-at-trx-commit": 0,
            "default-time-zone": "+09:00",  # no result may depend on it
        }
        command = [daemon, *common_arguments, *(f"--{k}={v}" for k, v in settings.items())]
        with _run_server(server, command, "ready for connections", user, signal.SIGKILL):
            yield server


@contextmanager
def start_spark(master="local[2]", **extra_settings):
    """Run a Spark Connect server."""
    require_driver("pyspark", "spark")
    _find_program("java")
    home = find_spark_home()
    with _allocate_server(None) as server:
        settings = {
            "spark.connect.grpc.binding.address": HOST,
            "spark.connect.grpc.binding.port": server.port,
            "spark.driver.host": HOST,
            "spark.ui.port": find_free_port(),
            "spark.sql.catalogImplementation": "in-memory",
            "spark.sql.shuffle.partitions": 2,
            "spark.sql.session.timeZone": "Asia/Tokyo",  # no result may depend on it
            **extra_settings,
        }
        command = [
            *("env", f"SPARK_HOME={home}", f"SPARK_LOCAL_IP={HOST}", "SPARK_SCALA_VERSION=2.13"),
            *(f"SPARK_LOCAL_HOSTNAME={HOST}", f"PYSPARK_PYTHON={sys.executable}"),
            *(home / "bin" / "spark-submit", "--master", master),
            *(f"--conf={key}={value}" for key, value in settings.items()),
            *("--class", "org.apache.spark.sql.connect.service.SparkConnectServer"),
            "spark-internal",
        ]
        with _run_server(server, command, "Spark Connect server started", None, signal.SIGKILL):
            yield server


@contextmanager
def start_trino():
    """Run the Trino installation at NULLBAYES_TRINO, with the catalog `memory`."""
    require_driver("trino", "trino")
    home = Path(get_required_variable("NULLBAYES_TRINO"))
    with _allocate_server(None) as server:
        for directory in ("etc/catalog", "plugin"):
            (server.directory / directory).mkdir(parents=True)
        (server.directory / "plugin/memory").symlink_to(home / "plugin/memory")
        (server.directory / "etc/catalog/memory.properties").write_text("connector.name=memory")
        settings = {
            "node.environment": "test",
            "node.bind-ip": HOST,
            "node.internal-address": HOST,
            "http-server.http.port": server.port,
            "http-server.log.enabled": "false",
            "discovery.uri": f"http://{server.address}",
            "plugin.dir": server.directory / "plugin",
            "query.min-expire-age": "1m",
            "query.max-history": 1000,
            "query.execution-policy": "all-at-once",
            "task.concurrency": 1,
        }
        config = server.directory / "etc/config.properties"
        config.write_text("\n".join(f"{key}={value}" for key, value in settings.items()))
        command = [
            _find_program("java", home.parent.parent / "bin"),
            *("-Xmx2G", *SHORT_LIVED_JVM_FLAGS, "-Dfile.encoding=UTF-8"),
            *("-Djdk.attach.allowAttachSelf=true", "-Duser.timezone=Asia/Tokyo"),
            *("-cp", f"{home}/lib/*", f"-Dconfig={config}", "io.trino.server.TrinoServer"),
        ]
        with _run_server(server, command, "SERVER STARTED", None, signal.SIGKILL):
            yield server


@contextmanager
def start_snowflake():
    """Run the Snowflake emulator at NULLBAYES_FAKESNOW."""
    require_driver("snowflake", "snowflake")
    os.environ["SNOWFLAKE_DISABLE_PLATFORM_DETECTION"] = "true"
    with _allocate_server(None) as server:
        command = [
            "env",
            "-u",
            "PYTHONPATH",
            get_required_variable("NULLBAYES_FAKESNOW"),
            "-s",
            "--host",
            HOST,
            "-p",
            str(server.port),
        ]
        with _run_server(server, command, "Uvicorn running", None, signal.SIGKILL):
            yield server


def get_required_variable(variable):
    if not os.environ.get(variable):
        raise UnavailableError(f"{variable} is not set")
    return os.environ[variable]


def find_spark_home():
    home = Path(os.environ.get("SPARK_HOME") or Path(find_spec("pyspark").origin).parent)
    if not (home / "jars").is_dir():
        raise UnavailableError("no Spark server is installed: set SPARK_HOME")
    return home


def require_driver(module, extra):
    if not find_spec(module):
        raise UnavailableError(f"the {extra} extra is not installed")


def _find_program(name, *directories):
    search_path = os.pathsep.join([*map(str, directories), os.environ["PATH"]])
    if not (path := shutil.which(name, path=search_path)):
        raise UnavailableError(f"{name} is not installed")
    return path


@contextmanager
def _allocate_server(user):
    with tempfile.TemporaryDirectory(prefix="nullbayes-server-") as directory:
        if user:
            shutil.chown(directory, user)
        yield RunningServer(find_free_port(), Path(directory))


def _initialize_data(server, command, user):
    create_certificate(server.directory, user)
    process = subprocess.run(command, cwd=server.directory, user=user, capture_output=True)
    assert process.returncode == 0, (process.stdout + process.stderr).decode()


@contextmanager
def _run_server(server, command, ready_message, user, stop_signal):
    log = server.directory / "log"
    with log.open("wb") as output:
        process = subprocess.Popen(
            command, cwd=server.directory, user=user, stdout=output, stderr=output, process_group=0
        )
    try:
        deadline = time.monotonic() + 180
        while ready_message not in (text := log.read_text(errors="replace")):
            assert process.poll() is None and time.monotonic() < deadline, text
            time.sleep(0.1)
        yield
    finally:
        if process.poll() is None:
            os.killpg(process.pid, stop_signal)
        process.wait()
