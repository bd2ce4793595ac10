"""Imports the packages that only some tests need."""

import os
from importlib import import_module

import pytest


def import_or_skip(name):
    """Import a module. If it is absent, skip the test, or fail under NULLBAYES_REQUIRE_ALL."""
    return (
        import_module(name)
        if os.environ.get("NULLBAYES_REQUIRE_ALL")
        else pytest.importorskip(name)
    )
