"""Files on an S3 server and on a web server, both on loopback."""

import gzip
import os
import sqlite3
from contextlib import closing
from itertools import count

import duckdb
import numpy as np
import pandas as pd
import pyarrow as pa
import pytest

import nullbayes
from nullbayes.core.errors import SourceError, UsageError
from nullbayes.sources.storage import object_stores, urls
from tests.extras import import_or_skip
from tests.sources.file_common.test_parquet_footers import write_false_null_count
from tests.sources.loading import load_table
from tests.sources.storage.servers import (
    KEY,
    SECRET,
    serve_application,
    start_s3_server,
    start_web_server,
    upload,
)
from tests.sources.table_formats.builders import create_iceberg_catalog, create_iceberg_table

FRAME = pd.DataFrame({"id": [1, 2, 3], "a": [None, 1.5, None], "b": ["x", None, "y"]})
MISSING = {"id": 0, "a": 2, "b": 1}
SIGNATURE = "s1gn3dSecret"


@pytest.fixture(scope="module")
def s3_server():
    import_or_skip("moto")
    with start_s3_server() as server:
        yield server


@pytest.fixture
def s3(s3_server):
    yield s3_server
    (
        s3_server.denied_pattern,
        s3_server.remaining_drops,
        s3_server.page_size,
        s3_server.on_request,
    ) = None, 0, 1000, lambda: None


@pytest.fixture
def web(tmp_path):
    import_or_skip("werkzeug")
    with start_web_server(tmp_path) as server:
        yield server


@pytest.fixture
def large_parquet(tmp_path):
    """Three columns of equal size, of which one has NULLs."""
    values = pd.Series(np.random.default_rng(0).random(60_000))
    frame = pd.DataFrame({"full": values, "partial": values.mask(values < 0.1), "also": -values})
    frame.to_parquet(path := tmp_path / "large.parquet", row_group_size=30_000)
    return path, frame.isna().sum().to_dict()


def count_missing(source, **options):
    result = nullbayes.cooccur(source, **options)
    if result.errors:
        raise SourceError(result.errors[0].message)
    return result.profiles[0].missing


def write_frame(path):
    if path.suffix == ".db":
        with closing(sqlite3.connect(path)) as connection:
            FRAME.to_sql("t", connection, index=False)
    else:
        {
            ".parquet": FRAME.to_parquet,
            "": FRAME.to_parquet,
            ".gz": lambda _: path.write_bytes(gzip.compress(FRAME.to_csv(index=False).encode())),
            ".xlsx": lambda _: FRAME.to_excel(path, index=False),
            ".jsonl": lambda _: FRAME.to_json(path, orient="records", lines=True),
            ".feather": FRAME.to_feather,
        }[path.suffix](path)
    return path


@pytest.mark.parametrize("name", ["t.parquet", "t", "t 1.csv.gz", "t.xlsx", "t.jsonl", "t.feather", "t.db"])  # fmt: skip
def test_each_file_format_is_read_remotely(s3, web, tmp_path, name):
    path = write_frame(tmp_path / name)
    for url in (upload(s3, path, f"kinds/{name}"), f"{web.url}/{name}"):
        result = nullbayes.scan(url)
        assert (result.profiles[0].missing, result.source) == (MISSING, url)
        assert "nullbayes-" not in str(result.to_dict()) and "nullbayes:" not in str(
            result.to_dict()
        )


def test_web_server_without_range_support_is_read(tmp_path):
    write_frame(tmp_path / "t.parquet")
    with start_web_server(tmp_path, ranges=False) as server:
        assert count_missing(f"{server.url}/t.parquet") == MISSING


def test_parquet_is_read_by_ranges_and_each_only_once(s3, web, large_parquet):
    path, expected = large_parquet
    for server, url in ((s3, upload(s3, path, "large")), (web, f"{web.url}/{path.name}")):
        assert count_missing(url, ignore_column=["full", "also"]) == {
            "partial": expected["partial"]
        }
        assert server.bytes_sent < 0.45 * path.stat().st_size and len(server.requests) < 12
        server.requests.clear()
        assert nullbayes.scan(url).profiles[0].missing == expected
        assert server.bytes_sent < 1.1 * path.stat().st_size and len(server.requests) < 16


