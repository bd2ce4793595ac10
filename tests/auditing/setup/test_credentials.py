"""The GitHub workflow asks for the secrets of the source's login method."""

import os
import re
import subprocess

import pytest
import yaml

SNOWFLAKE = "snowflake://me@account/db"


def generate_workflow(shop, source):
    shop.config.write_text(f"source = '{source}'")
    return shop.run("schedule", "github")


@pytest.mark.parametrize(
    ("source", "expected"),
    [
        (SNOWFLAKE, "SNOWFLAKE_PASSWORD"),
        (f"{SNOWFLAKE}?private_key_file=k.p8", "SNOWFLAKE_PRIVATE_KEY PRIVATE_KEY_PASSPHRASE"),
        (f"{SNOWFLAKE}?private_key_file=k&private_key_file_pwd=${{P}}", "SNOWFLAKE_PRIVATE_KEY P"),
        (f"{SNOWFLAKE}?authenticator=OAUTH", "SNOWFLAKE_TOKEN"),
        (f"{SNOWFLAKE}?authenticator=programmatic_access_token", "SNOWFLAKE_TOKEN"),
        (f"{SNOWFLAKE}?authenticator=workload_identity&workload_identity_provider=AWS", ""),
        ("snowflake://?connection_name=prod", "SNOWFLAKE_CONNECTIONS"),
        ("trino://me@host/hive", "TRINO_PASSWORD TRINO_ACCESS_TOKEN"),
        ("trino://me@host/hive?cert=c.pem&key=k.pem", "TRINO_CLIENT_KEY"),
        ("postgresql://me@${HOST}:${PORT}/db?${OPTIONS}", "HOST PORT OPTIONS PGPASSWORD"),
        ("postgresql://me:${PW}@host/db", "PW"),
        ("mysql://me@host/db?ssl-key=k.pem", "MYSQL_CLIENT_KEY MYSQL_PWD"),
        ("sc://${HOST}/;token=${TOKEN}", "HOST TOKEN"),
        ("gs://bucket/orders", "GOOGLE_CREDENTIALS"),
        ("gs://anonymous@bucket/orders", ""),
    ],
)
def test_workflow_references_the_secrets_of_the_login_method(shop, source, expected):
    result = generate_workflow(shop, source)
    assert result.code == 0, result.err
    assert re.findall(r"secrets\.(\w+)", result.out) == expected.split()


@pytest.mark.parametrize(
    "source",
    [f"{SNOWFLAKE}?authenticator=externalbrowser", "trino://host/hive?externalAuthentication=true"],
)
def test_browser_login_is_rejected(shop, source):
    result = generate_workflow(shop, source)
    assert result.code == 2 and "browser" in result.err


@pytest.mark.parametrize("path", ["my keys/$(id).p8", "~/keys/k.p8"])
def test_file_step_writes_an_owner_only_key(shop, tmp_path, path):
    workflow = yaml.safe_load(generate_workflow(shop, f"{SNOWFLAKE}?private_key_file={path}").out)
    [step] = [step for step in workflow["jobs"]["audit"]["steps"] if "FILE" in step.get("env", {})]
    environment = os.environ | step["env"] | {"CONTENT": "first\nsecond", "HOME": str(tmp_path)}
    subprocess.run(["bash", "-ec", step["run"]], cwd=tmp_path, env=environment, check=True)
    key_file = tmp_path / path.removeprefix("~/")
    assert (key_file.read_text(), key_file.stat().st_mode & 0o777) == ("first\nsecond\n", 0o600)
