"""The interface that every kind of repair implements."""

from abc import ABC, abstractmethod
from collections.abc import Mapping, Sequence
from typing import ClassVar, Self

from sqlglot import exp

from nullbayes.core.counts import BoolArray
from nullbayes.core.immutable import immutable
from nullbayes.remediation.repairs.context import RepairContext
from nullbayes.remediation.repairs.repair import RepairMethodName
from nullbayes.sources.base import Source


@immutable(eq=False)
class DonorQuery:
    """A lookup of new values, in which each repaired row matches at most one row.

    Attributes:
        query: Selects the keys and then the value. The caller assigns the aliases.
        keys: The expressions on the repaired row that must equal those keys.
    """

    query: exp.Select
    keys: Sequence[exp.Expr]


@immutable(eq=False, kw_only=True)
class RepairMethod(ABC):
    """A way to compute new values for one column.

    Attributes:
        name: The kind of repair.
        column: The changed column.
        input_columns: The other columns of the table that the method reads.
        support: After `verify`, the number of rows that confirm the method.
        block_fills: The methods for each other column of the same block. A row is skipped if one of
            those columns would remain missing in it.
    """

    name: ClassVar[RepairMethodName]

    column: str
    input_columns: tuple[str, ...] = ()
    support: int = 0
    block_fills: Mapping[str, Sequence[RepairMethod]] = frozendict()

    @property
    def fills_missing(self) -> bool:
        """Whether it changes missing cells, which another method may be able to fill too."""
        return True

    @property
    @abstractmethod
    def origin(self) -> str:
        """The source of the new values, as shown to the user."""

    @property
    @abstractmethod
    def evidence(self) -> str:
        """A sentence that states what `verify` established."""

    @abstractmethod
    def verify(self, source: Source, context: RepairContext) -> Self | None:
        """Check every row. Return the method with its support, or None if a row contradicts it."""

    def build_target_predicate(self, context: RepairContext) -> exp.Expr:
        """Return a predicate for the missing cells that the method may change."""
        return context.build_fillable_predicate(self.column)

    def build_donor_query(self, context: RepairContext) -> DonorQuery | None:
        """Return the lookup of the new values, or None if the method needs none."""
        return None

    def build_value(self, context: RepairContext, donor_value: exp.Expr) -> exp.Expr:
        """Return the new value. `donor_value` is the result of the donor query."""
        return donor_value

    def build_predicates(self, context: RepairContext, donor_value: exp.Expr) -> list[exp.Expr]:
        """Return the conditions on a row, in addition to being fillable and having a donor."""
        return []


@immutable(eq=False)
class RepairProposal:
    """A method that holds in the sample, and the sampled missing cells that it would fill."""

    method: RepairMethod
    fillable_mask: BoolArray
