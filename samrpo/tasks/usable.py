"""Reject, at planning, data that cannot be read or that has no reference which an objective can grade against."""

from itertools import islice

from samrpo.config import Config
from samrpo.errors import UserError
from samrpo.rewards.builtin import BUILTIN
from samrpo.tasks.datasets import GENERATED, Dataset, load_dataset
from samrpo.tasks.deferred import SAMPLED_ROWS, DeferredProblems
from samrpo.tasks.sources import SOURCES

_passed: set[tuple[str, str]] = set()
"""The pairs of data hash and reward that have passed. A sweep's runs mostly share them, so each is checked once."""


def check_references(config: Config, for_training: bool, *, named: bool) -> None:
    """Read a run's data, and raise unless each objective can use at least one reference.

    Public data sets are checked only if `named` is true, because reading one may download it.
    """
    data = config.data
    for source, held_out in [(data.train, False)] * for_training + [(source, True) for source in data.eval]:
        if source in GENERATED or (source in SOURCES and not named):
            continue
        dataset = load_dataset(source, data.mirror, held_out)
        if source in SOURCES and isinstance(dataset.problems, DeferredProblems):
            continue  # Its first selected row may lie gigabytes into the file.
        for name, entry in sorted(config.task.objectives.items()):
            needs_reference = entry.reward in BUILTIN and BUILTIN[entry.reward].needs_reference
            if needs_reference and (dataset.sha256, entry.reward) not in _passed:
                _require_usable(dataset, name, entry.reward)
                _passed.add((dataset.sha256, entry.reward))


def _require_usable(dataset: Dataset, objective: str, reward: str) -> None:
    unusable, example = BUILTIN[reward].unusable_references, ""
    references = filter(None, dataset.references())
    while texts := list(islice(references, SAMPLED_ROWS)):
        # The shortest is most often a plain number, which needs no parser.
        if not unusable or not unusable([min(texts, key=len)]) or len(reasons := unusable(texts)) < len(texts):
            return
        example = example or f"The first is {texts[0][:60]!r}: {reasons[0].rstrip('.')}."
    if example:
        raise UserError(f"{dataset.name} has no reference that the objective {objective} can use. {example}")
    raise UserError(
        f"{dataset.name} has no reference answers, which the objective {objective} needs. "
        "Add a column named answer or reference."
    )
