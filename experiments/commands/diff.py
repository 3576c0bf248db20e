"""`samrpo diff`: print what differs between two runs, and the first step at which their metrics part."""

from argparse import Namespace
from collections.abc import Sequence
from typing import Any

from pydantic import ValidationError

from samrpo.analysis.differences import Difference, differences, differing_outputs, facts_by_topic, first_parting
from samrpo.config import Config
from samrpo.errors import UserError
from samrpo.experiments.commands.common import find_readable
from samrpo.runs.folder import RunFolder
from samrpo.runs.labels import flatten
from samrpo.secrets import masked_record
from samrpo.text import aligned


def main(arguments: Namespace) -> int:
    runs = [find_readable(target, arguments.results) for target in arguments.runs]
    first, second = (_facts(run) for run in runs)
    print(*(f"{letter}: {run.path}" for letter, run in zip("AB", runs, strict=True)), sep="\n")
    for topic in first:
        print_differences(topic, differences(first[topic], second[topic]))
    print_results(*runs)
    return 0


def print_differences(topic: str, found: Sequence[Difference]) -> None:
    print(
        aligned([(f"{topic}:", "A", "B"), *((f"  {name}", *rest) for name, *rest in found)])
        if found
        else f"{topic}: the same"
    )


def print_results(first: RunFolder, second: RunFolder) -> bool:
    """Print where two runs' results part, and return whether they are the same."""
    metrics = first.metrics.read(), second.metrics.read()
    if parting := first_parting(*metrics):
        print_differences(f"Metrics part at step {parting[0]}", parting[1])
    else:
        print(f"Metrics: the same over the {min(map(len, metrics))} step(s) that both have")
    if outputs := list(differing_outputs(first, second)):
        print(f"Also different: {'; '.join(outputs)}")
    return not (parting or outputs)


def _facts(run: RunFolder) -> dict[str, dict[str, Any]]:
    try:
        record = run.record()
        # Through the schema, so that a key which an earlier release lacked has its default.
        record = masked_record(record | {"config": Config.model_validate(record["config"]).model_dump()})
        return {"Settings": dict(flatten(record["config"])), **facts_by_topic(record)}
    except (KeyError, TypeError, ValidationError) as error:
        raise UserError(f"The record of {run.path} is damaged: {error!r:.200}") from error
