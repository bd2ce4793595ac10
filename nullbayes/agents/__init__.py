"""Serves a source to coding agents, and holds their guide."""

lazy from importlib import resources


def read_guide() -> str:
    """Return the text of the SKILL.md file that is installed with the package."""
    return resources.read_text(__name__, "skills/nullbayes/SKILL.md")
