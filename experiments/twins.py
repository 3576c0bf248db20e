"""`method=gdpo_matched` waits for its twin: the SA-MRPO run with the same settings and seed, whose weights it takes."""

from collections.abc import Sequence
from statistics import fmean
from typing import Any

from samrpo.advantages.matched import MATCHED
from samrpo.config import Config
from samrpo.errors import UserError
from samrpo.runs.folder import RunFolder


def with_twins(configs: Sequence[Config]) -> list[Config]:
    """Each twin comes before the run that needs it, and may be there twice."""
    return [run for config in configs for run in (config.twin, config) if run]


def state_from_twin(twin: RunFolder) -> dict[str, Any]:
    """The estimator's first state."""
    if not twin.is_complete():
        raise UserError(f"This run takes its weights from {twin.path.name}, which has not finished. Launch both again.")
    lines = twin.metrics.read()
    if len(lines) != twin.record()["config"]["train"]["steps"]:
        raise UserError(f"This run takes its weights from {twin.metrics.path}, which lacks steps. Restore it.")
    names = [key.removeprefix("weight/") for key in lines[0] if key.startswith("weight/")]
    return {MATCHED: {name: fmean(line[f"weight/{name}"] for line in lines) for name in names}}
