"""The drift state that persists between runs. A step is a period, or the number of a run."""

from collections.abc import Collection, Sequence
from dataclasses import dataclass, field

from nullbayes.auditing.drift.series import Anomaly

# The row count, then the count of each flag; -1 for a flag that was not counted.
type CountVector = list[int]


@dataclass
class DriftState:
    """The observations and anomalies of one table."""

    run_steps: list[int] = field(default_factory=list)  # the newest step at each of the latest runs
    flag_keys: list[str] = field(default_factory=list)  # the flags in `observations`
    # Per period and run step, the period's counts if they had changed.
    observations: dict[int, dict[int, CountVector]] = field(default_factory=dict)
    older_counts: CountVector | None = None  # of the rows outside those periods
    undated_counts: CountVector | None = None
    undated_share: float = 0  # of the new rows of a healthy run
    # Per topic, the cells that were erased in each healthy run.
    routine_erasures: dict[str, list[int]] = field(default_factory=dict)
    # Per column, the values that only the newest periods held in the first run, and in how many
    # periods.
    transient_values: dict[str, dict[str, int]] = field(default_factory=dict)
    # Segment columns whose rows were seen to move from one value to another, as with a status.
    mutable_columns: list[str] = field(default_factory=list)
    anomalies: list[Anomaly] = field(default_factory=list)
    incident_count: int = 0
    # Per topic, the first and last step of the latest accepted anomaly.
    accepted_spans: dict[str, tuple[int, int]] = field(default_factory=dict)

    @property
    def open_anomalies(self) -> list[Anomaly]:
        """The anomalies that have not ended."""
        return [anomaly for anomaly in self.anomalies if not anomaly.has_ended]

    def realign_flags(self, flag_keys: Sequence[str]) -> None:
        """Reorder the stored counts to match `flag_keys`. A new flag gets -1."""
        if list(flag_keys) == self.flag_keys:
            return
        indexes = {key: index for index, key in enumerate(self.flag_keys, 1)}
        vectors = [
            counts for by_run_step in self.observations.values() for counts in by_run_step.values()
        ]
        for counts in filter(None, [*vectors, self.older_counts, self.undated_counts]):
            counts[1:] = [counts[indexes[key]] if key in indexes else -1 for key in flag_keys]
        self.flag_keys = list(flag_keys)

    def forget_flags(self, flag_keys: Collection[str]) -> None:
        """Discard the stored counts of these flags, which are not comparable with new ones."""
        self.realign_flags([key for key in self.flag_keys if key not in flag_keys])

    def get_observation(self, step: int, run_step: int) -> CountVector | None:
        """Return the counts of `step` as of `run_step`, or None if it was not yet observed."""
        by_run_step = self.observations.get(step, {})
        latest = max(
            (observed_step for observed_step in by_run_step if observed_step <= run_step),
            default=None,
        )
        return None if latest is None else by_run_step[latest]

    def accept_incidents(self, incident_ids: Sequence[int]) -> None:
        """Remove the anomalies of these incidents, and restart their baselines at their onsets."""
        accepted = [
            anomaly for anomaly in self.open_anomalies if anomaly.incident_id in incident_ids
        ]
        self.anomalies = [anomaly for anomaly in self.anomalies if anomaly not in accepted]
        for anomaly in accepted:
            if anomaly.series.subject == "erased":
                self.routine_erasures.setdefault(anomaly.series.topics[0], []).append(
                    round(anomaly.level)
                )
            elif anomaly.series.subject == "undated":
                self.undated_share = anomaly.level
            else:
                self.accepted_spans |= dict.fromkeys(
                    anomaly.topics, (anomaly.first_step, anomaly.last_step)
                )