def test_paginated_listing_and_globs_find_all_files(s3, tmp_path):
    for day in range(1, 8):
        (directory := tmp_path / "t" / f"day={day}").mkdir(parents=True)
        write_frame(directory / "part-0.parquet")
    (tmp_path / "t" / "_SUCCESS").touch()
    url, s3.page_size = upload(s3, tmp_path / "t", "run=1/paged"), 2
    assert count_missing(url) == {"id": 0, "a": 14, "b": 7, "day": 0}
    assert sum(path.rstrip("/") == "/data" for _, path, _ in s3.requests) > 4
    assert set(load_table(f"{url}/day=[2-3]/*.parque?").get_column("day")) == {2, 3}
    for absent in ("/*.csv", "/none"):
        with pytest.raises(UsageError, match="No file matches"):
            count_missing(url + absent)


def test_directory_of_tables_is_read(s3, tmp_path):
    write_frame(tmp_path / "orders.parquet")
    (tmp_path / "users.csv").write_text("x,y\n1,\n")
    url = upload(s3, tmp_path, "shop")
    assert [p.missing for p in nullbayes.scan(url).profiles] == [MISSING, {"x": 0, "y": 1}]
    assert count_missing(url, query="FROM orders JOIN users ON id = x")["y"] == 1


def test_lake_tables_are_read_from_s3(s3, tmp_path):
    delta, rows = import_or_skip("deltalake"), pa.Table.from_pandas(FRAME)
    delta.write_deltalake(tmp_path / "d", rows, partition_by=["b"])
    delta.DeltaTable(tmp_path / "d").delete("id = 1")
    create_iceberg_table(create_iceberg_catalog(tmp_path / "lake"), "t", rows).delete("id = 1")
    for url in (upload(s3, tmp_path / "d", "d 1"), upload(s3, tmp_path / "lake/shop/t", "i")):
        assert count_missing(url) == MISSING | {"a": 1}
        with pytest.raises(SourceError, match="deleted rows"):
            count_missing(f"{url}/**/*.parquet")
    delta_table = delta.DeltaTable("s3://data/d 1", storage_options={"allow_http": "true"})
    assert count_missing(delta_table) == MISSING | {"a": 1}
    assert count_missing(delta_table, table_version=0) == MISSING


@pytest.mark.parametrize("is_delta", [True, False])
def test_repeated_audit_fetches_only_new_files(s3, tmp_path, cli, is_delta):
    (directory := tmp_path / "t").mkdir()
    config = tmp_path / "nullbayes.toml"

    def append_file(name):
        values = pd.Series(np.random.default_rng(0).random(20_000))
        frame = pd.DataFrame({"a": values.mask(values < 0.1)})
        existing_files = set(directory.rglob("*"))
        if is_delta:
            import_or_skip("deltalake").write_deltalake(directory, frame, mode="append")
        else:
            frame.to_parquet(directory / f"{name}.parquet")
        for file in filter(lambda path: path.is_file(), set(directory.rglob("*")) - existing_files):
            upload(s3, file, f"audited-{is_delta}/{file.relative_to(directory)}")

    for name in range(4):
        append_file(name)
    assert cli("init", f"s3://data/audited-{is_delta}", "--config", config).code == 0
    assert cli("audit", "--config", config).code == 0
    append_file(4)
    result = cli("audit", "--config", config, "--format", "json")
    assert (result.code, result.json["tables"][0]["rows"]) == (0, 100_000)
    size = max(file.stat().st_size for file in directory.glob("*.parquet"))
    assert sum(response_bytes > size / 2 for _, _, response_bytes in s3.requests) == 1, s3.requests


def test_access_denied_error_has_hint_and_no_secret(s3, web, large_parquet, cli):
    path, _ = large_parquet
    upload(s3, path, "secret/t.parquet")
    s3.denied_pattern = web.denied_pattern = "secret|large"
    signed = f"{web.url}/{path.name}?k={SIGNATURE}".replace("://", f"://jo:{SECRET}@")
    for url in (f"s3://{KEY}:{SECRET}@data/secret/t.parquet", "s3://data/secret/", signed):
        result = cli("scan", url)
        assert result.code == 3 and "login" in result.err
        assert SECRET not in result.out + result.err and SIGNATURE not in result.out + result.err


def test_dropped_connection_is_retried_then_reported(s3, web, large_parquet):
    path, expected = large_parquet
    for server, url in ((s3, upload(s3, path, "large")), (web, f"{web.url}/{path.name}?k={SIGNATURE}")):  # fmt: skip
        server.drop_pattern, server.remaining_drops = "large", 1
        assert count_missing(url) == expected and not server.remaining_drops
        server.remaining_drops = 1000
        with pytest.raises(SourceError, match="try again") as caught:
            count_missing(url)
        assert SIGNATURE not in str(caught.value)


