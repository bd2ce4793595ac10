"""`mark`, and its edits to nullbayes.toml."""

import tomllib
from pathlib import Path

import pytest

import nullbayes
from nullbayes.config.editing import add_mark
from nullbayes.config.loading import parse_config
from nullbayes.core.findings import Verdict
from nullbayes.core.rules import Mark
from tests.remediation.cases import (
    build_sales,
    extract_commands,
    get_largest_finding,
    parse_shell_arguments,
)
from tests.stores import save_table

CONFIG = Path("nullbayes.toml")
MARK = Mark("intended", ("a b", "c"), "\"the kind\" in ('x', 'it''s')", reason='"Why"\n\\ not')
LAYOUTS = {
    "empty": "",
    "sections": '# top\n[tables.T]  # beside\nnever_missing = ["id"]\n\n# about u\n[tables.u]\n',
    "another case, no line end": "[tables.t]\nvalue = 'x'  # last",
    "dotted": "tables.T.never_missing = ['id']  # beside\n",
    "inline table": "[tables]\nT = { never_missing = ['id'] }  # beside\n",
    "inline tables": "tables = { u = { never_missing = ['id'] } }  # beside\n",
    "inline list": "[tables.T]\nmarks = [\n  # why\n  { verdict = 'mistake', columns = 'z' },\n]\n",
    "marks apart": "[tables.T]\nexpected = ['f000001']\n[[tables.T.marks]]\nverdict = 'mistake'\ncolumns = 'y'\n"
    "[tables.u]  # between\n[[tables.T.marks]]  # apart\nverdict = 'mistake'\ncolumns = 'z'\n",
}


@pytest.fixture(autouse=True)
def working_directory(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)


@pytest.mark.parametrize("text", LAYOUTS.values(), ids=LAYOUTS)
def test_mark_preserves_comments_and_settings_in_any_layout(text):
    def parse_settings(config_text):
        return parse_config(config_text, CONFIG).to_settings()

    before, marked = parse_settings(text), add_mark(text, "T", MARK, ["f000001"])
    assert parse_settings(marked).get_table_settings("T").marks == (
        *before.get_table_settings("T").marks,
        MARK,
    )
    assert parse_settings(marked).get_table_settings("u") == before.get_table_settings("u")
    assert sum(name.lower() == "t" for name in parse_settings(marked).tables) == 1
    assert all("#" + line.partition("#")[2] in marked for line in text.splitlines() if "#" in line)

    opposite = Mark("mistake", MARK.columns, MARK.where)
    remarked = add_mark(marked, "T", opposite, ["f000001"])
    assert parse_settings(remarked).get_table_settings("T").marks == (
        *before.get_table_settings("T").marks,
        opposite,
    )
    assert remarked.count("#") == text.count("#")


def test_mark_replaces_a_listed_id():
    text = "[tables.T]\nexpected = [\n  'f000001',\n  'phone',  # optional\n]\nbroken = 'f000001'\n"
    marked = add_mark(text, "T", MARK, ["f000001"])
    table = tomllib.loads(marked)["tables"]["T"]
    assert (table["expected"], "broken" in table, len(table["marks"])) == (["phone"], False, 1)
    assert "# optional" in marked


def test_printed_command_converts_an_id_to_a_mark(cli, tmp_path):
    source = save_table(build_sales(), tmp_path, "csv")
    finding_id = get_largest_finding(nullbayes.scan(source), "postcode").id
    CONFIG.write_text(f"[tables.t]\nexpected = ['{finding_id}']\n")
    (command,) = (c for c in extract_commands(cli("fixes", source).out) if finding_id in c)
    assert cli(*parse_shell_arguments(command)).code == 0
    expected_mark = {"verdict": "intended", "columns": ["postcode"], "where": "channel = 'app'"}
    assert tomllib.loads(CONFIG.read_text()) == {"tables": {"t": {"marks": [expected_mark]}}}
    assert not any(finding_id in command for command in extract_commands(cli("fixes", source).out))


