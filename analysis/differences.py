"""Finds what differs between two runs: in their records, and in what they logged."""

import json
from collections.abc import Iterator, Mapping, Sequence
from typing import Any

import pyarrow.parquet as pq

from samrpo.digest import digest
from samrpo.pretrained import weight_files
from samrpo.runs.checkpoints import step_of
from samrpo.runs.folder import RunFolder
from samrpo.runs.labels import Record, flatten
from samrpo.storage import sha256_of
from samrpo.versions import LATER

COSTS = ("time/", "judge/", "verl/timing", "verl/perf", "verl/global_seqlen")
"""Metrics that depend on the clock or on a cache, and not on the run's settings."""
Difference = tuple[str, str, str]
"""A name, and its two values."""


def facts_by_topic(record: Record) -> dict[str, dict[str, Any]]:
    """Return what a record says of the run's data, model, code, packages and hardware, by dotted name."""
    start = record.get("provenance") or {}
    identity = record["identity"]
    code_ids = {key: value for key, value in flatten(identity) if key.endswith("fingerprint") or ".inputs." in key}
    code_ids |= {key: record[key] for key in ("versions", LATER) if key in record}
    uncommitted = f"diff {digest(start['diff'])}" if start.get("diff") else None
    resumed_at = {str(resume.get("commit")) for resume in record.get("resumes", ())}
    resumed_at.discard(str(start.get("commit")))
    topics = {
        "Data": {"train": identity["content"]["train"], "eval": identity["content"]["eval"]},
        "Model": {
            "": identity["model"],
            "revision": start.get("model", {}).get("revision"),
            **start.get("reward_models", {}),
        },
        "Code": {
            "commit": start.get("commit"),
            "uncommitted": uncommitted,
            "resumed at": sorted(resumed_at) or None,
            "project": start.get("project", {}),
            **code_ids,
        },
        "Packages": {"python": start.get("python"), **start.get("packages", {})},
        "Hardware": start.get("hardware", {}),
    }
    return {topic: _by_dotted_name(facts) for topic, facts in topics.items()}


def _by_dotted_name(facts: Mapping[str, Any]) -> dict[str, Any]:
    # The model's own facts are under an empty key, which would leave a dot before their names.
    return {key.lstrip("."): value for key, value in flatten(facts)}


def differences(first: Mapping[str, Any], second: Mapping[str, Any]) -> list[Difference]:
    """Return each key whose values differ, with both values as short texts. A missing key counts as None."""
    return [
        (key, _shown(first.get(key)), _shown(second.get(key)))
        for key in {**first, **second}
        if first.get(key) != second.get(key)
    ]


def first_parting(first: Sequence[Record], second: Sequence[Record]) -> tuple[int, list[Difference]] | None:
    """Return the first step at which two runs' metrics differ, and how. Only the steps and metrics of both count."""
    for ours, theirs in zip(first, second, strict=False):
        shared = [name for name in ours if name in theirs and not name.startswith(COSTS)]
        found = differences({name: ours[name] for name in shared}, {name: theirs[name] for name in shared})
        if found:
            return ours["step"], found
    return None


def differing_outputs(first: RunFolder, second: RunFolder) -> Iterator[str]:
    """Name each evaluation that both runs have and that differs, and the final weights if those do."""
    for file in first.tables("eval"):
        other = second.path / "eval" / file.name
        if not other.exists():
            continue
        ours = pq.read_table(file).to_pandas()
        theirs = pq.read_table(other).to_pandas()
        shared = ours.columns.intersection(theirs.columns).difference(["response_ids", "sampled"])
        if not ours[shared].equals(theirs[shared]):
            yield f"the evaluation on {ours['benchmark'].iloc[0]} at step {step_of(file)}"

    our_weights = _weight_hashes(first)
    their_weights = _weight_hashes(second)
    if our_weights and their_weights and our_weights != their_weights:
        yield "the final weights"


def _weight_hashes(run: RunFolder) -> list[str]:
    return [sha256_of(file) for file in weight_files(run.checkpoints.final)]


def _shown(value: Any) -> str:
    text = "-" if value is None else json.dumps(value, ensure_ascii=False)
    return text if len(text) <= 70 else f"{text[:33]}...{text[-34:]}"
