"""The functions that set up, run and maintain audits."""
