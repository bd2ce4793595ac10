"""The options that say how a classifier is trained."""

from collections.abc import Mapping, Sequence
from typing import Literal

from nullbayes.core.errors import UsageError
from nullbayes.core.immutable import immutable
from nullbayes.core.options import ReadOptions

DEFAULT_BINS = 10
_MAX_BINS = 100


class TrainOptions(ReadOptions, total=False):
    """The keyword arguments of every function that trains a classifier.

    Attributes:
        exclude: The columns not to use as attributes, as names or wildcard patterns.
        include: The columns to use even if they look like keys or free text.
        categorical: The numeric columns whose values are codes and must not be binned.
        nulls: "state" to count NULL as a value, or "skip" to treat it as no evidence.
        alpha: The smoothing count that is added to every cell.
        bins: The number of bins for numbers and times.
        priors: The prior of each class, or "uniform". By default, the observed shares.
    """

    exclude: str | Sequence[str] | None
    include: str | Sequence[str] | None
    categorical: str | Sequence[str] | None
    nulls: str
    alpha: float
    bins: int
    priors: Mapping[str, float] | Literal["uniform"] | None


@immutable
class TrainingParameters:
    """The training keys of `TrainOptions`, validated and with their defaults."""

    exclude: str | Sequence[str] | None = None
    include: str | Sequence[str] | None = None
    categorical: str | Sequence[str] | None = None
    nulls: str = "state"
    alpha: float = 1.0
    bins: int = DEFAULT_BINS
    priors: Mapping[str, float] | Literal["uniform"] | None = None

    def __post_init__(self) -> None:
        if self.nulls not in ("state", "skip"):
            raise UsageError(f"--nulls takes 'state' or 'skip', not '{self.nulls}'.")
        if not 2 <= self.bins <= _MAX_BINS:
            raise UsageError(f"--bins must be from 2 to {_MAX_BINS}, not {self.bins}.")
