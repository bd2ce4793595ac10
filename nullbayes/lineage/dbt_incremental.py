"""Derives the SQL that gives all rows of an incremental dbt model from that of one increment.

The result is only a candidate. Before it is used, its rows are compared with those of the table.
"""

import re
from collections.abc import Sequence

lazy import jinja2
lazy from jinja2 import nodes as jinja_nodes

from nullbayes.core.logs import tolerate

# A template's literal text, None for text that Jinja computes, or an `if is_incremental()` block.
type _Part = str | jinja_nodes.If | None

_ANCHOR_WORD_COUNT = 3
_TIMESTAMP = r"[\w(]*'\d{4}-\d\d-\d\d[^']*'\)?"  # some adapters wrap it in a call
_BATCH_FILTER_PATTERN = re.compile(
    rf"(\(select \* from \S+) where (.+?) >= {_TIMESTAMP} and \2 < {_TIMESTAMP}\)"
)


def remove_batch_filters(sql: str) -> str:
    """Remove the `event_time` filters that dbt puts on the inputs of a microbatch model."""
    return _BATCH_FILTER_PATTERN.sub(r"\1)", sql)


def remove_incremental_blocks(sql: str, template: str) -> str:
    """Replace the text that each `{% if is_incremental() %}` of `template` produced in `sql`.

    It is replaced by the block's other branch. A block is skipped if that branch needs rendering,
    or if `sql` does not have its text, as after a full refresh.
    """
    parts: list[_Part] = []
    with tolerate("parse a model's template", jinja2.TemplateSyntaxError):
        environment = jinja2.Environment(extensions=["jinja2.ext.do", "jinja2.ext.loopcontrols"])
        parts = _split_template(environment.parse(template).body)
    start = 0
    for index, block in enumerate(parts):
        if not isinstance(block, jinja_nodes.If):
            continue
        branches = _split_template(block.body), _split_template(block.else_)
        incremental, full = branches[:: -1 if isinstance(block.test, jinja_nodes.Not) else 1]
        if not all(isinstance(part, str) for part in full):
            continue
        before, after = parts[index - 1] if index else None, (*parts, "")[index + 1]
        pattern = _build_block_pattern(before, incremental, after, index + 1 == len(parts))
        if pattern and (match := pattern.search(sql, start)):
            start = match.start("block")
            sql = f"{sql[:start]}\n{''.join(map(str, full))}\n{sql[match.end('block') :]}"
    return sql


def _split_template(statements: Sequence[jinja_nodes.Node]) -> list[_Part]:
    """Return the parts of a template, without the literal ones that are only white space."""
    parts: list[_Part] = []
    for statement in statements:
        if isinstance(statement, jinja_nodes.Output):
            parts += (
                node.data if isinstance(node, jinja_nodes.TemplateData) else None
                for node in statement.nodes
            )
        elif isinstance(statement, jinja_nodes.If) and _tests_is_incremental(statement):
            parts.append(statement)
        else:
            parts.append(None)
    return [part for part in parts if not isinstance(part, str) or part.strip()]


def _tests_is_incremental(block: jinja_nodes.If) -> bool:
    test = block.test.node if isinstance(block.test, jinja_nodes.Not) else block.test
    callee = test.node if isinstance(test, jinja_nodes.Call) else None
    is_call = isinstance(callee, jinja_nodes.Name) and callee.name == "is_incremental"
    return is_call and not block.elif_


def _build_block_pattern(
    before: _Part, body: Sequence[_Part], after: _Part, is_last: bool
) -> re.Pattern[str] | None:
    """Return a pattern whose group `block` matches the rendered `body` between its neighbors."""
    if not any(isinstance(part, str) for part in body):
        return None
    if not (isinstance(before, str) or isinstance(body[0], str)):
        return None
    if not (isinstance(after, str) or isinstance(body[-1], str)):
        return None
    prefix = _join_words(before.split()[-_ANCHOR_WORD_COUNT:]) if isinstance(before, str) else ""
    suffix = _join_words(after.split()[:_ANCHOR_WORD_COUNT]) if isinstance(after, str) else ""
    pattern, gap = "", r"\s*"
    for part in body:
        if isinstance(part, str):
            # An atomic group takes the first occurrence, so that a mismatch is found quickly.
            pattern, gap = pattern + f"(?>{gap}{_join_words(part.split())})", r"\s*"
        else:
            gap = ".*?"
    end = r"\s*\Z" if is_last else rf"\s*{suffix}"
    return re.compile(f"{prefix}(?P<block>{pattern}{gap}){end}", re.DOTALL)


def _join_words(words: Sequence[str]) -> str:
    return r"\s+".join(map(re.escape, words))
