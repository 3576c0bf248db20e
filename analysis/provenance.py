"""What a run's record says of the code, data and machine behind it, as lines to read."""

from collections.abc import Mapping
from typing import Any

from samrpo.analysis.run import Run
from samrpo.runs.labels import flatten


def facts_of(run: Run) -> dict[str, str]:
    """Only what is recorded: a run that never started has no provenance."""
    record, first = run.record, run.record.get("provenance") or {}
    facts = {
        "Error": record.get("error"),
        "Warnings": record.get("warnings"),
        **_of_start(first),
        "Data": first.get("data"),
        "Problems": record.get("problems"),
    }
    for number, start in enumerate(record.get("resumes") or (), start=1):
        changed = {name: fact for name, fact in _of_start(start).items() if fact != facts[name]}
        facts[f"Resume {number}"] = changed or "as the first start"
    return {name: text for name, fact in facts.items() if (text := _text(fact))}


def _of_start(start: Mapping[str, Any]) -> dict[str, Any]:
    return {
        "Started": start.get("started"),
        "Code": _code(start),
        "Python": start.get("python"),
        "Packages": ", ".join(f"{name} {version}" for name, version in start.get("packages", {}).items()),
        "Model": start.get("model"),
        "Reward models": start.get("reward_models"),
        "Hardware": start.get("hardware"),
        "Jobs": start.get("job_ids"),
    }


def _code(start: Mapping[str, Any]) -> str:
    """The commit that one start of a run had, and whether the checkout differed from it."""
    if not start.get("commit"):
        return "commit not recorded"
    return f"{start['commit']}, with uncommitted changes" if start.get("diff") else f"{start['commit']}, clean"


def _text(fact: Any, between: str = "\n") -> str:
    if isinstance(fact, Mapping):
        return between.join(f"{key}: {text}" for key, value in flatten(fact) if (text := _text(value, ", ")))
    if isinstance(fact, list):
        return between.join(_text(item, ", ") for item in fact)
    return "" if fact is None else str(fact)
