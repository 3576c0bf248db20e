"""The versions in a run's identity, and which runs were made before a correction."""

import json
import re
from collections import defaultdict
from collections.abc import Mapping, Sequence
from typing import Any

Record = Mapping[str, Any]

REWARD_VERSIONS = {"math_correctness": 2, "pass_rate": 2, "executability": 2}
"""Raise one with any change that can alter a score on any data. The other built-in rewards are at 1."""
REWARD_SECTIONS = ("objectives", "metrics")
NEWER = "newer_versions"
"""The key under which a report adds to a record the corrections that reach its data or model."""


def versions_in(identity: Record) -> dict[str, int]:
    """Return the version of each built-in reward, and those of the data and the model that are above 1."""
    entries = [entry for section in REWARD_SECTIONS for entry in identity.get(section, {}).values()]
    rewards = {entry["reward"]: version for entry in entries if (version := _version(entry))}
    return rewards | dict(identity.get("versions", {}))


def at_version_one(identity: Record) -> dict[str, Any]:
    """Return the identity that the same run had before any correction."""
    first = {key: value for key, value in identity.items() if key != "versions"}
    for section in first.keys() & REWARD_SECTIONS:
        first[section] = {
            name: entry | {"fingerprint": "version 1"} if _version(entry) else entry
            for name, entry in first[section].items()
        }
    return first


def older_parts(records: Sequence[Record]) -> list[list[str]]:
    """For each run, name what has been corrected since it was made.

    An identity cannot show whether a correction reaches its data or model. `NEWER` does, or a later run like it.
    """
    conditions = [_conditions(record["identity"]) for record in records]
    versions = [versions_in(record["identity"]) for record in records]
    newest = defaultdict[str, dict[str, int]](dict)
    for key, own, record in zip(conditions, versions, records, strict=True):
        for part, version in (own | record.get(NEWER, {})).items():
            newest[key][part] = max(version, newest[key].get(part, REWARD_VERSIONS.get(part, 1)))
    return [behind(own, newest[key]) for key, own in zip(conditions, versions, strict=True)]


def behind(versions: Mapping[str, int], newest: Mapping[str, int]) -> list[str]:
    return sorted(part for part, version in newest.items() if versions.get(part, 1) < version)


def made_with(parts: Sequence[str]) -> str:
    return f"made with an older version of {' and '.join(parts)}" if parts else ""


def _version(entry: Record) -> int | None:
    """None for a user's reward, whose fingerprint is a hash."""
    found = re.fullmatch(r"version (\d+)", entry.get("fingerprint", ""))
    return int(found[1]) if found else None


def _conditions(identity: Record) -> str:
    return json.dumps(at_version_one(identity) | {"seed": None, "method": None}, sort_keys=True)
