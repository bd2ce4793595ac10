import numpy as np
import pytest

from nullbayes.core.counts import FlagCounts, count_words, unpack_flags
from nullbayes.core.flag_pairs import count_flag_pairs


@pytest.mark.parametrize("repeated", [0, 0.3, 1])
@pytest.mark.parametrize(("patterns", "width"), [(50, 3), (20_001, 20), (35_003, 130)])
def test_flag_pair_counts_equal_matrix_product(patterns, width, repeated):
    rng = np.random.default_rng(0)
    words = rng.integers(0, 2**63 - 1, (patterns, count_words(width)))
    rows = 1 + (rng.random(patterns) < repeated) * rng.integers(1, 9, patterns)
    flags = unpack_flags(words, width).astype(float)
    found = count_flag_pairs(FlagCounts(width, [np.c_[words, rows]]))
    assert (found == flags.T @ (flags * rows[:, None])).all()
