import pytest

from nullbayes.sources.csv import file, layout


@pytest.fixture
def write_file(tmp_path):
    """Return a function that writes text or bytes unchanged to a file, and returns its path."""

    def write_content(content, name="t.csv"):
        path = tmp_path / name
        path.parent.mkdir(parents=True, exist_ok=True)
        path.write_bytes(content.encode() if isinstance(content, str) else content)
        return path

    return write_content


@pytest.fixture
def small_sample(monkeypatch):
    """Shrink the CSV sample, so that a few hundred bytes have unsampled rows."""
    monkeypatch.setattr(layout, "_HEAD_CHARACTERS", 100)
    monkeypatch.setattr(layout, "_HEAD_LINES", 10)
    monkeypatch.setattr(file, "_SAMPLED_BLOCKS", 0)
