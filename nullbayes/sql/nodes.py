"""Constructors of sqlglot nodes. They never parse a name, and never copy their arguments."""

from collections.abc import Sequence

from sqlglot import exp

type FromItem = exp.Table | exp.Subquery  # the operand of FROM

COUNT_ROWS = exp.Count(this=exp.Star())


def build_identifier(name: str) -> exp.Identifier:
    """Return `name` as a quoted identifier."""
    return exp.Identifier(this=name, quoted=True)


def build_column(name: str, table: str | None = None) -> exp.Column:
    """Return a quoted column reference, qualified by `table` if given."""
    return exp.Column(this=build_identifier(name), table=build_identifier(table) if table else None)


def build_table(name: str, schema: str | None = None, catalog: str | None = None) -> exp.Table:
    """Return a quoted table reference, qualified by `schema` and `catalog` if given."""
    return exp.Table(
        this=build_identifier(name),
        db=build_identifier(schema) if schema else None,
        catalog=build_identifier(catalog) if catalog else None,
    )


def set_table_alias(origin: FromItem, alias: str) -> FromItem:
    """Set the alias of `origin` in place and return it. Pass a copy of a shared node."""
    origin.set("alias", exp.TableAlias(this=build_identifier(alias)))
    return origin


def build_select(
    items: Sequence[exp.Expr], origin: exp.Expr | None, where: exp.Expr | None = None
) -> exp.Select:
    """Return `SELECT items FROM origin WHERE where`, omitting the clauses that are None."""
    return exp.Select(
        expressions=list(items),
        from_=None if origin is None else exp.From(this=origin),
        where=None if where is None else exp.Where(this=where),
    )


def build_number(value: float) -> exp.Expr:
    """Return a numeric literal."""
    return exp.Literal(this=repr(value), is_string=False)


def build_string(value: str) -> exp.Expr:
    """Return a string literal."""
    return exp.Literal(this=value, is_string=True)


def build_call(function: str, *arguments: exp.Expr) -> exp.Expr:
    """Return a function call that sqlglot does not translate between dialects."""
    return exp.Anonymous(this=function, expressions=list(arguments))


def build_cast(value: exp.Expr, type_: exp.DType) -> exp.Expr:
    """Return `CAST(value AS type_)`."""
    return exp.Cast(this=value, to=exp.DataType(this=type_))


def build_alias(value: exp.Expr, alias: str) -> exp.Expr:
    """Return `value AS alias`."""
    return exp.Alias(this=value, alias=build_identifier(alias))


def build_is_null(value: exp.Expr) -> exp.Expr:
    """Return `value IS NULL`."""
    return exp.Is(this=value, expression=exp.Null())


def build_in(value: exp.Expr, literals: list[exp.Expr]) -> exp.Expr:
    """Return `value IN (literals)`, or an equality if there is one literal."""
    if len(literals) == 1:
        return exp.EQ(this=value, expression=literals[0])
    return exp.In(this=value, expressions=literals)


def build_not(predicate: exp.Expr) -> exp.Expr:
    """Return `NOT predicate`. Use `build_not_true` if `predicate` can be NULL."""
    return exp.Not(
        this=predicate if isinstance(predicate, exp.Is | exp.Paren) else exp.Paren(this=predicate)
    )


def build_not_true(predicate: exp.Expr) -> exp.Expr:
    """Return a predicate that is true where `predicate` is false or NULL."""
    return exp.Not(this=exp.Coalesce(this=predicate, expressions=[exp.false()]))


def build_case(
    branches: Sequence[tuple[exp.Expr, exp.Expr]], default: exp.Expr | None = None
) -> exp.Expr:
    """Return a searched CASE from (predicate, result) pairs."""
    return exp.Case(
        ifs=[exp.If(this=predicate, true=result) for predicate, result in branches], default=default
    )


def build_count_if(predicate: exp.Expr) -> exp.Expr:
    """Return an aggregate that counts the rows where `predicate` is true."""
    return exp.Count(this=build_case([(predicate, build_number(1))]))


def build_and(predicates: Sequence[exp.Expr]) -> exp.Expr:
    """Return the conjunction of `predicates`, or TRUE if there are none."""
    return _build_chain(exp.And, predicates) if predicates else exp.true()


def build_or(predicates: Sequence[exp.Expr]) -> exp.Expr:
    """Return the disjunction of `predicates`, or FALSE if there are none."""
    return _build_chain(exp.Or, predicates) if predicates else exp.false()


def build_sum(terms: Sequence[exp.Expr]) -> exp.Expr:
    """Return the sum of one or more `terms`."""
    return _build_chain(exp.Add, terms)


def _build_chain(operator: type[exp.And | exp.Or | exp.Add], terms: Sequence[exp.Expr]) -> exp.Expr:
    """Combine `terms` left to right, grouping long chains, as engines limit tree depth."""
    max_length = 64
    if len(terms) > max_length:
        groups = [terms[start : start + max_length] for start in range(0, len(terms), max_length)]
        return _build_chain(
            operator, [exp.Paren(this=_build_chain(operator, group)) for group in groups]
        )
    if len(terms) == 1:
        return terms[0]
    chain, *rest = (
        exp.Paren(this=term) if isinstance(term, exp.Connector) and type(term) != operator else term  # noqa: E721
        for term in terms
    )
    for term in rest:
        chain = operator(this=chain, expression=term)
    return chain
