"""Scores the model by cross-validation that leaves out whole sources."""

import math
import zlib
from collections import Counter, defaultdict
from collections.abc import Iterable, Sequence

from nullbayes.core.findings import Verdict
from nullbayes.scanning.ranking import compute_priority
from nullbayes.verdicts.model import VerdictModel
from training.examples import SourceExamples, find_majority
from training.fitting import fit_model

_FOLD_COUNT = 10

type Score = Counter[str]  # sums over sources; `summarize_score` turns them into figures


def cross_validate(sources: Sequence[SourceExamples]) -> dict[str, Score]:
    """Return the score of each real source, by a model that was fitted without its group."""
    scores = {}
    for fold in range(_FOLD_COUNT):
        is_left_out = {
            source.group: zlib.crc32(source.group.encode()) % _FOLD_COUNT == fold
            for source in sources
            if source.provenance == "real"
        }
        model = fit_model([source for source in sources if not is_left_out.get(source.group)])
        for source in sources:
            if source.provenance == "real" and is_left_out[source.group]:
                scores[source.name] = score_source(model, source)
    return scores


def score_source(model: VerdictModel, source: SourceExamples) -> Score:
    """Return the counts of right and wrong verdicts that the model gives one source."""
    score: Score = Counter()
    verdict_counts: dict[tuple[str, str], Counter[str]] = defaultdict(Counter)
    fixes = []
    for example in source.examples:
        verdict, probability = model.predict(example.features)
        for column, cell_count in example.cells_by_column.items():
            verdict_counts[example.table, column][verdict] += cell_count * (verdict != "possible")
        if example.is_listed and verdict is Verdict.MISTAKE:
            priority = compute_priority(example.row_count, probability)
            fixes.append((example.is_leftover, -priority, example.label))
        if example.is_listed and example.label in ("defect", "intended"):
            is_defect = example.label == "defect"
            score["examples"] += 1
            score["log loss"] -= math.log(probability if is_defect else 1 - probability)
            if verdict is Verdict.MISTAKE:
                score.update({"fixes": 1, "true fixes": is_defect, "confidence": probability})
    first_labels = [label for *_, label in sorted(fixes, key=lambda fix: fix[:2])[:3]]
    score["right"], score["wrong"] = first_labels.count("defect"), first_labels.count("intended")
    score["sources"], score["led to a defect"] = 1, int("defect" in first_labels)
    for table, column, label in source.column_labels:
        score[label] += 1
        score[f"{label} as intended"] += find_majority(verdict_counts[table, column]) == "intended"
    score["with a defect"] = int(score["defect"] > 0)
    return score


def summarize_score(scores: Iterable[Score]) -> dict[str, float]:
    """Return the figures of several sources together."""
    total: Score = Counter()
    for score in scores:
        total.update(score)
    ratios = {
        "precision": ("true fixes", "fixes"),
        "mean confidence": ("confidence", "fixes"),
        "intended seen": ("intended as intended", "intended"),
        "defects called intended": ("defect as intended", "defect"),
        "log loss": ("log loss", "examples"),
    }
    counts = ("sources", "right", "wrong", "led to a defect", "with a defect")
    return {name: total[name] for name in counts} | {
        name: round(total[part] / max(total[whole], 1), 3) for name, (part, whole) in ratios.items()
    }