def test_new_configuration_is_used_by_scans_and_audits(cli, tables, tmp_path):
    build_sales().to_csv("sales.csv", index=False, sep="|")
    scan = nullbayes.scan("sales.csv")
    postcode, phone = (get_largest_finding(scan, name).id for name in ("postcode", "phone"))
    result = cli(
        "mark", "sales.csv", postcode, "--intended", "--reason", "Not asked", "--delimiter", "|"
    )
    assert "the gaps in postcode where channel = 'app'" in result.prose
    assert (
        cli("mark", "sales.csv", phone, "--mistake", "--format", "json").json["marks"][0]["id"]
        == phone
    )
    assert tomllib.loads(CONFIG.read_text()) == {
        "format": 1,
        "source": "sales.csv",
        "read": {"delimiter": "|"},
        "tables": {
            "sales": {
                "marks": [
                    {
                        "verdict": "intended",
                        "columns": ["postcode"],
                        "where": "channel = 'app'",
                        "reason": "Not asked",
                    },
                    {"verdict": "mistake", "columns": ["phone"], "where": "region = 'wales'"},
                ]
            }
        },
    }
    table = tables("scan", "sales.csv")["sales"]
    assert [f["columns"] for f in table["rules"] if f["marked"]] == [["postcode"]]
    assert [f["columns"] for f in table["fixes"] if f["marked"]] == [["phone"]]
    assert nullbayes.audit().status == "pass"


def test_mark_covers_only_the_marked_rows(tmp_path):
    frame = build_sales()
    source = save_table(frame, tmp_path, "parquet")
    nullbayes.mark(
        source, get_largest_finding(nullbayes.scan(source), "postcode").id, intended=True
    )
    save_table(
        frame.assign(postcode=frame.postcode.mask(frame.channel == "shop")), tmp_path, "parquet"
    )
    findings = [
        f for f in nullbayes.scan(source, config=CONFIG).findings if "postcode" in f.columns
    ]
    rows = frame.channel.value_counts()
    assert {(f.marked, f.rows) for f in findings} == {(True, rows["app"]), (False, rows["shop"])}
    assert next(f for f in findings if f.marked).verdict is Verdict.INTENDED


def test_mark_with_where_is_limited_to_those_rows(cli, tmp_path):
    frame = build_sales()
    source, north = save_table(frame, tmp_path, "parquet"), "region = 'north'"
    finding_id = get_largest_finding(nullbayes.scan(source, where=north), "postcode").id
    nullbayes.mark(source, finding_id, intended=True, where=north)
    for where in (north, None):
        result = nullbayes.scan(source, where=where, config=CONFIG).findings
        assert [f.rows for f in result if f.marked] == [
            len(frame.query("region == 'north' and channel == 'app'"))
        ]

    options = ["--where", "qty % 2 = 0", "--config", "new.toml"]
    finding_id = get_largest_finding(nullbayes.scan(source, where=options[1]), "phone").id
    assert "can't repeat" in cli("mark", source, finding_id, "--intended", *options).err
    assert "Mark as" not in nullbayes.scan(source, where=options[1]).to_html()


def test_marks_of_different_queries_are_separate(cli, tmp_path):
    source = save_table(build_sales(), tmp_path, "duckdb")
    first, second = (f"SELECT {name}, NULL::INT AS {name}_2 FROM t" for name in ("id", "qty"))

    def run_mark_command(query):
        (command,) = extract_commands(cli("fixes", source, "--query", query).out)
        assert cli(*parse_shell_arguments(command)).code == 0

    run_mark_command(first)
    assert "as you marked it" in cli("fixes", source, "--query", first).prose
    text = CONFIG.read_text()
    run_mark_command(second)
    assert (CONFIG.read_text(), len(list(tmp_path.glob("*.toml")))) == (text, 2)


@pytest.mark.parametrize("encoding", ["utf-8-sig", "utf-16"])
def test_mark_preserves_windows_text_and_line_endings(tmp_path, encoding):
    source = save_table(build_sales(), tmp_path, "csv")
    CONFIG.write_bytes("# für Zoë\r\nformat = 1\r\n".encode(encoding))
    nullbayes.mark(source, get_largest_finding(nullbayes.scan(source), "phone").id, intended=True)
    text = CONFIG.read_bytes().decode()
    assert (
        text.startswith("# für Zoë\r\nformat = 1\r\n")
        and text.count("\n") == text.count("\r\n") > 4
    )


