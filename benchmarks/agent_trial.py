"""Scores the marks that an agent has made on labelled sources, by the shared scoring script.

usage: python -m benchmarks.agent_trial prepare TRIAL [NAME...] [--directory DIRECTORY]
       python -m benchmarks.agent_trial score TRIAL [--directory DIRECTORY]

`prepare` copies each source, without its labels, to TRIAL/NAME/, and the guide to TRIAL/SKILL.md.
Without names it draws 20 sources. The agent works in each TRIAL/NAME/, so that its marks go to
TRIAL/NAME/nullbayes.toml. `score` scans each source without and with that file.
"""

import argparse
import json
import random
import runpy
import shutil
from collections import Counter
from pathlib import Path

import nullbayes
from nullbayes.agents import read_guide
from nullbayes.config import DEFAULT_CONFIG_NAME
from training.real_sources import SHARED_DIRECTORY

_SOURCE_COUNT = 20


def prepare_trial(trial: Path, directory: Path, names: list[str], seed: int) -> None:
    """Create the directory `trial`, with the guide and a subdirectory for each source."""
    available_names = sorted(path.stem for path in directory.glob("*.json"))
    names = names or random.Random(seed).sample(
        available_names, min(_SOURCE_COUNT, len(available_names))
    )
    trial.mkdir(parents=True)
    (trial / "SKILL.md").write_text(read_guide())
    for name in sorted(names):
        source = directory / json.loads((directory / f"{name}.json").read_text())["file"]
        (trial / name).mkdir()
        copy = shutil.copytree if source.is_dir() else shutil.copy
        print(copy(source, trial / name / source.name))


def score_trial(trial: Path, directory: Path) -> None:
    """Print the score of each source in `trial`, and the totals without and with the marks."""
    scoring = runpy.run_path(str(SHARED_DIRECTORY.parents[1] / "score_verdicts.py"))
    totals = {"without marks": Counter[str](), "with marks": Counter[str]()}
    for workspace in sorted(path for path in trial.iterdir() if path.is_dir()):
        truth = json.loads((directory / f"{workspace.name}.json").read_text())
        config = workspace / DEFAULT_CONFIG_NAME
        if not config.exists():
            print(f"{workspace.name} has no {DEFAULT_CONFIG_NAME}, and is scored without marks.")
        for label, path in zip(totals, (None, config if config.exists() else None), strict=True):
            result = nullbayes.fixes(directory / truth["file"], all=True, examples=0, config=path)
            counts = scoring["score_source"](truth, result.to_dict())[0]
            totals[label] += counts
            print(f"{workspace.name:22} {label:13} {scoring['format_summary'](counts)}")
    for label, total in totals.items():
        fix_count = total["right"] + total["wrong"] + total["open"]
        print(f"\n{total['sources']} sources {label}: {scoring['format_summary'](total)}")
        print(f"{fix_count - total['wrong']} of the {fix_count} first three fixes are not wrong")
        print(f"led to a defect in {total['led to it']} of {total['with a defect']} sources")


def main() -> None:
    parser = argparse.ArgumentParser(usage=__doc__)
    parser.add_argument("action", choices=["prepare", "score"])
    parser.add_argument("trial", type=Path)
    parser.add_argument("names", nargs="*")
    parser.add_argument("--directory", type=Path, default=SHARED_DIRECTORY)
    parser.add_argument("--seed", type=int, default=0)
    arguments = parser.parse_args()
    if arguments.action == "prepare":
        prepare_trial(arguments.trial, arguments.directory, arguments.names, arguments.seed)
    else:
        score_trial(arguments.trial, arguments.directory)


if __name__ == "__main__":
    main()
