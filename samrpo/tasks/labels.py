"""Name a run's benchmarks, and work out which sources a reward's `only` selects."""

from collections import Counter
from pathlib import Path

from samrpo.config import Config, RewardConfig, SourceConfig
from samrpo.errors import UserError, suggest
from samrpo.rewards.builtin import BUILTIN
from samrpo.tasks.datasets import label_of, name_of


def benchmark_names(config: Config) -> dict[SourceConfig, str]:
    """Return each benchmark's name, for tables, metrics and `only`. Two of one name get the ends of their paths."""
    names = {source: name_of(source) for source in config.data.eval_sources}
    uses = Counter(names.values())
    for source, name in names.items():
        if uses[name] > 1:
            names[source] = "/".join(Path(source.path).parts[-2:])
    if len(set(names.values())) < len(names):
        raise UserError("Two sources in data.eval have the same name and folder name. Give one a `label`.")
    return names


def selects(entry: RewardConfig, config: Config, source: SourceConfig, held_out: bool) -> bool:
    """Return whether a reward's `only` lets a source in. `test` stands for every benchmark in a test.jsonl."""
    if entry.only is None or label_of(source) in entry.only:
        return True
    return held_out and benchmark_names(config)[source] in entry.only


def labels_scored_by(entry: RewardConfig, config: Config) -> frozenset[str] | None:
    """Return the `Problem.source` of each source that a reward scores, or None if it scores them all.

    A benchmark that belongs to no source, as math500 beside gsm8k, is also scored by the rewards that use references.
    """
    if entry.only is None:
        return None
    trained = _training_labels(config)
    claimed = {*trained, *_listed(config)}
    scored = {label for label in trained if label in entry.only}
    for source, name in benchmark_names(config).items():
        is_unclaimed = name not in claimed and label_of(source) not in claimed
        if selects(entry, config, source, held_out=True) or (is_unclaimed and needs_reference(entry)):
            scored.add(name)
    return frozenset(scored)


def eval_labels(config: Config) -> list[str]:
    """Return each benchmark's label, for a run's id, or its name if an `only` selects it by that name alone."""
    names = benchmark_names(config)
    labels = {*_training_labels(config), *(label_of(source) for source in names)}
    listed_names = _listed(config) - labels
    result = []
    for source in config.data.eval_sources:
        name = names[source]
        result.append(name if name in listed_names else label_of(source))
    return result


def needs_reference(entry: RewardConfig) -> bool:
    return entry.reward in BUILTIN and BUILTIN[entry.reward].needs_reference


def check_labels(config: Config) -> None:
    """Raise if two training sources share a label, `only` has an unknown one, or no objective scores a source."""
    trained = _training_labels(config)
    repeated = [label for label, count in Counter(trained).items() if count > 1]
    if repeated:
        raise UserError(f"data.train has two sources with the label {repeated[0]}. Give one a `label` of its own.")

    benchmarks = benchmark_names(config)
    names = {*trained, *benchmarks.values()}
    selectable = names | {label_of(source) for source in benchmarks}
    for key, entry in config.task.rewards.items():
        unknown = sorted(label for label in entry.only or () if label not in selectable)
        if unknown:
            raise UserError(f"{key}.only has the unknown label {unknown[0]}. {suggest(unknown[0], names)}")

    if config.trains and any(entry.only for entry in config.task.objectives.values()):
        for label in trained:
            _check_objectives_of(label, config)


def _check_objectives_of(label: str, config: Config) -> None:
    """Raise if no objective scores a training source, or if one would only because a benchmark has the same name."""
    objectives = config.task.objectives

    def scores(name: str) -> bool:
        entry = objectives[name]
        is_selected = entry.only is None or label in entry.only
        return is_selected and all(scores(required) for required in entry.requires)

    if not any(entry.weight and scores(name) for name, entry in objectives.items()):
        raise UserError(
            f"No objective scores {label}, of data.train. Add it to the `only` of an objective, "
            "and of those that it requires."
        )
    for name, entry in objectives.items():
        if entry.only is None or label in entry.only:
            continue
        scored = labels_scored_by(entry, config)
        if scored and label in scored:
            raise UserError(
                f"task.objectives.{name}.only has the benchmark {label}, but not the training source of that name. "
                "Give the benchmark a `label`."
            )


def _training_labels(config: Config) -> list[str]:
    return [label_of(source) for source in config.data.train_sources]


def _listed(config: Config) -> set[str]:
    """Return all that any reward's `only` lists."""
    return {label for entry in config.task.rewards.values() for label in entry.only or ()}
