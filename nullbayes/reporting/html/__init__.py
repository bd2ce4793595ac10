"""Self-contained HTML reports, and their charts as standalone Altair objects."""
