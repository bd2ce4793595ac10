"""A per-user disk cache for report assets that are slow to build and contain no user data."""

from collections.abc import Callable, Iterable
from functools import cache
from importlib.util import find_spec
from pathlib import Path

lazy import vl_convert

from nullbayes.core.cache_directory import get_cache_directory
from nullbayes.core.errors import NullbayesError
from nullbayes.core.logs import tolerate
from nullbayes.reporting.output_files import write_text_atomically


def get_or_create_cached(
    name: str, library: str, source_files: Iterable[Path], build: Callable[[], str]
) -> str:
    """Return a cached asset, building it if the cache is stale, absent or unusable.

    Args:
        name: The file name within the cache directory.
        library: The package that builds the asset; reinstalling it invalidates the entry.
        source_files: Other files whose modification invalidates the entry.
        build: Builds the asset.
    """
    path, library_spec = get_cache_directory(name), find_spec(library)
    if not path or not library_spec or not library_spec.origin:
        return build()
    file_stats = [entry.stat() for entry in (Path(library_spec.origin), *source_files)]
    fingerprint = f"{[(entry.st_mtime_ns, entry.st_size) for entry in file_stats]}\n"
    with tolerate(f"read the cached asset {path}", OSError, UnicodeError):
        if (content := path.read_text(encoding="utf-8")).startswith(fingerprint):
            return content.removeprefix(fingerprint)
    content = build()
    with tolerate(f"write the cached asset {path}", OSError, NullbayesError):
        path.parent.mkdir(mode=0o700, parents=True, exist_ok=True)
        write_text_atomically(path, fingerprint + content, ())
    return content


@cache
def load_vega_script() -> str:
    """Return Vega, Vega-Lite and Vega-Embed as one script, so that reports work offline."""
    return get_or_create_cached("vega", "vl_convert", (), _build_vega_bundle)


def _build_vega_bundle() -> str:
    return vl_convert.javascript_bundle()  # type: ignore[call-arg]