def test_rejected_mark_changes_no_file(cli, tmp_path):
    source = save_table(build_sales(), tmp_path, "csv")
    finding_id = get_largest_finding(nullbayes.scan(source), "phone").id
    for arguments, message in (
        ([finding_id, "f000000", "--intended"], "has no finding f000000"),
        ([finding_id], "either --intended or --mistake"),
        ([finding_id, "--intended", "--mistake"], "either --intended or --mistake"),
        ([finding_id, "--intended", "--config", "no/such.toml"], "does not exist"),
        (["0123abcd", "--intended"], "No audit has run"),
    ):
        result = cli("mark", source, *arguments)
        assert (result.code, message in result.err) == (2, True), result.err
    assert list(tmp_path.iterdir()) == [source]


def test_sources_in_one_directory_obey_their_own_marks(cli, tmp_path):
    """The commands are printed before any configuration exists, and three stems are equal."""
    frame = build_sales()[["id", "qty"]].assign(unused=None)
    sources = [save_table(frame, tmp_path, kind) for kind in ("parquet", "csv", "sqlite")]
    scans = [[source] for source in sources]
    commands = [extract_commands(cli("fixes", *scan).out)[0] for scan in scans]
    scans.append(
        [sources[2], "--query", f"SELECT * FROM {nullbayes.scan(sources[2]).reports[0].name}"]
    )

    def list_marked_flags():
        return ["as you marked it" in cli("fixes", *scan).prose for scan in scans]

    for index, command in enumerate(commands):
        assert cli(*parse_shell_arguments(command)).code == 0
        assert list_marked_flags() == [number <= index for number in range(4)]
    assert cli(*parse_shell_arguments(extract_commands(cli("fixes", *scans[3]).out)[0])).code == 0
    assert list_marked_flags() == [True] * 4
    assert len(list(tmp_path.glob("nullbayes*.toml"))) == 4


def test_one_call_records_both_verdicts_or_nothing(cli, tmp_path):
    source = save_table(build_sales(), tmp_path, "parquet")
    result = nullbayes.scan(source)
    phone, postcode, price = (
        get_largest_finding(result, c).id for c in ("phone", "postcode", "price")
    )
    for arguments, message in [
        ([f"{phone}=intended", postcode], f"{postcode}=intended"),
        ([f"{phone}=fine"], "expected ID, ID=intended or ID=mistake"),
        ([f"{phone}=intended", phone, "--mistake"], "given twice"),
        ([f"{phone}=intended", "f000000=mistake"], "no finding f000000"),
    ]:
        run = cli("mark", source, *arguments)
        assert (run.code, message in run.err, CONFIG.exists()) == (2, True, False)
    run = cli("mark", source, f"{phone}=intended", f"{postcode}=mistake", price, "--intended")
    assert "2 findings as intended" in run.out and "1 finding as a mistake" in run.out
    findings = nullbayes.scan(source, config=CONFIG).findings
    assert {f.id: f.verdict for f in findings if f.marked} == {
        phone: "intended",
        postcode: "mistake",
        price: "intended",
    }


@pytest.mark.parametrize("filler", [None, ""])
@pytest.mark.parametrize("groups", [(["fax"], ["telex"]), (["fax", "telex"],)])
def test_marks_on_empty_columns_cover_them_alone_or_together(filler, groups):
    frame = build_sales()[["id", "qty"]].assign(fax=filler, telex=filler, pager=filler)
    placeholders = "" if filler is None else "placeholders = ''"
    mark = "[[tables.t.marks]]\nverdict = 'intended'\ncolumns = {}\n{}\n"
    CONFIG.write_text("".join(mark.format(group, placeholders) for group in groups))
    findings = nullbayes.scan({"t": frame}, config=CONFIG).findings
    assert {c: f.marked for f in findings for c in f.columns} == {
        "fax": True,
        "telex": True,
        "pager": False,
    }
