"""Reads the CHECK constraints and defaults of a SQLite table from its CREATE statement.

SQLite has no catalog of them. The statement is tokenized and not parsed, because SQLite accepts
many definitions that sqlglot's parser rejects.
"""

import re
from collections.abc import Iterator, Sequence

import sqlglot
from sqlglot.errors import TokenError
from sqlglot.tokenizer_core import Token, TokenType

from nullbayes.core.declarations import TableDeclarations
from nullbayes.core.logs import tolerate
from nullbayes.sources.base import Row
from nullbayes.sources.databases.declarations import build_declarations

_DEPTH_CHANGES = frozendict({TokenType.L_PAREN: 1, TokenType.R_PAREN: -1})


def read_declarations(create_sql: str) -> TableDeclarations:
    """Return the CHECK constraints and defaults in a CREATE TABLE statement."""
    if re.search(r"\b(CHECK|DEFAULT)\b", create_sql, re.IGNORECASE):
        with tolerate("tokenize a table's definition", TokenError):
            definitions = _split_definitions(sqlglot.tokenize(create_sql, "sqlite"))
            return build_declarations(
                row for items in definitions for row in _iter_catalog_rows(items, create_sql)
            )
    return TableDeclarations()


def _split_definitions(tokens: Sequence[Token]) -> list[list[list[Token]]]:
    """Return the items of each column or constraint. An item is a token or a group in brackets."""
    definitions: list[list[list[Token]]] = [[]]
    depth = 0
    for token in tokens:
        previous_depth, depth = depth, depth + _DEPTH_CHANGES.get(token.token_type, 0)
        if previous_depth > 1:
            definitions[-1][-1].append(token)
        elif previous_depth and depth and token.token_type is TokenType.COMMA:
            definitions.append([])
        elif previous_depth and depth:
            definitions[-1].append([token])
    return definitions


def _iter_catalog_rows(items: Sequence[Sequence[Token]], sql: str) -> Iterator[Row]:
    texts = [sql[item[0].start : item[-1].end + 1] for item in items]
    keywords = [text.upper() for text in texts]
    for index, keyword in enumerate(keywords[:-1]):
        operand = texts[index + 1]
        if keyword == "CHECK":
            is_named = index >= 2 and keywords[index - 2] == "CONSTRAINT"
            yield items[index - 1][0].text if is_named else None, None, None, operand
        elif keyword == "DEFAULT" and keywords[index - 1] != "SET":  # not ON DELETE SET DEFAULT
            default = "".join(texts[index + 1 : index + 3]) if operand in "+-" else operand
            yield items[0][0].text, None, default, None
