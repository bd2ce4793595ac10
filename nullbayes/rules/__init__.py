"""The meaning of the rules, marks and column lists in a configuration.

Scans, audits, comparisons and exports all take it from here, so that they cannot disagree.
"""
