"""Short names for a set of runs, from what differs between them."""

import json
from collections.abc import Iterator, Mapping, Sequence
from contextlib import suppress
from functools import reduce
from operator import getitem
from pathlib import PurePath
from typing import Any

from samrpo.runs.digest import digest
from samrpo.versions import older_parts

Record = Mapping[str, Any]


def label_runs(records: Sequence[Record]) -> list[str]:
    """Return a label for each run. Two runs share one exactly when their identities differ only in the seed."""
    identities = [dict(flatten(record["identity"])) | {"seed": None} for record in records]
    # An evaluation-only run has no training settings, so it is compared only with others of its kind.
    trains = [record["config"]["train"]["steps"] > 0 for record in records]
    varied = {
        kind: _varied_keys([i for i, own in zip(identities, trains, strict=True) if own == kind]) for kind in {*trains}
    }
    labels = []
    for record, kind, older in zip(records, trains, older_parts(records), strict=True):
        parts = (
            _label_part(key, record) for key in ("method.name", "method.gamma", *_changed_keys(record), *varied[kind])
        )
        version_mark = f" (older version of {' and '.join(older)})" if older else ""
        labels.append(" ".join(filter(None, dict.fromkeys(parts))) + version_mark)

    # Add a hash where different runs still share a label, as with two versions of one data file.
    pairs = [(label, digest(identity, 6)) for label, identity in zip(labels, identities, strict=True)]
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
        return PurePath(source).name
    return f"{source['label'] or source_name(source['path'])}" + (f":{source['weight']:g}" if source["weight"] else "")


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
        case ["objectives", _, "fingerprint"] | ["metrics" | "versions", *_] | ["content", "labels" | "eval_labels"]:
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
