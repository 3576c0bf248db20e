"""Short names for a set of runs, from what differs between them."""

import json
from collections import Counter, defaultdict
from collections.abc import Iterator, Mapping, Sequence
from contextlib import suppress
from functools import reduce
from operator import getitem
from pathlib import PurePath
from typing import Any

from samrpo.digest import digest
from samrpo.runs.commits import commits_of, hub_name
from samrpo.versions import behind, versions_of

Record = Mapping[str, Any]

SHORT_COMMIT = 7
HELD_OUT_SPLITS = ("test", "validation", "valid", "val", "dev", "eval")
"""A file with such a name goes by its folder's."""


def label_runs(records: Sequence[Record]) -> list[str]:
    """Return a label for each run. Two runs share one exactly when they differ only in the seed."""
    identities = [dict(flatten(record["identity"])) | {"seed": None} for record in records]
    # An evaluation-only run has no training settings, so it is compared only with others of its kind.
    trains = [record["config"]["train"]["steps"] > 0 for record in records]
    varied = {
        kind: _varied_keys([i for i, own in zip(identities, trains, strict=True) if own == kind]) for kind in {*trains}
    }
    marks = zip(_commit_marks(records), _version_marks(records), strict=True)
    labels = []
    for record, kind, own_marks in zip(records, trains, marks, strict=True):
        keys = ("method.name", "method.gamma", *_changed_keys(record), *varied[kind])
        parts = [*(_label_part(key, record) for key in keys), *own_marks]
        labels.append(" ".join(filter(None, dict.fromkeys(parts))))

    # Add a hash where different runs still share a label, as with two versions of one data file.
    hashes = [digest([own, versions_of(record)], 6) for own, record in zip(identities, records, strict=True)]
    pairs = list(zip(labels, hashes, strict=True))
    distinct = [label for label, _ in set(pairs)]
    return [label if distinct.count(label) == 1 else f"{label} #{mark}" for label, mark in pairs]


def method_changes(record: Record) -> dict[str, Any]:
    """Return the stages and options, other than gamma, in which a run differs from its named method."""
    method = record["identity"].get("method", {})
    return {key: value for key, value in method.items() if key not in ("name", "gamma", "convention", "fingerprint")}


def source_name(source: Any) -> str:
    """Return a short name for a stored data source, or for a list of them, with any weights."""
    if isinstance(source, list):
        return "+".join(map(source_name, source))
    if isinstance(source, str):
        path = PurePath(source)
        return path.parent.name if path.stem in HELD_OUT_SPLITS and path.parent.name else path.name
    return f"{source['label'] or source_name(source['path'])}" + (f":{source['weight']:g}" if source["weight"] else "")


def _version_marks(records: Sequence[Record]) -> list[str]:
    """Mark each run that began at older versions than another of these runs did."""
    newest = defaultdict[str, int](int)
    for record in records:
        for part, version in record["versions"].items():
            newest[part] = max(newest[part], version)
    histories = [versions_of(record) for record in records]
    all_are_mixed = all(len(history) > 1 for history in histories)

    def mark(history: Sequence[Mapping[str, int]]) -> str:
        is_older = bool(behind(history[0], newest))
        if len(history) > 1 and (is_older or not all_are_mixed):
            return "(mixed versions)"
        return "(older version)" if is_older else ""

    return list(map(mark, histories))


def _commit_marks(records: Sequence[Record]) -> list[str]:
    """Name a run's commit of each hub model that these runs used at several commits."""
    used = [
        {(hub_name(record["config"], key).path, commit) for key, commit in commits_of(record).items()}
        for record in records
    ]
    uses = Counter(path for path, _ in set().union(*used))
    return [" ".join(f"@{commit[:SHORT_COMMIT]}" for path, commit in sorted(own) if uses[path] > 1) for own in used]


def _changed_keys(record: Record) -> list[str]:
    """Return the changed method keys. Labels always show them, or a changed method would look unchanged."""
    return sorted(key for key, _ in flatten(method_changes(record), "method."))


def _varied_keys(identities: Sequence[Record]) -> list[str]:
    keys = sorted({key for identity in identities for key in identity})
    varied = [key for key in keys if len({json.dumps(i.get(key, "default")) for i in identities}) > 1]
    if "task.name" in varied:  # The task's name implies its objectives and data.
        return ["task.name", *(k for k in varied if not k.startswith(("task.", "objectives.", "content.")))]
    return varied


def flatten(settings: Mapping[str, Any], prefix: str = "") -> Iterator[tuple[str, Any]]:
    for key, value in settings.items():
        if isinstance(value, Mapping):
            yield from flatten(value, f"{prefix}{key}.")
        else:
            yield f"{prefix}{key}", value


def _label_part(key: str, record: Record) -> str:
    """Return one key of a run's identity as `setting=value`, under its config name, or "" to leave it out."""
    config = record["config"]
    match key.split("."):
        case ["method", *_] if config["train"]["steps"] == 0:  # An evaluation has a model, but no method.
            return _label_part("model.path", record)
        case ["method" | "task" as section, "name"]:
            return str(config[section]["name"])
        case ["method", "gamma" | "tau" as name]:  # The papers' options are shown at their defaults too.
            return _setting(name, record["method_options"][name]) if name in record["method_options"] else ""
        case ["method", *path] if path != ["convention"]:
            name, changes = ".".join(path), dict(flatten(method_changes(record)))
            return _setting(name, changes[name]) if name in changes else ""
        case ["train", "extended"]:
            return "(extended)" if config["train"].get("extended") else ""
        case ["model", _]:
            return _setting("model", PurePath(config["init_from"] or config["model"]["path"]).name)
        case ["content", "train"]:
            return _setting("data.train", source_name(config["data"]["train"]))
        case ["content", "eval"]:
            return _setting("data.eval", ",".join(map(source_name, config["data"]["eval"])))
        case ["objectives", name, *_] if name not in config["task"]["objectives"]:
            return f"~{name}"
        case ["objectives", _, "fingerprint" | "inputs", *_]:
            return ""
        case ["metrics", *_] | ["content", "labels" | "eval_labels"]:
            return ""
        case ["objectives", name, "schedule"] if not config["task"]["objectives"][name].get("schedule"):
            return ""
        case ["objectives", *path]:
            return _setting(".".join(path), _look_up(["objectives", *path], config["task"], record["identity"]))
        case path:
            return _setting(key, _look_up(path, config, record["identity"]))


def _look_up(path: Sequence[str], *mappings: Any) -> Any:
    """Return a nested key from the first mapping that has it. Some, like a reward model's hash, are in no config."""
    for mapping in mappings:
        with suppress(KeyError, TypeError):
            return reduce(getitem, path, mapping)
    return "default"


def _setting(key: str, value: Any) -> str:
    return f"{key}={_text(value):.40}"


def _text(value: Any) -> str:
    if isinstance(value, list):
        return f"[{','.join(map(_text, value))}]"
    return f"{value:g}" if isinstance(value, float) else str(value)
