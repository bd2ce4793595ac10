"""The facts and features of a group of absent rows."""

import math

from nullbayes.core.findings import Feature
from nullbayes.core.grains import AbsenceShape
from nullbayes.core.immutable import immutable
from nullbayes.verdicts.catalog import build_feature

_MAX_SUSPENDED_ENTITIES = 5  # more do not pause over exactly the same interval
_MIN_VALUE = 0.02


@immutable
class AbsenceFacts:
    """Everything that the verdict model may use about absent rows."""

    shape: AbsenceShape
    step_days: float  # the length of the grain's step
    run_length: float  # the median number of steps in a run
    entity_count: int
    is_shared: bool  # no entity has a row at those times
    peer_count: int  # the table's other runs of this kind that are at least half as large
    gap_rate: float  # the table's other runs of this kind, per row
    surprise: float  # of a single run: -ln of how many such runs chance would give
    break_count: int  # the other times at which entities ended, or paused for months
    yearly_share: float  # of the rows, those that are also absent a year before or after
    has_closed_days: bool  # the schedule leaves out some times, such as weekends
    omits_zeros: bool = False  # a count is often 1 and never 0


def compute_absence_features(facts: AbsenceFacts) -> list[Feature]:
    """Return the features of absent rows. They are separate from those of missing cells."""
    shape = facts.shape
    is_run, is_trailing = shape is AbsenceShape.RUN, shape is AbsenceShape.TRAILING
    is_holiday, days = shape is AbsenceShape.HOLIDAYS, facts.run_length * facts.step_days
    is_shared_day = facts.is_shared and facts.step_days <= 1 and 0.3 <= days <= 2
    doubts = {
        "absent_on_holidays": is_holiday,
        "absent_every_year": facts.yearly_share * (facts.yearly_share > 0.4),
        "absent_on_single_days": is_shared_day and facts.has_closed_days and not is_holiday,
        "absent_often": _scale_logarithmically(facts.peer_count + 1, 2, 12),
        "absent_since": is_trailing,
        "absent_beside_breaks": _scale_logarithmically(facts.break_count, 1, 6)
        * (is_trailing or facts.entity_count <= _MAX_SUSPENDED_ENTITIES),
        "absent_for_long": is_run * _scale_logarithmically(days, 90, 365),
        "absent_without_events": facts.omits_zeros and not is_trailing,
    }
    # A run is decisive only if nothing else could explain it, which no sum of terms expresses.
    isolation = math.prod(1 - value for value in doubts.values())
    regularity = 1 - _scale_logarithmically(facts.gap_rate, 0.002, 0.05)
    values = doubts | {
        "absent_from_series": regularity * (not is_holiday),
        "absent_in_one_run": isolation * _scale_logarithmically(facts.surprise, 1.5, 6),
    }
    return [
        build_feature(id_, round(float(value), 3))
        for id_, value in values.items()
        if value > _MIN_VALUE
    ]


def _scale_logarithmically(value: float, low: float, high: float) -> float:
    """Map `low` to 0 and `high` to 1, and clip the result to that range."""
    return math.log(min(max(value, low), high) / low) / math.log(high / low)
