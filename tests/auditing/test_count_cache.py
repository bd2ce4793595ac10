"""Cached per-file counts must equal those of a full recount."""

import os
import re
import shutil
import sqlite3
from contextlib import closing

import pandas as pd
import pytest

from nullbayes.sql.relation import Relation
from tests.auditing.shop import DATED_CONFIG, generate_orders


@pytest.fixture
def queried_files(monkeypatch):
    """The files that are queried one by one."""
    files, build_select = set(), Relation.build_select

    def record_select(relation, *items, **options):
        named = re.findall(r"orders/(\w+)\.parquet", relation.origin.sql())
        files.update(named if len(named) == 1 else ())
        return build_select(relation, *items, **options)

    monkeypatch.setattr(Relation, "build_select", record_select)
    return files


@pytest.mark.parametrize("table", [DATED_CONFIG, "[tables.orders]\n"], ids=["periods", "snapshots"])
def test_cached_counts_equal_uncached_counts(shop, queried_files, table):
    directory = shop.directory / "orders"
    directory.mkdir()

    def write_file(name, *frames):
        pd.concat(frames).to_parquet(directory / f"{name}.parquet", compression=None, index=False)

    def audit_and_count_reads(settings="", top=""):
        shop.config.write_text(f"source = 'orders'\n{top}\n{table}{settings}")
        if shop.history.exists():
            with closing(
                sqlite3.connect(shutil.copy(shop.history, shop.directory / "cold"))
            ) as cold:
                cold.execute("DELETE FROM files")
                cold.commit()
        queried_files.clear()
        warm = shop.run("audit", "--format", "json").json
        count = len(queried_files)
        shop.config.write_text("history = 'cold'\n" + shop.config.read_text())
        cold = shop.run("audit", "--format", "json").json
        for payload in (warm, cold):
            payload["findings"] = [f | {"first_seen": None} for f in payload["findings"]]
        assert warm | {"at": None} == cold | {"at": None}
        return count, warm["tables"][0]["missing"]

    for part in range(3):
        write_file(part, *(generate_orders(day, 200) for day in range(part, 30, 3)))
    assert audit_and_count_reads()[0] == 3
    write_file("new", generate_orders(30, 200, email=0.5), generate_orders(31, 200, email=0.5))
    expected = pd.read_parquet(directory).isna().sum().to_dict()
    assert audit_and_count_reads() == (1, expected)
    stat = (directory / "new.parquet").stat()
    write_file("new", generate_orders(30, 200), generate_orders(31, 200))
    os.utime(directory / "new.parquet", ns=(stat.st_atime_ns, stat.st_mtime_ns))
    assert audit_and_count_reads() == (1, pd.read_parquet(directory).isna().sum().to_dict())
    (directory / "0.parquet").unlink()
    assert audit_and_count_reads()[1] == pd.read_parquet(directory).isna().sum().to_dict()
    assert audit_and_count_reads("columns.channel.placeholders = 'app'")[1]["channel"] > 0
    assert audit_and_count_reads(top="read.where = 'email is null'")[1]["email"] > 0
    for _ in range(2):  # a nondeterministic filter disables the cache
        assert audit_and_count_reads(top="read.where = '\"at\" < now()'")[0] == 0


def test_output_inside_the_source_directory_is_rejected(shop):
    shop.start(1).config.write_text("source = '.'\noutput.markdown = 'audit.md'")
    assert shop.run("audit", "--json", shop.directory / "audit.json").code == 2
    assert shop.audit(0) == shop.audit(0) == []
