"""Short names for a set of runs: what differs between them, where a run does not have the default."""

import json
from collections import Counter, defaultdict
from collections.abc import Iterator, Mapping, Sequence
from pathlib import PurePath
from typing import Any

from samrpo.digest import digest
from samrpo.runs.commits import commits_of, hub_name
from samrpo.versions import behind, versions_of

Record = Mapping[str, Any]

SHORT_COMMIT = 7
MOST_CHANGES = 3
"""A label counts a method's changed options if they are more than this, and names only those that vary."""
HELD_OUT_SPLITS = ("test", "validation", "valid", "val", "dev", "eval")
"""A file with such a name goes by its folder's."""


def label_runs(records: Sequence[Record]) -> list[str]:
    """Return a label for each run. Two runs share one exactly when they differ only in the seed."""
    identities = [dict(flatten(record["identity"])) | {"seed": None} for record in records]

    # An evaluation-only run has no training settings, so it is compared only with others of its kind.
    by_kind = defaultdict(list)
    for record, identity in zip(records, identities, strict=True):
        by_kind[_trains(record)].append(identity)
    varied = {kind: _varied_keys(own) for kind, own in by_kind.items()}

    by_method = defaultdict(list)
    for identity in identities:
        by_method[identity.get("method.name")].append(identity)
    varied_in_method = {name: _varied_keys(own) for name, own in by_method.items()}

    labels = []
    marks = zip(_commit_marks(records), _version_marks(records), strict=True)
    for record, identity, own_marks in zip(records, identities, marks, strict=True):
        changed = _changed_keys(record)
        counted = [key for key in changed if key not in varied_in_method[identity.get("method.name")]]
        if len(counted) <= MOST_CHANGES:
            counted = []
        keys = ["method.name", "method.gamma", *changed, *varied[_trains(record)]]
        parts = [_label_part(key, record) for key in keys if key not in counted]
        parts += [f"({len(counted)} options)" if counted else "", *own_marks]
        labels.append(" ".join(part for part in dict.fromkeys(parts) if part))

    hashes = [digest([identity, versions_of(record)], 6) for identity, record in zip(identities, records, strict=True)]
    return _told_apart(labels, hashes)


def method_changes(record: Record) -> dict[str, Any]:
    """Return the stages and options, other than gamma, in which a run differs from its named method."""
    method = record["identity"].get("method", {})
    return {key: value for key, value in method.items() if key not in ("name", "gamma", "convention", "fingerprint")}


def source_name(source: Any) -> str:
    """Return a short name for a stored data source, or for a list of them, with any weights."""
    if isinstance(source, list):
        return "+".join(source_name(entry) for entry in source)
    if isinstance(source, str):
        path = PurePath(source)
        return path.parent.name if path.stem in HELD_OUT_SPLITS and path.parent.name else path.name
    name = str(source["label"] or source_name(source["path"]))
    return f"{name}:{source['weight']:g}" if source["weight"] else name


def _trains(record: Record) -> bool:
    return bool(record["config"]["train"]["steps"] > 0)


def _told_apart(labels: Sequence[str], hashes: Sequence[str]) -> list[str]:
    """Add each run's hash where different runs share a label, as with two versions of one data file."""
    pairs = list(zip(labels, hashes, strict=True))
    hash_counts = Counter(label for label, _ in set(pairs))  # Seeds share a hash, and so count once.
    return [label if hash_counts[label] == 1 else f"{label} #{own_hash}" for label, own_hash in pairs]


def _version_marks(records: Sequence[Record]) -> list[str]:
    """Mark each run that began at older versions than another of these did, or whose versions changed midway."""
    newest = defaultdict[str, int](int)
    for record in records:
        for part, version in record["versions"].items():
            newest[part] = max(newest[part], version)
    histories = [versions_of(record) for record in records]
    all_are_mixed = all(len(history) > 1 for history in histories)

    def mark(history: Sequence[Mapping[str, int]]) -> str:
        is_older = bool(behind(history[0], newest))
        is_mixed = len(history) > 1
        if is_older:
            return "(mixed versions)" if is_mixed else "(older version)"
        if is_mixed and not all_are_mixed:  # A mark on every run would tell none apart.
            return "(mixed versions)"
        return ""

    return [mark(history) for history in histories]


def _commit_marks(records: Sequence[Record]) -> list[str]:
    """Name a run's commit of each hub model that these runs used at several commits."""
    used = [_hub_models(record) for record in records]
    commits_of_path = defaultdict(set)
    for models in used:
        for path, commit in models:
            commits_of_path[path].add(commit)

    def mark(models: set[tuple[str, str]]) -> str:
        commits = [commit for path, commit in sorted(models) if len(commits_of_path[path]) > 1]
        return " ".join(f"@{commit[:SHORT_COMMIT]}" for commit in commits)

    return [mark(models) for models in used]


