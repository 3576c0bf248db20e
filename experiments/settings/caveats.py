"""What a reader must supply or know in order to repeat a run."""

import re
from collections.abc import Mapping
from typing import Any

from samrpo.advantages import METHODS
from samrpo.config.section import as_list
from samrpo.experiments.launch.identity import run_id
from samrpo.rewards.pickled import is_pickled
from samrpo.runs.columns import rewards_of
from samrpo.runs.commits import commits_of, hub_name
from samrpo.runs.labels import flatten
from samrpo.secrets import MASK
from samrpo.tasks.datasets import NAMES
from samrpo.user_code import is_dotted_path
from samrpo.versions import Record, corrected_since

SHORTENED = re.compile(r" #[0-9a-f]{12}\b")
"""In an export's identity, the hash after a text that has lost the folders of a path: `words.txt #0123456789ab`."""
HUB_ID = re.compile(r"\w[\w.-]*/\w[\w.-]*")
"""As in `openai/gsm8k`."""


def limits_of_repeating(record: Record) -> list[str]:
    """Return what keeps a run's settings from making the same model."""
    config = record["config"]
    limits = []
    if has_pickles(config):
        limits.append("The names that start with `python.` are functions that a script gave to `samrpo.train`.")
    if config["train"].get("extended"):
        limits.append("Training was made longer after it had ended, so training in one go gives other weights.")
    if corrected_since(record):
        limits.append("Training predates a correction to samrpo, so today's version may give other weights.")
    return limits


def notes_on_command(record: Record, wanted: Mapping[str, Any]) -> list[str]:
    """Return the notes for a command that gives these settings of the run."""
    notes = []
    inputs = [*_own_files(record, wanted), *own_modules(record["config"])]
    if inputs:
        notes.append(f"It needs these, as they were: {', '.join(dict.fromkeys(inputs))}.")
    notes += _what_the_record_hides(record, wanted)

    for key, commit in commits_of(record).items():
        name = hub_name(record["config"], key)
        if name.revision != commit:
            notes.append(f"It used commit {commit[:12]} of {name.path}. A new results folder takes the hub's latest.")

    method = METHODS.get(wanted["method"].get("name"))
    if method and method.twin:
        notes.append(f"It first finds or trains the {method.twin} run that it takes its weights from.")
    if wanted["backend"]["name"] == "verl":
        notes.append("Add the `resources` and `cluster` keys of your own machines.")
    notes += limits_of_repeating(record)
    if record["config"]["train"].get("extended"):
        notes.append("The command only finds the run. To make it anew, use `samrpo extend` on the shorter one.")
    return notes


def has_pickles(config: Mapping[str, Any]) -> bool:
    return any(map(is_pickled, _code_names(config)))


def own_modules(config: Mapping[str, Any]) -> list[str]:
    """Return the modules of the user's rewards, tools, environment and method."""
    return [name.rpartition(".")[0] for name in _code_names(config) if is_dotted_path(name)]


def _what_the_record_hides(record: Record, wanted: Mapping[str, Any]) -> list[str]:
    notes = []
    # A prompt may hold stars of its own. The identity then has them too.
    identity = dict(flatten(record["identity"]))
    hidden = [key for key, value in flatten(wanted) if MASK in str(value) and identity.get(key) != value]
    if hidden:
        notes.append(f"Replace {MASK} in {', '.join(hidden)}: it stands for a secret or a variable.")
    shortened = [key for key, value in identity.items() if SHORTENED.search(f"{key} {value}")]
    if shortened:
        notes.append(f"The export left out the folders of a path in {', '.join(shortened)}. The id depends on them.")
    elif run_id(record["identity"]) != record["id"]:
        notes.append("Its id also counts versions, so a run that is trained anew gets another.")
    return notes


def _code_names(config: Mapping[str, Any]) -> list[str]:
    task = config["task"]
    rewards = [entry["reward"] for _, entry in rewards_of(config)]
    method = config["method"]["name"] if config["train"]["steps"] else ""
    return [*rewards, *task.get("tools", ()), task.get("environment") or "", method]


def _own_files(record: Record, wanted: Mapping[str, Any]) -> list[str]:
    """Return the run's local models and data. The identity has a hash of a local model, and the name of any other."""
    identity = record["identity"]
    files = []
    if "sha256" in identity["model"]:
        files.append(wanted["init_from"] or wanted["model"]["path"])
    for key, _ in flatten(identity):
        if key.endswith(".options.model.sha256"):
            section, _, name = key.removesuffix(".options.model.sha256").partition(".")
            files.append(wanted["task"][section][name]["options"]["model"])

    train = wanted["data"].get("train", [])
    for source in [*as_list(train), *wanted["data"]["eval"]]:
        path = source if isinstance(source, str) else source["path"]
        if path not in NAMES and not HUB_ID.fullmatch(path):
            files.append(path)
    return files
