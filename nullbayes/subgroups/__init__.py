"""Subgroup discovery: proposes causes and placeholders from a bounded sample of a table.

`proposals.propose_causes` is the entry point. It draws a sample (`sampler`), encodes its columns
(`encoded_column`, `attributes`), and runs sequential covering (`covering`) over a beam search
(`beam_search`). This package assigns no verdicts, and `scanning` counts each proposal exactly.

Terms used throughout:
    target: One column's NULLs, or its cells that hold given placeholders.
    case, control: A sampled row in which the target is missing, and one in which it is present.
    code: The index of a value among a column's sorted distinct values.
    score, cost: Log-likelihood and description length, both in nats.
"""