def test_object_replaced_during_read_is_error(s3, large_parquet, tmp_path):
    url = upload(s3, large_parquet[0], "moving.parquet")

    def replace_once_it_is_read():
        if sum(size > 100_000 for _, _, size in s3.requests) == 2:
            s3.on_request = lambda: None
            upload(s3, write_frame(tmp_path / "t.parquet"), "moving.parquet")

    s3.on_request = replace_once_it_is_read
    with pytest.raises(SourceError, match="changed while"):
        count_missing(url)


def test_signed_url_is_redacted_in_all_output(web, tmp_path, cli, monkeypatch):
    pd.concat([FRAME] * 50).to_parquet(tmp_path / "t.parquet", index=False)
    (output_directory := tmp_path / "out").mkdir()
    url = f"{web.url}/t.parquet?X-Amz-Signature={SIGNATURE}&other={SIGNATURE}"
    monkeypatch.setenv(urls.SOURCE_ENVIRONMENT_VARIABLE, url)
    for command in (
        ["scan", url, "--format", "json", "--html", output_directory / "page.html"],
        ["sql", url],
        ["train", url, "--target", "b", "--model", output_directory / "model.json"],
        ["init", url, "--config", output_directory / "nullbayes.toml"],
        [
            "audit",
            "--config",
            output_directory / "nullbayes.toml",
            "--json",
            output_directory / "audit.json",
        ],
    ):
        result = cli(*command)
        assert result.code == 0 and SIGNATURE not in result.out + result.err, result.err
    assert not any(SIGNATURE.encode() in file.read_bytes() for file in output_directory.iterdir())


def test_views_and_queries_cannot_reach_network(web, tmp_path):
    write_frame(tmp_path / "t.parquet")
    (tmp_path / "other.csv").write_text("a\n1\n")
    with duckdb.connect(tmp_path / "untrusted.duckdb") as database:
        database.execute(f"CREATE VIEW v AS FROM '{tmp_path}/other.csv'")
    assert nullbayes.cooccur(f"{web.url}/untrusted.duckdb").skipped
    with pytest.raises(UsageError, match="outside"):
        count_missing(f"{web.url}/t.parquet", query=f"FROM read_csv('{web.url}/other.csv')")
    assert all("other" not in path for _, path, _ in web.requests)


@pytest.mark.parametrize(
    ("url", "expected_label"),
    [
        ("s3://b/a?.csv", "s3://b/a?.csv"),
        ("s3://key:se/cr+et@b/a@1?region=eu-west-1&token=x", "s3://b/a@1?region=eu-west-1"),
        ("abfss://c@acct.dfs.core.windows.net/p?sv=1&sig=x", "abfss://c@acct.dfs.core.windows.net/p"),
        ("https://token@host:8/a@b.csv?x#y", "https://host:8/a@b.csv"),
        ("https://host:8/@jo/a.csv", "https://host:8/@jo/a.csv"),
        ("https://jo:p/w@host/a.csv", "https://host/a.csv"),
    ],
)  # fmt: skip
def test_redaction_removes_only_secrets(url, expected_label):
    assert urls.redact_url(url) == expected_label
    assert (urls.format_for_config(url) == url) == (url == expected_label)


@pytest.mark.parametrize(
    ("values", "stated_nulls"),
    [([*range(39_990), *[None] * 7, 1, 2, 3], 0), ([*range(20_000), 5, *[None] * 7], 8)],
)
def test_wrong_remote_footer_does_not_change_counts(s3, web, tmp_path, values, stated_nulls):
    path = write_false_null_count(
        tmp_path / "t.parquet", values, 7, stated_nulls, write_page_index=True
    )
    for url in (upload(s3, path, "wrong.parquet"), f"{web.url}/{path.name}"):
        assert count_missing(url) == nullbayes.scan(url).profiles[0].missing == {"a": 7}
        assert nullbayes.cooccur(url, where="a is null").profiles[0].rows == 7


def serve_responses(path, modify_response):
    """Serve `path`, passing each response and its index to `modify_response`."""
    from werkzeug.utils import send_file

    indexes = count()

    def application(environ, start_response):
        response = send_file(path, environ, conditional=False)
        response = modify_response(response, next(indexes), environ)
        return response(environ, start_response)

    return serve_application(application)


def apply_range(response, environ):
    size = response.content_length
    return response.make_conditional(environ, accept_ranges=True, complete_length=size)


