"""An estimator inside a trainer, ours or another's: it carries the state on, reports metrics, and is checkpointed."""

import json
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any, Self

from samrpo.advantages.batch import Batch, Objective
from samrpo.advantages.diagnostics import diagnose
from samrpo.advantages.estimator import AdvantageResult, estimate
from samrpo.advantages.methods import Method, choose
from samrpo.errors import UserError
from samrpo.storage import write_text

STATE_FILE = "estimator.json"


@dataclass
class RunningEstimator:
    method: Method
    state: dict[str, Any] = field(default_factory=dict)

    @classmethod
    def for_other_trainer(cls, name: str | Method, options: Mapping[str, Any]) -> Self:
        """Refuses a method of which the advantages are only a part."""
        method = choose(name, options)
        needs = {
            "each objective's gradient": method.needs_gradients,
            "its own sampling and loss": method.rounds > 1 or method.overlong or method.loss,
            "a critic": method.critic,
            "another run's weights": method.twin,
        }
        for need in (need for need, applies in needs.items() if applies):
            raise UserError(f"This method needs {need}, which only `samrpo run` provides. Here, choose another.")
        return cls(method)

    def step(self, batch: Batch, options: Mapping[str, Any]) -> tuple[AdvantageResult, dict[str, float]]:
        result, metrics = self.preview(batch, options)
        self.state = result.state
        return result, metrics

    def preview(self, batch: Batch, options: Mapping[str, Any]) -> tuple[AdvantageResult, dict[str, float]]:
        """For a batch that is not trained on."""
        result = estimate(batch, self.method, options, self.state)
        return result, diagnose(batch, result)

    def rehearse(self, objectives: Sequence[Objective], convention: str, options: Mapping[str, Any]) -> None:
        """Meet faults in names, bounds and options before any model loads, on two rollouts without rewards."""
        batch = Batch.checked([[None] * len(objectives)] * 2, [0, 0], objectives, convention, [1, 1])
        self.method.check_bounds_declared(objectives, options)
        if not self.method.users_stages:  # Those may rightly expect rewards.
            self.preview(batch, options)

    def save(self, checkpoint: Path) -> None:
        write_text(checkpoint / STATE_FILE, json.dumps(self.state))

    def load(self, checkpoint: Path, required: bool = True) -> None:
        """A checkpoint of plain TRL or verl has no state."""
        if required or (checkpoint / STATE_FILE).exists():
            self.state = json.loads((checkpoint / STATE_FILE).read_text())
