"""Versions of the parts that decide a run's result, and which stored runs were made before a correction.

A correction that can change a result raises a version here. Versions above 1 are part of a run's identity, so the runs
that it reaches get new ids, and all others keep theirs.
"""

import json
import re
from collections import defaultdict
from collections.abc import Mapping, Sequence
from itertools import product
from typing import Any

Record = Mapping[str, Any]

REWARD_VERSIONS = {"math_correctness": 2, "pass_rate": 2, "executability": 2}
"""Built-in rewards, by name. Those that are not listed are at 1."""
STAGE_VERSIONS: dict[str, int] = {}
"""The functions of `samrpo.advantages` that `method_version` counts, by name. Those that are not listed are at 1."""
LOSS_VERSIONS = {"local": 1, "verl": 1}
"""Each backend's loss and update."""
TRAINER_VERSION = 1
"""The rest of a training step: the order of prompts, the seeds, and sampling."""

REWARD_SECTIONS = ("objectives", "metrics")
METHOD = "method"
NEWER = "newer_versions"
"""The key under which a report adds to a record today's versions of the parts that have been corrected."""


def versions_in(identity: Record) -> dict[str, int]:
    """Return the version of each built-in reward, and those of the other parts that are above 1."""
    entries = [entry for section in REWARD_SECTIONS for entry in identity.get(section, {}).values()]
    rewards = {entry["reward"]: version for entry in entries if (version := _version(entry))}
    return rewards | dict(identity.get("versions", {}))


def with_versions(identity: Record, versions: Mapping[str, int]) -> dict[str, Any]:
    """Return the identity that the same run has at other versions. Parts that are not named are at 1."""
    changed = {key: value for key, value in identity.items() if key != "versions"}
    for section in changed.keys() & REWARD_SECTIONS:
        changed[section] = {
            name: entry | {"fingerprint": f"version {versions.get(entry['reward'], 1)}"} if _version(entry) else entry
            for name, entry in changed[section].items()
        }
    raised = {part: versions[part] for part in identity.get("versions", {}) if versions.get(part, 1) > 1}
    return changed | ({"versions": raised} if raised else {})


def earlier_identities(identity: Record) -> list[dict[str, Any]]:
    """Return every identity that the same run may have had in an earlier release, newest first."""
    today = versions_in(identity)
    _, *earlier = sorted(product(*(range(1, version + 1) for version in today.values())), key=sum, reverse=True)
    return [with_versions(identity, dict(zip(today, versions, strict=True))) for versions in earlier]


def older_parts(records: Sequence[Record]) -> list[list[str]]:
    """For each run, name what has been corrected since it was made.

    An identity cannot show whether a correction reaches its data or model. `NEWER` does, or a later run like it.
    """
    versions = [versions_in(record["identity"]) for record in records]
    peers = [_peer_keys(record["identity"]) for record in records]
    newest = defaultdict[str, dict[str, int]](dict)
    for (conditions, method), own, record in zip(peers, versions, records, strict=True):
        for part, version in (own | record.get(NEWER, {})).items():
            known = newest[method if part == METHOD else conditions]
            known[part] = max(version, known.get(part, REWARD_VERSIONS.get(part, 1)))
    return [behind(own, newest[keys[0]] | newest[keys[1]]) for keys, own in zip(peers, versions, strict=True)]


def behind(versions: Mapping[str, int], newest: Mapping[str, int]) -> list[str]:
    return sorted(part for part, version in newest.items() if versions.get(part, 1) < version)


def made_with(parts: Sequence[str]) -> str:
    return f"made with an older version of {' and '.join(parts)}" if parts else ""


def _version(entry: Record) -> int | None:
    """Return a built-in reward's version, or None for a user's reward, whose fingerprint is a hash."""
    found = re.fullmatch(r"version (\d+)", entry.get("fingerprint", ""))
    return int(found[1]) if found else None


def _peer_keys(identity: Record) -> tuple[str, str]:
    """Return a key for the runs that differ only in versions, seed and method, and one for those of the same method."""
    first = with_versions(identity, {}) | {"seed": None}
    return json.dumps(first | {"method": None}, sort_keys=True), json.dumps(first, sort_keys=True)
