"""Find which NULLs go together, what causes them and what to fix first."""

from nullbayes.core.errors import AuditFailed, NullbayesError, SourceError, UsageError

# Lazy, so that `--help` and each function load only the libraries that they use.
lazy from nullbayes.api.analysis.counts import cooccur, queries
lazy from nullbayes.api.analysis.explain import explain
lazy from nullbayes.api.analysis.mcar import mcar
lazy from nullbayes.api.analysis.scan import fixes, scan
lazy from nullbayes.api.audits.audit import audit, schedule
lazy from nullbayes.api.audits.history import accept, history, prune
lazy from nullbayes.api.audits.init import init
lazy from nullbayes.api.classifiers.evaluate import evaluate
lazy from nullbayes.api.classifiers.models import load_model
lazy from nullbayes.api.classifiers.predict import predict
lazy from nullbayes.api.classifiers.suggest import suggest
lazy from nullbayes.api.classifiers.train import train, tree
lazy from nullbayes.api.lineage.accept_change import accept_change
lazy from nullbayes.api.lineage.diff import diff
lazy from nullbayes.api.lineage.trace import trace
lazy from nullbayes.api.remediation.export import export
lazy from nullbayes.api.remediation.mark import mark
lazy from nullbayes.api.remediation.repair import repair
lazy from nullbayes.api.remediation.review import review
lazy from nullbayes.api.remediation.rows import rows

__all__ = [
    "AuditFailed",
    "NullbayesError",
    "SourceError",
    "UsageError",
    "accept",
    "accept_change",
    "audit",
    "cooccur",
    "diff",
    "evaluate",
    "explain",
    "export",
    "fixes",
    "history",
    "init",
    "load_model",
    "mark",
    "mcar",
    "predict",
    "prune",
    "queries",
    "repair",
    "review",
    "rows",
    "scan",
    "schedule",
    "suggest",
    "trace",
    "train",
    "tree",
]