def _hub_models(record: Record) -> set[tuple[str, str]]:
    """Return the path and commit of each hub model that a run used."""
    return {(hub_name(record["config"], key).path, commit) for key, commit in commits_of(record).items()}


def _changed_keys(record: Record) -> list[str]:
    """Return the changed method keys. Labels always show them, or a changed method would look unchanged."""
    return sorted(key for key, _ in flatten(method_changes(record), "method."))


def _varied_keys(identities: Sequence[Record]) -> list[str]:
    """Return the keys whose values differ among these flattened identities.

    An objective that only some have is `objectives.NAME.+` if those are under half, and otherwise `objectives.NAME.~`.
    """
    having = defaultdict(list)
    for identity in identities:
        for objective in {_objective_of(key) for key in identity}:
            having[objective].append(identity)

    def varies(key: str) -> bool:
        values = {json.dumps(identity.get(key, "default")) for identity in having[_objective_of(key)]}
        return len(values) > 1

    keys = {key for identity in identities for key in identity}
    partial = {objective: len(own) for objective, own in having.items() if len(own) < len(identities)}
    marks = [f"{objective}.{'+' if 2 * count < len(identities) else '~'}" for objective, count in partial.items()]
    varied = sorted([*marks, *filter(varies, keys)])
    if "task.name" in varied:  # The task's name implies its objectives and data.
        others = [key for key in varied if not key.startswith(("task.", "objectives.", "content."))]
        return ["task.name", *others]
    return varied


def _objective_of(key: str) -> str:
    """Return `objectives.NAME` for any key of that objective's, and "" for other keys."""
    return ".".join(key.split(".")[:2]) if key.startswith("objectives.") else ""


def flatten(settings: Mapping[str, Any], prefix: str = "") -> Iterator[tuple[str, Any]]:
    """Yield each value of nested settings with its dotted key."""
    for key, value in settings.items():
        if isinstance(value, Mapping):
            yield from flatten(value, f"{prefix}{key}.")
        else:
            yield f"{prefix}{key}", value


def _label_part(key: str, record: Record) -> str:
    """Return one key of a run's identity as `setting=value`, under its config name, or "" to leave it out."""
    config = record["config"]
    match key.split("."):
        case ["method", *_] if not _trains(record):  # An evaluation has a model, but no method.
            return _label_part("model.path", record)
        case ["method" | "task" as section, "name"]:
            return str(config[section]["name"])
        case ["method", "gamma"]:  # It is part of the method's name, so it is shown at its default too.
            return _setting("gamma", record["method_options"]["gamma"]) if "gamma" in record["method_options"] else ""
        case ["method", *path] if path != ["convention"]:
            name = ".".join(path)
            changes = dict(flatten(method_changes(record)))
            return _setting(name, changes[name]) if name in changes else ""
        case ["train", "extended"]:
            return "(extended)" if config["train"].get("extended") else ""
        case ["model", _]:
            return _setting("model", PurePath(config["init_from"] or config["model"]["path"]).name)
        case ["content", "train"]:
            return _setting("data.train", source_name(config["data"]["train"]))
        case ["content", "eval"]:
            return _setting("data.eval", ",".join(source_name(source) for source in config["data"]["eval"]))
        case ["objectives", name, "+"]:
            return f"+{name}" if name in config["task"]["objectives"] else ""
        case ["objectives", name, "~"]:
            return "" if name in config["task"]["objectives"] else f"~{name}"
        case ["objectives", _, "fingerprint" | "inputs", *_]:
            return ""
        case ["metrics" | "toolkit", *_] | ["content", "labels" | "eval_labels"]:
            return ""
        case _ if key not in dict(flatten(record["identity"])):  # An identity leaves out the defaults.
            return ""
        case ["objectives", name, "parts"]:
            parts = config["task"]["objectives"][name]["parts"]
            return _setting(f"{name}.parts", len(parts) if isinstance(parts, list) else parts)
        case ["objectives", *path]:
            return _setting(".".join(path), _look_up(key, config["task"], record["identity"]))
        case _:
            return _setting(key, _look_up(key, config, record["identity"]))


def _look_up(key: str, config: Record, identity: Record) -> Any:
    """Return a nested key from the config or, like a reward model's hash, from the identity."""
    return dict(flatten(config)).get(key, dict(flatten(identity))[key])


def _setting(key: str, value: Any) -> str:
    return f"{key}={_text(value):.40}"


def _text(value: Any) -> str:
    if isinstance(value, list):
        return f"[{','.join(map(_text, value))}]"
    if isinstance(value, str) and value.startswith("/"):  # Its folders would tell a paper's reader about the machine.
        return PurePath(value).name
    return f"{value:g}" if isinstance(value, float) else str(value)
