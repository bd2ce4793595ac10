import numpy as np
import pandas as pd
import pytest

import nullbayes
from tests.conftest import ROOT

CREDIT = ROOT / "fixtures" / "credit_risk.csv"
CARS = ROOT / "fixtures" / "used_cars.csv"


def generate_table(seed, row_count=150, attribute_count=4, class_count=3, missing_rate=0.15):
    """Return text attributes that correlate with the class `y`, with some NULLs."""
    rng = np.random.default_rng(seed)
    y = rng.choice(class_count, row_count, p=rng.dirichlet([5] * class_count))
    table = {}
    for i in range(attribute_count):
        size = rng.integers(2, 7)
        codes = np.where(rng.random(row_count) < 0.4, y % size, rng.integers(size, size=row_count))
        table[f"a{i}"] = pd.Series([f"v{code}" for code in codes]).mask(
            rng.random(row_count) < missing_rate
        )
    return pd.DataFrame(table).assign(y=[f"c{code:03}" for code in y])


def get_probabilities(scored):
    return scored.filter(regex="^p_").to_numpy(float)


@pytest.fixture
def train_model(cli, tmp_path):
    """Return a function that trains through the command line and returns the model's path."""

    def train(source, target, *options):
        path = tmp_path / "model.json"
        result = cli("train", source, "--target", target, "--model", path, *options)
        assert result.code == 0, result.err
        return path

    return train


@pytest.fixture
def credit_model(tmp_path, credit_classifier):
    credit_classifier.save(path := tmp_path / "model.json")
    return path


@pytest.fixture(scope="session")
def credit_classifier():
    return nullbayes.train(CREDIT, "Risk", alpha=0)
