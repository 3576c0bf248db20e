"""`samrpo diff`: print what differs between two runs, and the first step at which their metrics differ."""

from argparse import Namespace
from collections.abc import Sequence
from typing import Any

from pydantic import ValidationError

from samrpo.analysis.differences import Difference, differences, differing_outputs, facts_by_topic, first_parting
from samrpo.analysis.tables.terminal import PARTS_SHOWN, wrapped
from samrpo.config import Config
from samrpo.errors import UserError
from samrpo.experiments.commands.common import find_readable
from samrpo.runs.columns import part_metrics
from samrpo.runs.folder import RunFolder
from samrpo.runs.labels import flatten
from samrpo.secrets import masked_record


def main(arguments: Namespace) -> int:
    first, second = (find_readable(target, arguments.results) for target in arguments.runs)
    first_facts = _facts(first)
    second_facts = _facts(second)
    print(f"A: {first.path}\nB: {second.path}")
    for topic in first_facts:
        print_differences(topic, differences(first_facts[topic], second_facts[topic]))
    print_results(first, second)
    return 0


def print_differences(topic: str, found: Sequence[Difference]) -> None:
    if not found:
        print(f"{topic}: the same")
        return
    rows = [(f"  {name}", *values) for name, *values in found]
    print(wrapped([(f"{topic}:", "A", "B"), *rows]))


def print_results(first: RunFolder, second: RunFolder) -> bool:
    """Print where two runs' results first differ, and return whether they are the same."""
    first_metrics = first.metrics.read()
    second_metrics = second.metrics.read()
    parting = first_parting(first_metrics, second_metrics)
    if parting:
        step, found = parting
        of_parts = part_metrics([name for name, _, _ in found], first.record()["config"])
        left_out = [row for row in found if row[0] in of_parts][PARTS_SHOWN:]
        print_differences(f"Metrics part at step {step}", [row for row in found if row not in left_out])
        if left_out:
            print(f"  and {len(left_out)} more metric(s) of single parts")
    else:
        shared_steps = min(len(first_metrics), len(second_metrics))
        print(f"Metrics: the same over the {shared_steps} step(s) that both have")

    outputs = list(differing_outputs(first, second))
    if outputs:
        print(f"Also different: {'; '.join(outputs)}")
    return not parting and not outputs


def _facts(run: RunFolder) -> dict[str, dict[str, Any]]:
    """Return what the run's record says, by topic."""
    try:
        record = run.record()
        if not run.is_trls():  # Through the schema, so that a key which an earlier release lacked has its default.
            record["config"] = Config.model_validate(record["config"]).model_dump()
        record = masked_record(record)
        return {"Settings": dict(flatten(record["config"])), **facts_by_topic(record)}
    except (KeyError, TypeError, ValidationError) as error:
        raise UserError(f"The record of {run.path} is damaged: {error!r:.200}") from error
