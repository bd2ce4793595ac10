"""Diagnostics beyond a scan: `explain`, the MCAR test, and the counts for HTML charts."""
