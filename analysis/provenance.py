"""Describes the code, data and machine behind each run, and warns where a figure mixes runs from different commits."""

from collections import defaultdict
from collections.abc import Iterable, Mapping
from typing import Any

from samrpo.analysis.paths import without_folders
from samrpo.analysis.run import Run
from samrpo.runs.labels import SHORT_COMMIT, Record, flatten
from samrpo.versions import LATER


def commits_note(groups: Iterable[tuple[str, Iterable[Record]]], verb: str = "averaged") -> str:
    """Return a note that names each group whose runs come from more than one commit, or "" if there is none.

    A group is a label, and the records of the runs behind one figure. A run's id does not include its commit.
    """
    labels_by_commits: dict[str, list[str]] = defaultdict(list)
    for label, records in groups:
        commits = {commit for record in records for commit in _commits(record)}
        if len(commits) > 1:
            listed = ", ".join(commit[:SHORT_COMMIT] for commit in sorted(commits))
            labels_by_commits[listed].append(label)
    return " ".join(
        f"Runs from different commits ({listed}) are {verb} in: {'; '.join(dict.fromkeys(labels))}."
        for listed, labels in labels_by_commits.items()
    )


def best_note(records: Iterable[Record]) -> str:
    """Return a note that names each benchmark by which `train.keep_best` chose a checkpoint, or "" if none did."""
    names = sorted({record["best"]["benchmark"] for record in records if record.get("best")})
    return " ".join(
        f"{name} chose the best checkpoint, so it is no longer held out for that one. Scores are the final model's."
        for name in names
    )


def facts_of(run: Run) -> dict[str, str]:
    """Return the run's provenance as text, by heading. Leave out what is not recorded: a queued run has none."""
    record = run.record
    first = record.get("provenance") or {}
    facts = {
        "Error": record.get("error"),
        "Warnings": record.get("warnings"),
        "Versions": record["versions"],
        "Later versions": record.get(LATER),
        "Trained by": record.get("trained_by"),
        "Extends": record.get("extends"),
        "Best": record.get("best"),
        **_of_start(first),
        "Starts from": first.get("ancestors"),
        "Data": first.get("data"),
        "Problems": record.get("problems"),
    }
    for number, start in enumerate(record.get("resumes") or (), start=1):
        changed = {name: fact for name, fact in _of_start(start).items() if fact != facts[name]}
        facts[f"Resume {number}"] = changed or "as the first start"
    texts = {name: _text(without_folders(fact)) for name, fact in facts.items()}
    return {name: text for name, text in texts.items() if text}


def _commits(record: Record) -> set[str]:
    """Return the known commits of a run's first start and of its resumes."""
    starts = [record.get("provenance"), *(record.get("resumes") or ())]
    return {str(start["commit"]) for start in starts if isinstance(start, Mapping) and start.get("commit")}


def _of_start(start: Mapping[str, Any]) -> dict[str, Any]:
    """Return the facts that are recorded at a run's first start, and again at each resume."""
    return {
        "Started": start.get("started"),
        "Code": _code(start),
        "Your code": _code(start["project"]) if "project" in start else None,
        "Script": start.get("script"),
        "Python": start.get("python"),
        "Packages": ", ".join(f"{name} {version}" for name, version in start.get("packages", {}).items()),
        "Model": start.get("model"),
        "Reward models": start.get("reward_models"),
        "Hardware": start.get("hardware"),
        "Jobs": start.get("job_ids"),
    }


def _code(start: Mapping[str, Any]) -> str:
    """Describe the commit of a start or resume, and whether the checkout had uncommitted changes."""
    if not start.get("commit"):
        return "commit not recorded"
    return f"{start['commit']}, with uncommitted changes" if start.get("diff") else f"{start['commit']}, clean"


def _text(fact: Any, between: str = "\n") -> str:
    """Return a fact as text: a line for each item of a mapping or a list, and commas between the items within those."""
    if isinstance(fact, Mapping):
        texts = [(key, _text(value, ", ")) for key, value in flatten(fact)]
        return between.join(f"{key}: {text}" for key, text in texts if text)
    if isinstance(fact, list):
        return between.join(_text(item, ", ") for item in fact)
    return "" if fact is None else str(fact)
