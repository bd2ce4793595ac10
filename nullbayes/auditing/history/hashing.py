"""Keyed hashes, which the history stores in place of cell values."""

from dataclasses import field
from hashlib import blake2b

from nullbayes.core.immutable import immutable
from nullbayes.core.privacy import is_placeholder_text

HASH_PREFIX = "#"
KEY_BYTES = 32
_DIGEST_BYTES = 6


@immutable
class ValueHasher:
    """Hashes values with the random key of one history, so hashes don't match across files."""

    key: bytes = field(repr=False)

    def create_label(self, text: str) -> str:
        """Return the keyed digest of `text` in hexadecimal."""
        data = text.encode(errors="surrogatepass")
        return blake2b(data, key=self.key, digest_size=_DIGEST_BYTES).hexdigest()

    def hash_value(self, text: str) -> str:
        """Return the stored form of `text`. Markers such as N/A are stored as they are."""
        return text if is_placeholder_text(text) else HASH_PREFIX + self.create_label(text)
