"""The commits of the hub models that runs used. A branch moves, so its name does not say which weights those were."""

import re
from collections.abc import Iterable
from typing import Any, NamedTuple

from samrpo.pretrained import COMMIT
from samrpo.versions import Record

POLICY = "model"
"""The policy's key among a run's commits. A reward model's key is its column's name."""


class HubName(NamedTuple):
    path: str
    revision: str

    @classmethod
    def of(cls, path: str, revision: str | None) -> "HubName":
        return cls(path, revision or "main")


def commits_of(record: Record) -> dict[str, str]:
    """Return the commit of each hub model that a run first started with, or else that it was launched with."""
    commits = dict(record.get("commits") or {})
    first_start = record.get("provenance") or {}
    pins = {POLICY: first_start.get("model") or {}, **first_start.get("reward_models", {})}
    commits |= {key: pin["revision"] for key, pin in pins.items() if "revision" in pin}
    # A folder's revision is a hash of its content, and no commit.
    return {key: commit for key, commit in commits.items() if re.fullmatch(COMMIT, commit or "")}


def commits_by_name(records: Iterable[Record]) -> dict[HubName, str]:
    """Return the commit that each hub model's name first stood for, among these runs."""
    found: dict[HubName, str] = {}
    for record in sorted(records, key=lambda record: record.get("created", "")):
        for key, commit in commits_of(record).items():
            found.setdefault(hub_name(record["config"], key), commit)
    return found


def hub_name(config: Any, key: str) -> HubName:
    """Return how a stored config names the hub model that has this key."""
    if key == POLICY:
        return HubName.of(config["model"]["path"], config["model"].get("revision"))
    kind, _, name = key.partition("/")
    section = "objectives" if kind == "reward" else "metrics"
    options = config["task"][section][name]["options"]
    return HubName.of(options["model"], options.get("revision"))
