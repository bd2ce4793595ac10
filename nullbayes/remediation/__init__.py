"""Actions on findings: exporting their rows, repairing values, and exporting rules."""
