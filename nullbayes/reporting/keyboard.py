"""Reads single keys from the terminal."""

import os
import re
import sys
from collections.abc import Iterator
from contextlib import contextmanager
lazy import termios
lazy import tty

lazy import click

_CTRL_C = "\x03"
# An escape sequence is one key, so that its last letter is never read as a command.
_KEY_PATTERN = re.compile(r"\x1b(?:\[[0-?]*[ -/]*[@-~]|O?.)?|.", re.DOTALL)


@contextmanager
def open_keyboard() -> Iterator[Iterator[str]]:
    """Yield the keys that are pressed from now on. Ctrl-C raises KeyboardInterrupt in its turn."""
    if sys.platform == "win32":
        yield iter(click.getchar, "")
        return
    # click.getchar would discard the keys that are pressed between two calls.
    descriptor = sys.stdin.fileno()
    previous_mode = termios.tcgetattr(descriptor)
    try:
        mode = termios.tcgetattr(descriptor)
        tty.cfmakecbreak(mode)
        mode[tty.LFLAG] &= ~termios.ISIG  # SIGINT could abort saving the key before it
        termios.tcsetattr(descriptor, termios.TCSAFLUSH, mode)
        yield _iter_keys(descriptor)
    finally:
        termios.tcsetattr(descriptor, termios.TCSAFLUSH, previous_mode)


def _iter_keys(descriptor: int) -> Iterator[str]:
    while chunk := os.read(descriptor, 4096):
        for key in _KEY_PATTERN.findall(chunk.decode(errors="replace")):
            if key == _CTRL_C:
                raise KeyboardInterrupt
            yield key
