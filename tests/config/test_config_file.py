import pytest

from nullbayes import UsageError
from nullbayes.config.loading import load_config, load_settings
from nullbayes.config.variables import expand_variables
from nullbayes.core.schema import ForeignKey
from nullbayes.core.settings import TableSettings

SCAN_ONLY = """
ignore_tables = ["tmp_*"]
[tables.orders]
ignore_columns = "_*"
expected = ["größe", "3fa2b1"]
broken = ["email"]
foreign_keys = [{ columns = "shop", parent = "shops", parent_columns = ["id"] }]
columns.email = { weight = 3, placeholders = ["n/a", -999, 1900-01-01] }
"""


def write_config(directory, text, encoding="utf-8"):
    path = directory / "nullbayes.toml"
    path.write_bytes(text.encode(encoding))
    return path


@pytest.mark.parametrize("encoding", ["utf-8", "utf-8-sig", "utf-16", "cp1252"])
@pytest.mark.parametrize("newline", ["\n", "\r\n"])
def test_load_settings_reads_a_file_without_a_source(tmp_path, encoding, newline):
    path = write_config(tmp_path, SCAN_ONLY.replace("\n", newline), encoding)
    settings, source = load_settings(path)
    assert source is None
    assert settings.ignored_tables == ("tmp_*",)
    assert settings.get_table_settings("Orders") == TableSettings(
        weights={"email": 3},
        placeholders={"email": ("n/a", "-999", "1900-01-01")},
        ignored_columns=("_*",),
        expected=("größe", "3fa2b1"),
        broken=("email",),
        foreign_keys=(ForeignKey(("shop",), "shops", ("id",)),),
    )


def test_paths_resolve_relative_to_the_config_file(tmp_path):
    file = load_config(write_config(tmp_path, 'source = "data/shop.duckdb"'))
    assert file.resolve_source() == str(tmp_path / "data" / "shop.duckdb")
    assert file.history_path == tmp_path / "nullbayes.history.sqlite"


def test_variables_are_required_only_to_resolve_the_source(tmp_path, monkeypatch):
    monkeypatch.delenv("PW", raising=False)
    path = write_config(tmp_path, 'source = "postgresql://me:${PW}@db/shop"')
    assert load_settings(path)[1] == "postgresql://me:${PW}@db/shop"
    with pytest.raises(UsageError, match="PW is not set"):
        load_config(path).resolve_source()
    monkeypatch.setenv("PW", "p@ss/1")
    assert load_config(path).resolve_source() == "postgresql://me:p%40ss%2F1@db/shop"
    assert expand_variables("$${PW}") == "${PW}"


@pytest.mark.parametrize(
    ("text", "message"),
    [
        ("sorce = 'a'", "No key 'sorce'. Did you mean 'source'?"),
        ("[tables.t.columns.a]\nmax_mising = 0", "in [tables.t.columns.a]. Did you mean 'max_m"),
        ("[tables.t.columns.a]\nmax_missing = 5", 'max_missing should be a share, such as "5%"'),
        ("[tables.t.columns.a]\nmax_missing = 5%", "need quotes"),
        ("[tables.t]\nseverity = 'loud'", "severity should be 'fail', 'warn' or 'off'"),
        ("[tables.t]\nfreshness = '2d'", "needs a time_column"),
        ("[[tables.t.rules]]\ncolumns = 'a'", "tables.t.rules[1] needs either required_when"),
        ("[checks]\nstaled = 'fail'", "Did you mean 'sta"),
        ("[read]\nlockwait = 3", "Did you mean 'lock_wait'?"),
        ("[read]\nthreads = 'many'", "can't take 'many' for threads"),
        ("[output]\njsn = 'a'", "Did you mean 'json'?"),
        ("source = \u201ca\u201d", "straight quotes"),
        ('source = "C:\\Users\\a"', "single quotes"),
        ("format = 2\nnovel = 1", "newer nullbayes"),
    ],
)
def test_invalid_config_error_names_the_cause(tmp_path, text, message):
    with pytest.raises(UsageError) as raised:
        load_config(write_config(tmp_path, text))
    assert message in str(raised.value)


def test_utf_8_is_not_detected_as_another_encoding(tmp_path):
    names = ("典戴链铃" * 9, "größe")
    path = write_config(tmp_path, f"ignore_tables = {list(names)}")
    assert load_settings(path)[0].ignored_tables == names
