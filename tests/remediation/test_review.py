"""`review` in a pseudo-terminal."""

import fcntl
import os
import pty
import re
import select
import struct
import subprocess
import termios
import tomllib
from contextlib import contextmanager
from pathlib import Path

import pytest

import nullbayes
from tests.processes import build_command_line, wait_until
from tests.remediation.cases import build_sales
from tests.stores import build_database, save_table, save_tables

CONFIG = Path("nullbayes.toml")
CLEAR_SCREEN, LEAVE_SCREEN = "\x1b[2J", "\x1b[?1049l"
ROWS, COLUMNS = 24, 80


@pytest.fixture(autouse=True)
def change_directory(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)


class Terminal:
    """The user's side of a pseudo-terminal."""

    def __init__(self, descriptor, process):
        self.descriptor, self.process, self.output = descriptor, process, b""

    def read_screen(self):
        """Return the text since the screen was last cleared, without styles."""
        while select.select([self.descriptor], [], [], 0)[0]:
            self.output += os.read(self.descriptor, 1 << 16)
        text = self.output.decode(errors="replace").split(CLEAR_SCREEN)[-1].split(LEAVE_SCREEN)[-1]
        return re.sub(r"\x1b\[[0-?]*[A-Za-z]|\r", "", text).replace("\xa0", " ")

    def press(self, keys, expected):
        """Send `keys`, and return the screen without line breaks once it shows `expected`."""
        os.write(self.descriptor, keys.encode())
        wait_until(lambda: expected in " ".join(self.read_screen().split()), 120)
        assert self.read_screen().count("\n") < ROWS
        return " ".join(self.read_screen().split())


@contextmanager
def start_review(*arguments, exit_code=0):
    descriptor, child_descriptor = pty.openpty()
    fcntl.ioctl(descriptor, termios.TIOCSWINSZ, struct.pack("4H", ROWS, COLUMNS, 0, 0))
    initial_mode = termios.tcgetattr(child_descriptor)
    streams = dict.fromkeys(("stdin", "stdout", "stderr"), child_descriptor)
    environment = {**os.environ, "TERM": "xterm", "LINES": "", "COLUMNS": ""}
    process = subprocess.Popen(build_command_line("review", *arguments), env=environment, **streams)
    try:
        yield Terminal(descriptor, process)
        assert process.wait(60) == exit_code
        assert termios.tcgetattr(child_descriptor) == initial_mode
    finally:
        process.kill()
        process.wait()
        os.close(descriptor)
        os.close(child_descriptor)


def read_marks():
    tables = tomllib.loads(CONFIG.read_text())["tables"]
    return {
        f"{name}.{'+'.join(mark['columns'])}": mark["verdict"]
        for name, table in tables.items()
        for mark in table["marks"]
    }


def test_each_key_is_saved_at_once_and_survives_ctrl_c(tmp_path):
    sales = build_sales()[["id", "channel", "postcode", "price"]].rename(
        columns={"price": "\x1b[2J[b]"}
    )
    stock = sales[["id"]].assign(pager=None)
    tables = {"sales": sales, "stock": stock, "depot": stock.rename(columns={"pager": "telex"})}
    source = save_tables(tables, tmp_path, "duckdb")
    postcode_count = sales.postcode.isna().sum()
    with start_review(source, exit_code=130) as terminal:
        screen = terminal.press("", "[q] quit")
        assert "Finding 1 of 4" in screen and "postcode is missing" in screen and "Why" in screen
        assert f"{postcode_count} of {postcode_count}" in screen
        source.rename("moved.duckdb")  # nothing may read the source again

        terminal.press("\x1b[M\x1bOI\x1b[A", "does nothing")  # escape sequences are no verdicts
        assert not CONFIG.exists()
        assert r"\x1b[2J[b]" in terminal.press("i", "Finding 2 of 4")
        assert read_marks() == {"sales.postcode": "intended"}
        terminal.press("u", "Undone")
        assert not CONFIG.exists()

        assert "Like it: " in terminal.press("ms", "Finding 3 of 4")
        one_mark = CONFIG.read_text()
        terminal.press("I", "No finding is left")
        assert len(read_marks()) == 3
        terminal.press("u", "Undone")
        assert CONFIG.read_text() == one_mark

        CONFIG.write_text(f"{one_mark}# edited meanwhile\n")
        terminal.press("uu", "Nothing was changed")
        terminal.press("sI\x03", "Marked 2 findings as intended and 1 finding as a mistake")
    assert read_marks() == {
        "sales.postcode": "mistake",
        "stock.pager": "intended",
        "depot.telex": "intended",
    }
    assert "# edited meanwhile" in CONFIG.read_text()
    findings = nullbayes.scan("moved.duckdb", config=CONFIG).findings
    assert [f.columns for f in findings if not f.marked] == [("\x1b[2J[b]",)]


def test_review_confirms_an_agents_mark_and_states_the_blank_convention(tmp_path):
    script = "".join(
        f"""CREATE TABLE {name} (id INT, a TEXT NOT NULL, b TEXT NOT NULL, c TEXT NOT NULL);
        INSERT INTO {name} SELECT i, if(hash(i) % 3 = 0, '', 'x' || i), if(hash(i, 1) % 4 = 0, '', 'y' || i), '' FROM range(300) r(i);"""
        for name in ("post", "page")
    )
    script += "CREATE TABLE tag AS SELECT i AS id, NULL::TEXT AS x, if(hash(i) % 9 = 0, NULL, i) AS y FROM range(300) r(i);"
    source = build_database(tmp_path / "app.duckdb", script)
    CONFIG.write_text(
        '[[tables.tag.marks]]\nverdict = "mistake"\ncolumns = "y"\nby = "agent"\nreason = "Required."\n'
        '[[tables.tag.marks]]\nverdict = "intended"\ncolumns = "x"\n'
    )
    with start_review(source) as terminal:
        screen = terminal.press("", "[q] quit")
        assert "1 of 2" in screen and "as an agent marked it" in screen and "Required." in screen
        assert "every table" in terminal.press("m", "Finding 2 of 2")
        terminal.press("iq", "Marked 1 finding as intended and 1 finding as a mistake")
    assert "agent" not in CONFIG.read_text()
    assert [mark["placeholders"] for mark in tomllib.loads(CONFIG.read_text())["marks"]] == [[""]]
    assert all(finding.marked for finding in nullbayes.scan(source, config=CONFIG).findings)


def test_review_without_a_terminal_is_a_usage_error(cli, tmp_path):
    run = cli("review", save_table(build_sales(), tmp_path, "csv"))
    assert (run.code, "requires a terminal" in run.err, CONFIG.exists()) == (2, True, False)
