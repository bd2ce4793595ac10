"""The HTML panel of one column: two charts and the likelihoods of the what-if calculator."""

import numpy as np

from nullbayes.core.discretization import MISSING
from nullbayes.core.formatting import escape_control_characters
from nullbayes.core.immutable import immutable
from nullbayes.diagnostics.joint_counts import JointCounts, derive_joint_counts
from nullbayes.diagnostics.missingness_model import PRESENT, Explanation, build_null_attribute
from nullbayes.diagnostics.table_detail import select_predictor_columns
from nullbayes.profiling.blocks import map_block_representatives
from nullbayes.reporting.html.charts import column
from nullbayes.reporting.html.figure import ChartRecord, Figure
from nullbayes.stats.naive_bayes import compute_likelihoods


@immutable(eq=False)
class ColumnPanel:
    """The view model of the panel that explains why one column is missing."""

    name: str
    odds_figure: Figure | None
    profiles_figure: Figure | None
    what_if: ChartRecord

    @property
    def figures(self) -> list[Figure]:
        """The panel's charts that have data."""
        return [figure for figure in (self.odds_figure, self.profiles_figure) if figure]


def build_column_panel(
    explanation: Explanation, max_predictors: int, joint_counts: JointCounts | None
) -> ColumnPanel:
    """Build the panel of the explained column, with at most `max_predictors` other columns.

    Without `joint_counts`, it has observed counts only if the profile lists every pattern.
    """
    return ColumnPanel(
        escape_control_characters(explanation.target),
        column.build_odds_figure(explanation, max_predictors),
        # A profile is about three times as tall as a row of the other chart.
        column.build_profiles_figure(explanation, max_predictors // 3),
        _build_what_if_payload(explanation, max_predictors, joint_counts),
    )


def _list_what_if_columns(explanation: Explanation, max_predictors: int) -> list[str]:
    """Return the columns of the what-if calculator: the best predictors, then the given ones."""
    predictors = select_predictor_columns(
        explanation.profile, explanation.target, explanation.predictor, max_predictors
    )
    return list(dict.fromkeys([*predictors, *_get_given_evidence(explanation)]))


def _build_what_if_payload(
    explanation: Explanation, max_predictors: int, joint_counts: JointCounts | None
) -> ChartRecord:
    profile, representatives = (
        explanation.profile,
        map_block_representatives(explanation.profile.blocks),
    )
    given = _get_given_evidence(explanation)
    names = _list_what_if_columns(explanation, max_predictors)
    joint_counts = joint_counts or derive_joint_counts(profile, [explanation.target, *names])
    bits = {name: bit for bit, name in enumerate(joint_counts.columns if joint_counts else ())}
    attributes_by_name = {attribute.name: attribute for attribute in explanation.null_attributes}
    predictors = []
    for name in names:
        attribute = attributes_by_name.get(name) or build_null_attribute(
            profile, explanation.target, name
        )
        if_missing, if_present = compute_likelihoods(attribute.counts, explanation.alpha).tolist()
        predictors.append(
            {
                "name": escape_control_characters(name),
                "block": profile.pairs.index_by_column[representatives.get(name, name)],
                "null": if_missing,
                "present": if_present,
                "given": given.get(name),
                "bit": bits.get(name),
            }
        )
    patterns = None
    if joint_counts:
        masks = np.flatnonzero(joint_counts.row_counts)
        patterns = np.column_stack([masks, joint_counts.row_counts[masks]]).tolist()
    return {
        "missing": explanation.missing,
        "rows": profile.rows,
        "predictors": predictors,
        "patterns": patterns,
    }


def _get_given_evidence(explanation: Explanation) -> dict[str, str]:
    """Return the --given states by column, or {} if the panel cannot represent all of them."""
    state_names = {MISSING: "null", PRESENT: "present"}
    factors = explanation.what_if.prediction.factors if explanation.what_if else ()
    if all(
        factor.state in state_names
        and factor.attribute in explanation.profile.pairs.index_by_column
        for factor in factors
    ):
        return {factor.attribute: state_names[factor.state] for factor in factors}
    return {}
