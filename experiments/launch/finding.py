"""Find the stored run that a launch means, whatever versions made it."""

import json
from collections.abc import Iterator, Mapping
from typing import Any

from samrpo.runs.folder import RunFolder, readable_runs
from samrpo.runs.labels import flatten
from samrpo.secrets import masked_identity, reveal, reveal_settings
from samrpo.versions import REST, Record

Identity = Mapping[str, Any]

FIRST_WITH_INPUTS = 3
"""The first version whose identities have a reward's `inputs`, and hold a variable's name in place of its value."""


def find_stored(folder: RunFolder, identity: Identity) -> RunFolder | None:
    """Return the run with this identity, from among those named like `folder`. Of several, return the newest."""
    matches = {run: record for run, record in namesakes(folder) if not differing_keys(record, identity)}
    return max(matches, key=lambda run: newness(matches[run]), default=None)


def namesakes(folder: RunFolder) -> Iterator[tuple[RunFolder, Record]]:
    """Return each readable run whose folder's name differs from this one's only in the id, with its record."""
    name = folder.path.name.rpartition("-")[0]
    any_id = "[0-9a-f]" * 12
    return readable_runs(folder.path.parent, f"{name}-{any_id}")


def newness(record: Record) -> tuple[int, str]:
    """Return a key that sorts runs by their versions, which only ever rise, and then by age."""
    return sum(record["versions"].values()), record.get("created", "")


def differing_keys(record: Record, identity: Identity) -> list[str]:
    """Return the dotted keys in which an identity differs from a stored run's."""
    stored = _by_key(record["identity"])
    if record["versions"][REST] >= FIRST_WITH_INPUTS:
        return _differing(stored, _by_key(identity))

    # An earlier record may hold variables' values in place of their names, so take the form that is nearest to it.
    forms = (identity, reveal_settings(identity), reveal(identity))
    differences = [_differing(stored, _by_key(form)) for form in forms]
    fewest = min(differences, key=len)
    # It also has no `inputs` to compare.
    return [key for key in fewest if key in stored or not _is_input(key)]


def _by_key(identity: Identity) -> dict[str, str]:
    return {key: json.dumps(value, sort_keys=True) for key, value in flatten(masked_identity(identity))}


def _differing(first: Mapping[str, str], second: Mapping[str, str]) -> list[str]:
    return sorted(key for key in first.keys() | second.keys() if first.get(key) != second.get(key))


def _is_input(key: str) -> bool:
    """Return whether a key is like `objectives.NAME.inputs.FILE`."""
    parts = key.split(".")
    return len(parts) > 2 and parts[2] == "inputs"