@pytest.mark.parametrize("fault", ["replica_etags", "ignored_range", "status_500"])
def test_inconsistent_web_server_is_read(large_parquet, fault):
    path, expected = large_parquet

    def modify_response(response, index, environ):
        if fault == "replica_etags":
            response.set_etag(f"replica-{index % 2}")
        if fault == "status_500" and index in (0, 2):
            response.status_code = 500
            return response
        is_ignored = fault == "ignored_range" and index > 1
        return response if is_ignored else apply_range(response, environ)

    with serve_responses(path, modify_response) as server:
        assert count_missing(f"{server.url}/t.parquet") == expected


def test_web_file_replaced_by_one_of_equal_size_is_an_error(large_parquet):
    path, _ = large_parquet

    def modify_response(response, index, environ):
        if index == 1:
            replacement = path.with_name("new")
            replacement.write_bytes(path.read_bytes()[::-1])
            replacement.replace(path)
        response.set_etag(str(index > 1))
        return apply_range(response, environ)

    with (
        serve_responses(path, modify_response) as server,
        pytest.raises(SourceError, match="changed while"),
    ):
        count_missing(f"{server.url}/t.parquet")


@pytest.mark.parametrize("status", [202, 204, 300])
def test_response_that_is_not_the_file_is_an_error(tmp_path, status):
    (path := tmp_path / "t.csv").write_text("job,state\n1,pending\n")

    def modify_response(response, index, environ):
        response.status_code = status
        return response

    with (
        serve_responses(path, modify_response) as server,
        pytest.raises(SourceError, match=str(status)),
    ):
        count_missing(f"{server.url}/t.csv")


@pytest.fixture
def get_azure_settings(monkeypatch):
    """Return the arguments that Arrow's Azure client would get. No client is created."""
    for name in [name for name in os.environ if name.startswith("AZURE_")]:
        monkeypatch.delenv(name)
    monkeypatch.setattr(object_stores.fs, "AzureFileSystem", dict)
    return lambda url: object_stores._create_azure_filesystem(urls.parse_storage_url(url))


@pytest.mark.parametrize(
    ("host", "suffix"),
    [
        ("acct.dfs.core.usgovcloudapi.net", "core.usgovcloudapi.net"),
        ("acct.blob.core.chinacloudapi.cn", "core.chinacloudapi.cn"),
        ("onelake.dfs.fabric.microsoft.com", "fabric.microsoft.com"),
    ],
)
def test_azure_client_uses_the_host_in_the_url(get_azure_settings, host, suffix):
    assert get_azure_settings(f"abfss://c@{host}/t?sig=x") == {
        "account_name": host.partition(".")[0],
        "sas_token": "?sig=x",
        "blob_storage_authority": f".blob.{suffix}",
        "dfs_storage_authority": f".dfs.{suffix}",
        "blob_storage_scheme": "https",
        "dfs_storage_scheme": "https",
    }


@pytest.mark.parametrize(
    "variables",
    [
        {"CONNECTION_STRING": "AccountName=other;AccountKey=k;EndpointSuffix=cloud.invalid"},
        {"CONNECTION_STRING": "BlobEndpoint=https://other.blob.invalid/;SharedAccessSignature=s"},
        {"ACCOUNT_NAME": "other", "SAS_TOKEN": "sig=s"},
    ],
)
def test_azure_settings_of_another_account_are_not_used(get_azure_settings, monkeypatch, variables):
    for name, value in variables.items():
        monkeypatch.setenv(f"AZURE_STORAGE_{name}", value)
    assert get_azure_settings("abfss://c@acct.dfs.core.windows.net/t") == {"account_name": "acct"}


def test_azure_connection_string_selects_the_cloud(get_azure_settings, monkeypatch):
    text = "AccountName=acct;AccountKey=k;EndpointSuffix=cloud.invalid"
    monkeypatch.setenv("AZURE_STORAGE_CONNECTION_STRING", text)
    assert get_azure_settings("az://c/t")["blob_storage_authority"] == ".blob.cloud.invalid"


def test_delta_gets_the_azure_host_as_its_endpoint(get_azure_settings):
    import_or_skip("deltalake")
    from nullbayes.sources.table_formats import delta

    with closing(
        object_stores.BucketStore(
            urls.parse_storage_url("abfss://c@acct.dfs.cloud.invalid/t?sig=x")
        )
    ) as store:
        url, settings = delta._build_storage_options(store, "t")
    assert (url, settings["azure_storage_endpoint"]) == (
        "az://c/t",
        "https://acct.blob.cloud.invalid",
    )
