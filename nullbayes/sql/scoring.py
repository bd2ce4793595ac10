"""Queries that apply a trained classifier: state codes, log scores and probabilities."""

from collections.abc import Iterable, Mapping, Sequence
from functools import cached_property

from sqlglot import exp

from nullbayes.core.counts import FloatArray
from nullbayes.core.discretization import Discretization
from nullbayes.core.immutable import immutable
from nullbayes.sql import nodes
from nullbayes.sql.aggregates import build_inner_column, select_from_subquery
from nullbayes.sql.dialects import Type
from nullbayes.sql.relation import Relation
from nullbayes.sql.states import build_double, build_state_code

LOG_OF_ZERO = -1e30  # replaces -infinity, which not every engine has
IMPOSSIBLE_SCORE_THRESHOLD = -1e29  # any sum that includes LOG_OF_ZERO is below this
_MIN_EXPONENT = -700.0  # PostgreSQL raises an error if EXP underflows
_MAX_SELECT_ITEMS = 1600  # in one select list, for PostgreSQL
_MAX_FUNCTION_ARGUMENTS = 100  # of one function, for SQLite


@immutable
class ScoringQueries:
    """Builds scoring queries. Each selects `passthrough_columns` before its results."""

    relation: Relation
    passthrough_columns: Mapping[str, exp.Expr]
    states: Sequence[Discretization]
    log_tables: Sequence[FloatArray]  # for each of `states`: codes by classes
    log_priors: FloatArray
    is_portable: bool = False  # standard SQL only, for exported queries

    def build_codes_query(self) -> exp.Select:
        """Return a query for the state code of each attribute."""
        return self.relation.build_select(
            *self._build_passthrough_items(), *self._alias_items("state", self._codes)
        )

    def build_scores_query(self) -> exp.Select:
        """Return a query for each class's log prior plus its log likelihoods."""
        if len(self.passthrough_columns) + len(self.states) > _MAX_SELECT_ITEMS or not self.states:
            sums = self._alias_items("score", self._build_score_sums(self._codes))
            return self.relation.build_select(*self._build_passthrough_items(), *sums)
        codes = self._build_inner_columns("state", len(self.states))
        return self._wrap_query(
            self.build_codes_query(), *self._alias_items("score", self._build_score_sums(codes))
        )

    def build_predictions_query(
        self,
        labels: Mapping[int, exp.Expr],
        priors: FloatArray,
        names: Sequence[str],
        tie_tolerance: float,
    ) -> exp.Select:
        """Return a query for the predicted label and the probability of each class.

        Args:
            labels: The label literal of each class index, in tie-breaking order.
            priors: The prior probability of each class.
            names: The aliases of the label column and of the probability columns.
            tie_tolerance: The relative difference below which two probabilities are tied.
        """
        scores, (best,) = (
            self._build_inner_columns("score", len(priors)),
            self._build_inner_columns("best", 1),
        )
        query = self._wrap_query(
            self.build_scores_query(),
            *scores,
            *self._alias_items("best", [self._build_greatest(scores)]),
        )
        odds = [
            _build_odds(score, best, prior / priors.max())
            for score, prior in zip(scores, priors, strict=True)
        ]
        query = self._wrap_query(query, *self._alias_items("odds", odds))
        odds, (total,) = (
            self._build_inner_columns("odds", len(priors)),
            self._build_inner_columns("total", 1),
        )
        query = self._wrap_query(query, *odds, *self._alias_items("total", [nodes.build_sum(odds)]))
        label_branches = [
            (exp.GTE(this=odds[class_index], expression=build_double(1 - tie_tolerance)), label)
            for class_index, label in labels.items()
        ]
        probabilities = [
            exp.Div(this=class_odds, expression=total, typed=True, safe=False)
            for class_odds in odds
        ]
        return self._wrap_query(
            query,
            *map(
                nodes.build_alias,
                [nodes.build_case(label_branches), *probabilities],
                names,
                strict=True,
            ),
        )

    @cached_property
    def _codes(self) -> list[exp.Expr]:
        return [build_state_code(self.relation, states, self.is_portable) for states in self.states]

    @cached_property
    def _prefix(self) -> str:
        prefix = "nb_"
        while any(name.lower().startswith(prefix) for name in self.passthrough_columns):
            prefix += "_"
        return prefix

    def _build_passthrough_items(self) -> list[exp.Expr]:
        return [
            value
            if isinstance(value, exp.Column) and value.name == name
            else nodes.build_alias(value, name)
            for name, value in self.passthrough_columns.items()
        ]

    def _alias_items(self, stem: str, values: Iterable[exp.Expr]) -> list[exp.Expr]:
        return [
            nodes.build_alias(value, f"{self._prefix}{stem}_{i}") for i, value in enumerate(values)
        ]

    def _build_inner_columns(self, stem: str, count: int) -> list[exp.Expr]:
        return [build_inner_column(f"{self._prefix}{stem}_{i}") for i in range(count)]

    def _wrap_query(self, query: exp.Select, *items: exp.Expr) -> exp.Select:
        return select_from_subquery(
            self.relation.dialect.add_optimization_barrier(query),
            *map(build_inner_column, self.passthrough_columns),
            *items,
        )

    def _build_score_sums(self, codes: Sequence[exp.Expr]) -> list[exp.Expr]:
        sums = []
        for class_index, log_prior in enumerate(self.log_priors):
            weights = (table[:, class_index] for table in self.log_tables)
            prior = nodes.build_cast(_build_weight(log_prior), Type.DOUBLE)
            sums.append(
                nodes.build_sum(
                    [prior, *map(self._build_weight_lookup, codes, weights, strict=True)]
                )
            )
        return sums

    def _build_weight_lookup(self, code: exp.Expr, weights: FloatArray) -> exp.Expr:
        lookup = self.relation.dialect.build_list_lookup([*map(_build_weight, weights)], code)
        if lookup and not self.is_portable:
            return lookup
        ifs = [
            exp.If(this=nodes.build_number(i), true=_build_weight(w))
            for i, w in enumerate(weights)
            if w
        ]
        return exp.Case(this=code, ifs=ifs, default=build_double(0)) if ifs else build_double(0)

    def _build_greatest(self, values: list[exp.Expr]) -> exp.Expr:
        function = self.relation.dialect.greatest_function
        while len(values) > 1:
            values = [
                *values[_MAX_FUNCTION_ARGUMENTS:],
                nodes.build_call(function, *values[:_MAX_FUNCTION_ARGUMENTS]),
            ]
        return values[0]


def _build_weight(logarithm: float) -> exp.Expr:
    return build_double(max(logarithm, LOG_OF_ZERO))


def _build_odds(score: exp.Expr, best: exp.Expr, prior_odds: float) -> exp.Expr:
    """Return exp(score - best), or `prior_odds` if every class has probability zero."""
    log_odds = exp.Sub(this=score, expression=best)
    branches = [
        (
            exp.LT(this=best, expression=build_double(IMPOSSIBLE_SCORE_THRESHOLD)),
            build_double(prior_odds),
        ),
        (exp.LT(this=log_odds, expression=build_double(_MIN_EXPONENT)), build_double(0)),
    ]
    return nodes.build_case(branches, nodes.build_call("EXP", log_odds))
