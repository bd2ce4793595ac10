"""Scheduled audits: measure each table, evaluate it, track incidents and send notifications.

A problem is first detected as an `Anomaly` (drift) or a `CheckViolation` (a broken rule). Those
with one cause are grouped into an `AuditIssue`, which lives for one run. It is stored as an
`Incident`, which holds the `Alert` that users see.
"""
